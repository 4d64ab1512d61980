"""A vision-language model's language half as a decoder, with LoRA (Hu et al., 2022) on each of its linear layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...core.errors import require
from ...core.settings import Settings, setting
from ...core.store.loader import Features
from ...text.tokenizers import Tokenizer
from ...vision.backbones.vlm.checkpoint import PREFIX, VlmCheckpoint
from ...vision.weights import WeightsSource, hash_weights
from ..captions import Captions
from ..context_text import Context, instruction
from ..decoder import Decoder, PretrainedSource, Shapes, State, pad_context
from ..memory import Memory
from .agreement import CAPTION, PROMPT, PlainExample
from .attention import (
    Attend,
    KeysAndValues,
    attend_in_captions,
    attend_in_step,
    attend_within_prefix,
    delegate_attention,
    group_captions,
)
from .defaults import RECIPES, formulaic_defaults, training_defaults
from .int8_training import quantise_adapted_layer, quantise_output_layer
from .template import ChatTemplate
from .tokenizer import PretrainedTokens

_LORA_SCALE = 2
_TOKENS_IN_CACHE = 512  # a CPU is slower for each token once a layer's activations outgrow its cache
_PADDING = -1  # any other number is a token


@dataclass(frozen=True, kw_only=True)
class VlmOptions(Settings):
    prompt: str = setting("Write a short caption for this image.", "The instruction that follows the image.")
    rank: int = setting(16, "The rank of the LoRA matrices that are learned for each linear layer.", low=1, high=512)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.prompt) <= 2000, "--prompt: longer than the limit of 2,000 characters. Shorten it.")


def lora_config(options: VlmOptions, targets: list[str] | str, **more: Any) -> Any:
    from peft import LoraConfig

    return LoraConfig(r=options.rank, lora_alpha=_LORA_SCALE * options.rank, target_modules=targets, **more)


class Vlm(Decoder):
    """Reads the chat template, the image's tokens and the prompt once for an image, and each caption after them."""

    Options = VlmOptions
    recipes = RECIPES
    pretrained = True
    required_backbone = PREFIX
    preferred_backbone = f"{PREFIX}HuggingFaceTB/SmolVLM-500M-Instruct"

    before_image: Tensor
    after_image: Tensor

    def __init__(self, shapes: Shapes, options: VlmOptions) -> None:
        super().__init__(shapes, options)
        source = shapes.published
        assert source
        checkpoint = _open_checkpoint(source)
        whole_model = checkpoint.model().requires_grad_(False)
        self.frozen = hash_weights(whole_model)
        if self.frozen != source.provenance.weights:
            raise checkpoint.source.unfit("the image tokens came from other weights")

        template = ChatTemplate(checkpoint)
        before, self._before_prompt, self._after_prompt = template.markup_ids()
        self.register_buffer("before_image", torch.tensor(before), persistent=False)
        after = self._in_markup(template.text_ids(options.prompt))
        self.register_buffer("after_image", torch.tensor(after), persistent=False)
        example = PlainExample.of(checkpoint, template, whole_model, shapes.cells) if source.verify else None

        self.language: Any = whole_model.get_submodule(template.family.module)
        self.output = whole_model.get_output_embeddings()
        delegate_attention(self.language)
        if example:
            example.require_same(self._token_losses(example.grid, template))
        self._add_adapter(options, source.dtype)

    def _in_markup(self, prompt: list[int]) -> list[int]:
        """The prefix from the image's tokens on. The template's last token is not in it, but starts each caption."""
        return [*self._before_prompt, *prompt, *self._after_prompt][:-1]

    @torch.no_grad()
    def _token_losses(self, grid: Tensor, template: ChatTemplate) -> Tensor:
        """Of the example's caption, as training would compute them."""
        lead, end = template.answer_markup()
        targets = np.array([[*template.text_ids(lead + CAPTION), end]])
        captions = Captions.of(targets, np.array([targets.size]), np.ones(1), special=self.shapes.special)
        prompt = pad_context([self._in_markup(template.text_ids(PROMPT))], _PADDING)
        hidden = self(self.encode_images(Features(grid=grid, context=prompt)), captions)
        return F.cross_entropy(self.output(hidden), captions.targets, reduction="none")

    def _add_adapter(self, options: VlmOptions, dtype: torch.dtype) -> None:
        from peft import inject_adapter_in_model

        linear = {name: layer for name, layer in self.language.named_modules() if isinstance(layer, nn.Linear)}
        inject_adapter_in_model(lora_config(options, list(linear)), self.language)
        for layer in (*linear.values(), self.output):
            layer.to(dtype)  # or autocast would convert them for every word
        for layer in self._adapted_layers():
            layer.cast_input_dtype_enabled = False  # autocast would only convert it back

    def _adapted_layers(self) -> list[Any]:
        from peft.tuners.lora import LoraLayer

        return [layer for layer in self.language.modules() if isinstance(layer, LoraLayer)]

    def linear_layers(self) -> Iterator[tuple[nn.Module, Tensor, Tensor | None]]:
        """An adapted layer counts as one, with the adapter merged into its weight."""
        for layer in self._adapted_layers():
            weight = layer.weight if layer.merged else layer.weight + layer.get_delta_weight("default")
            yield layer, weight, layer.bias
        output = cast(nn.Linear, self.output)
        yield output, output.weight, output.bias

    def quantise_frozen_layers(self) -> None:
        for layer in self._adapted_layers():
            quantise_adapted_layer(layer)
        quantise_output_layer(cast(nn.Linear, self.output))

    def finish_training(self) -> None:
        for layer in self._adapted_layers():
            layer.merge()

    @classmethod
    def defaults(cls, images: int) -> Mapping[str, Any]:
        return training_defaults(images)

    @classmethod
    def for_captions(cls, captions: Sequence[str], images: int) -> Mapping[str, Any]:
        return formulaic_defaults(captions, images)

    @classmethod
    def reads(cls, options: VlmOptions) -> set[str]:
        return {"grid"}

    @classmethod
    def takes_context(cls, options: VlmOptions) -> bool:
        return True

    @classmethod
    def own_tokenizer(cls, published: PretrainedSource) -> Tokenizer:
        checkpoint = _open_checkpoint(published)
        template = ChatTemplate(checkpoint)
        lead, end = template.answer_markup()
        _, after_image = template.prompt_ids("")
        definition = checkpoint.tokenizer.backend_tokenizer.to_str()
        size = checkpoint.config().get_text_config().vocab_size
        return PretrainedTokens.of(definition, size, start=after_image[-1], end=end, lead=lead)

    def state_bytes(self, words: int) -> int:
        """Float32 keys and values for each layer, twice, since a step builds the next state beside the last."""
        config = self.language.config
        values_per_word = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
        return 2 * 4 * values_per_word * words

    def encode_context(self, contexts: Sequence[Context], tokenizer: Tokenizer) -> Tensor:
        """[images, tokens]: each image's own prefix from its image tokens on, in the place of `after_image`."""
        assert isinstance(tokenizer, PretrainedTokens)
        prompts = [tokenizer.encode_verbatim(instruction(self.options.prompt, context)) for context in contexts]
        return pad_context(list(map(self._in_markup, prompts)), _PADDING)

    def encode(self, features: Features) -> dict[str, Tensor]:
        """Each layer's keys and values for the prefix, [images, key heads, prefix, size], and each prefix's length.

        Padding comes last and attention is causal, so within the prefix it needs no mask.
        """
        assert features.grid is not None
        after = self.after_image.expand(len(features), -1) if features.context is None else features.context
        before = self._embed(self.before_image).expand(len(features), -1, -1)
        prefix = torch.cat([before, features.grid.to(before.dtype), self._embed(after.clamp(min=0))], dim=1)
        lengths = prefix.shape[1] - (after == _PADDING).sum(dim=1)
        at_once = max(1, _TOKENS_IN_CACHE // prefix.shape[1]) if prefix.is_cpu else len(prefix)
        caches = [self._read_prefixes(some) for some in prefix.split(at_once)]
        return {"prefix length": lengths} | {name: torch.cat([each[name] for each in caches]) for name in caches[0]}

    def _read_prefixes(self, prefix: Tensor) -> dict[str, Tensor]:
        cache = {}

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache[f"keys {layer}"] = keys.transpose(1, 2).contiguous()
            cache[f"values {layer}"] = values.transpose(1, 2).contiguous()
            return attend_within_prefix(queries, keys, values)

        positions = torch.arange(prefix.shape[1], device=prefix.device)
        self.language(inputs_embeds=prefix, position_ids=positions[None], use_cache=False, attend=attend)
        return cache

    def start(self, memory: Memory) -> State:
        """Each layer's keys and values for the caption so far, in turn, as [rows, key heads, words, size]."""
        _, heads, _, size = memory["keys 0"].shape
        empty = memory["keys 0"].new_zeros(len(memory), heads, 0, size)
        return (empty, empty) * self.language.config.num_hidden_layers

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        caches: list[Tensor] = []
        prefix_weights: list[Tensor] = []
        prefix_lengths = memory.rows("prefix length")

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            own_keys = torch.cat([state[2 * layer], keys[0, :, :, None]], dim=2)
            own_values = torch.cat([state[2 * layer + 1], values[0, :, :, None]], dim=2)
            attended, weights = attend_in_step(
                queries[0], (own_keys, own_values), _prefix(memory, layer), prefix_lengths, memory
            )
            caches.extend([own_keys, own_values])
            prefix_weights.append(weights)
            return attended[None]

        written = state[0].shape[2]
        hidden = self._run_layers(words, prefix_lengths + written, attend)
        if memory.explaining:
            on_prefix = torch.cat(prefix_weights, dim=1).mean(dim=1)
            on_image = on_prefix.narrow(1, len(self.before_image), self.shapes.cells)
            memory.show("patches", on_image / on_image.sum(dim=-1, keepdim=True))
        return hidden, tuple(caches)

    def forward(self, memory: Memory, captions: Captions) -> Tensor:
        groups = group_captions(captions, memory, memory["prefix length"].tolist())

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            return attend_in_captions(queries[0], keys[0], values[0], _prefix(memory, layer), groups)[None]

        prefix_lengths = captions.by_token(memory).rows("prefix length")
        return self._run_layers(captions.words, prefix_lengths + captions.positions, attend)

    def _run_layers(self, words: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """[tokens, width]. The tokens of all rows pass through the layers as one sequence, with no padding."""
        output = self.language(
            inputs_embeds=self._embed(words[None]), position_ids=positions[None], use_cache=False, attend=attend
        )
        return output.last_hidden_state[0]

    def _embed(self, ids: Tensor) -> Tensor:
        return self.language.get_input_embeddings()(ids).float()


def _prefix(memory: Memory, layer: int) -> KeysAndValues:
    return memory[f"keys {layer}"], memory[f"values {layer}"]


def _open_checkpoint(source: PretrainedSource) -> VlmCheckpoint:
    return VlmCheckpoint(WeightsSource(source.provenance.model, source.weights))
