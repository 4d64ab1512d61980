"""A vision-language model's language half as a decoder, with LoRA (Hu et al., 2022) on each of its linear layers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ...core.errors import require
from ...core.settings import Settings, setting
from ...core.store.loader import Features
from ...text.tokenizers import PretrainedTokens, Tokenizer
from ...vision.backbones.vlm.checkpoint import PREFIX, VlmCheckpoint
from ...vision.weights import WeightsSource, hash_weights
from ..captions import Captions
from ..decoder import Decoder, PretrainedSource, Shapes, State
from ..memory import Memory
from .attention import Attend, after_prefix, delegate_attention, within_prefix
from .defaults import RECIPES, training_defaults
from .template import ChatTemplate

_LORA_SCALE = 2


@dataclass(frozen=True, kw_only=True)
class VlmOptions(Settings):
    prompt: str = setting("Write a short caption for this image.", "The instruction that follows the image.")
    rank: int = setting(16, "Of the LoRA matrices that are learned for each linear layer.", low=1, high=512)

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

    before_image: Tensor
    after_image: Tensor

    def __init__(self, shapes: Shapes, options: VlmOptions) -> None:
        from peft import inject_adapter_in_model
        from peft.tuners.lora import LoraLayer

        super().__init__(shapes, options)
        assert shapes.published
        checkpoint = _checkpoint(shapes.published)
        whole, made = checkpoint.model().requires_grad_(False), shapes.published.provenance
        self.frozen = hash_weights(whole)
        if self.frozen != made.weights:
            raise checkpoint.source.unfit("the image tokens came from other weights")
        template = ChatTemplate(checkpoint)
        before, after = template.prompt_ids(options.prompt)
        # The template's last token starts each caption.
        self.register_buffer("before_image", torch.tensor(before), persistent=False)
        self.register_buffer("after_image", torch.tensor(after[:-1]), persistent=False)
        self.language: Any = whole.get_submodule(template.family.module)
        self.output = whole.get_output_embeddings()
        delegate_attention(self.language)
        linear = {name: each for name, each in self.language.named_modules() if isinstance(each, nn.Linear)}
        inject_adapter_in_model(lora_config(options, list(linear)), self.language)
        for layer in (*linear.values(), self.output):
            layer.to(shapes.published.dtype)  # or autocast would convert them for every word
        for layer in self.language.modules():
            if isinstance(layer, LoraLayer):
                layer.cast_input_dtype_enabled = False  # autocast would only convert it back

    @classmethod
    def defaults(cls, images: int) -> Mapping[str, Any]:
        return training_defaults(images)

    @classmethod
    def reads(cls, options: VlmOptions) -> set[str]:
        return {"grid"}

    @classmethod
    def own_tokenizer(cls, published: PretrainedSource) -> Tokenizer:
        from transformers import AutoConfig

        checkpoint = _checkpoint(published)
        size = AutoConfig.from_pretrained(checkpoint.folder).get_text_config().vocab_size
        template = ChatTemplate(checkpoint)
        lead, end = template.answer_markup()
        start = template.prompt_ids("")[1][-1]
        return PretrainedTokens.of(
            checkpoint.tokenizer.backend_tokenizer.to_str(), size, start=start, end=end, lead=lead
        )

    def encode(self, features: Features) -> dict[str, Tensor]:
        """Each layer's keys and values for the prefix, [images, 2, key heads, prefix, size]."""
        assert features.grid is not None
        before, after = (
            self._embed(ids).expand(len(features), -1, -1) for ids in (self.before_image, self.after_image)
        )
        prefix, cache = torch.cat([before, features.grid.to(before.dtype), after], dim=1), {}

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache[f"layer {layer}"] = torch.stack([keys.transpose(1, 2), values.transpose(1, 2)], dim=1)
            return within_prefix(queries, keys, values)

        positions = torch.arange(prefix.shape[1], device=prefix.device)
        self.language(inputs_embeds=prefix, position_ids=positions[None], use_cache=False, attend=attend)
        return cache

    def start(self, memory: Memory) -> State:
        """Each layer's keys and values for the caption so far, [rows, 2, words, key heads, size]."""
        _, _, heads, _, size = memory["layer 0"].shape
        return (memory["layer 0"].new_zeros(len(memory), 2, 0, heads, size),) * len(memory.tensors)

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        caches, weights = [], []

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            caches.append(torch.cat([state[layer], torch.stack([keys[0], values[0]], dim=1)[:, :, None]], dim=2))
            own_keys, own_values = caches[-1].unbind(1)
            attended, on_prefix = after_prefix(
                queries[0, :, None], own_keys, own_values, memory[f"layer {layer}"], memory
            )
            weights.append(on_prefix)
            return attended[None, :, 0]

        hidden = self._read(memory, words, torch.full_like(words, state[0].shape[2]), attend)
        if memory.explaining:
            on_prefix = torch.stack(weights, dim=1).flatten(1, -2).mean(dim=1)
            on_image = on_prefix[:, len(self.before_image) :][:, : self.shapes.cells]
            memory.show("patches", on_image / on_image.sum(dim=-1, keepdim=True))
        return hidden, tuple(caches)

    def forward(self, memory: Memory, captions: Captions) -> Tensor:
        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            queries, keys, values = (captions.pad(each[0]) for each in (queries, keys, values))
            return captions.pack(after_prefix(queries, keys, values, memory[f"layer {layer}"], memory)[0])[None]

        return self._read(memory, captions.words, captions.positions, attend)

    def _read(self, memory: Memory, words: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """[tokens, width]. The tokens of all rows pass through the layers as one sequence, with no padding."""
        positions = positions + memory["layer 0"].shape[3]
        found = self.language(
            inputs_embeds=self._embed(words), position_ids=positions[None], use_cache=False, attend=attend
        )
        return found.last_hidden_state[0]

    def _embed(self, ids: Tensor) -> Tensor:
        return self.language.get_input_embeddings()(ids[None]).float()


def _checkpoint(published: PretrainedSource) -> VlmCheckpoint:
    return VlmCheckpoint(WeightsSource(published.provenance.model, published.weights))
