"""The interface that every decoder offers. Training, search, ensembles and pictures are written against it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..core.errors import short_list
from ..core.settings import Settings
from ..core.store.loader import Features
from ..core.store.provenance import Provenance
from ..text.tokenizers import END, UNKNOWN, SpecialTokens, Tokenizer
from .captions import Captions
from .context_text import Context, as_read
from .memory import Memory

State = tuple[Tensor, ...]  # each [rows, ...], so that search can reorder them

_CONTEXT_MULTIPLE = 8  # tokens; kernels and CUDA graphs are made for each shape


@dataclass(frozen=True)
class PretrainedSource:
    """The model that the grid came from, for a decoder that is its other half."""

    provenance: Provenance
    weights: Path | None  # unless they are the published ones
    dtype: torch.dtype = torch.float32  # in which the decoder will compute
    verify: bool = False  # whether the decoder should first prove that it computes what the published model does


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """The sizes of a decoder's inputs and output. Those of features that it does not read are zero or None."""

    vocabulary: int
    special: SpecialTokens = SpecialTokens()
    cells: int = 0
    channels: int = 0  # of a patch
    object_channels: int = 0
    concept_tokens: Tensor | None = None  # [concept words, longest]: each one's tokens, padded with END
    concept_embeddings: Tensor | None = None  # [concept words, 512]: the store's
    context_columns: int = 0
    published: PretrainedSource | None = None

    @property
    def mean_channels(self) -> int:
        return self.channels or self.object_channels


class Decoder(nn.Module):
    """A subclass sets `output` and writes `encode`, `start` and `step`.

    `Options` is a dataclass of its settings, which become flags of `cap train`. `recipes` names sets of values for
    those and for the trainer's settings.
    """

    Options: ClassVar[Any] = Settings
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    preferred_backbone: ClassVar[str | None] = None
    pretrained: ClassVar[bool] = False  # whether it starts from published weights, and brings its own tokenizer
    required_backbone: ClassVar[str] = ""  # what the grid's model must start with
    capturable: ClassVar[bool] = False  # whether training never reads a value back from the GPU, as CUDA graphs need
    recurrent: ClassVar[bool] = False  # whether `step` has gradients, and is about as quick a way to them as `forward`

    output: nn.Module  # from what `step` returns to a logit for each word
    backbone: nn.Module | None  # set by the trainer for fine-tuning
    frozen: str = ""  # a hash of the pretrained parameters that do not learn, which a run leaves out

    def __init__(self, shapes: Shapes, options: Any) -> None:
        super().__init__()
        self.shapes = shapes
        self.options = options
        self.backbone = None

    @classmethod
    def defaults(cls, images: int) -> Mapping[str, Any]:
        """Settings that suit this many training images. Recipes and flags override them."""
        return {}

    @classmethod
    def for_captions(cls, captions: Sequence[str], images: int) -> Mapping[str, Any]:
        """Settings that follow from the training captions. It is given one each of a sample of the `images`."""
        return {}

    @classmethod
    def for_features(cls, kinds: set[str]) -> Mapping[str, Any]:
        """Settings that follow from the kinds of feature set in the store, such as `grid` and `objects`.

        `context` is among them if the run has any.
        """
        return {}

    @classmethod
    def unused_options(cls, options: Any) -> Mapping[str, str]:
        """The options that have no effect beside the others, each with what it needs. Training refuses their flags."""
        return {}

    @classmethod
    def reads(cls, options: Any) -> set[str]:
        """The fields of `Features` that `encode` needs."""
        return {"grid", "mean"}

    @classmethod
    def takes_context(cls, options: Any) -> bool:
        """Whether `encode` reads `features.context`, which is None in a run that has no context."""
        return False

    @classmethod
    def own_tokenizer(cls, published: PretrainedSource) -> Tokenizer | None:
        """A pretrained decoder's tokenizer. Otherwise one is fitted on the training captions."""
        return None

    def encode_context(self, contexts: Sequence[Context], tokenizer: Tokenizer) -> Tensor:
        """[images, columns, tokens], padded with END. A missing value is all padding. Unknown words are left out."""
        values = [tokenizer.encode(as_read(value)) for context in contexts for value in context.values()]
        known = [[token for token in tokens if token != UNKNOWN] for tokens in values]
        return pad_context(known, END).unflatten(0, (len(contexts), -1))

    def encode(self, features: Features) -> dict[str, Tensor]:
        """All that can be computed once for an image, each [images, ...]."""
        raise NotImplementedError

    def start(self, memory: Memory) -> State:
        """The state before the first word, for `len(memory)` rows."""
        raise NotImplementedError

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        """Takes each row's previous word; returns [rows, width] for `output`, and the next state."""
        raise NotImplementedError

    def forward(self, memory: Memory, captions: Captions) -> Tensor:
        """[tokens, width]: what `step` gives for each token of whole captions. Override it to be quicker."""
        return unroll(self.step, self.start(memory), memory, captions, captions.step_words)

    def extra_losses(self, memory: Memory, captions: Captions, hidden: Tensor) -> dict[str, Tensor]:
        """Scalars to add to the cross-entropy and to log, by name. `hidden` is what `forward` gave."""
        return {}

    def state_bytes(self, words: int) -> int:
        """The memory that one row needs in a search of this length, if that is enough to call for smaller batches."""
        return 0

    def word_layer(self) -> nn.Module:
        """The last layer of `output`, which has a row for each word."""
        return [*self.output.modules()][-1]

    def linear_layers(self) -> Iterator[tuple[nn.Module, Tensor, Tensor | None]]:
        """Each layer that int8 may replace, with the weight and bias that it multiplies by and adds."""
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear) and not name.startswith("backbone."):
                yield layer, layer.weight, layer.bias

    def quantise_frozen_layers(self) -> None:
        """Called before a pretrained decoder trains with --precision int8. What it leaves alone is float32."""

    def finish_training(self) -> None:
        """Called on a loaded model that will only caption, which may trade what training needs for speed."""

    def saved_weights(self) -> dict[str, Tensor]:
        """The tensors that a run keeps."""
        tensors = self.state_dict(keep_vars=True)
        if not self.pretrained:
            return tensors
        frozen = {name for name, weight in self.named_parameters(remove_duplicate=False) if not weight.requires_grad}
        return {name: tensor for name, tensor in tensors.items() if name not in frozen}

    def load_weights(self, tensors: Mapping[str, Tensor]) -> None:
        """Takes what `saved_weights` gave."""
        if different := self.saved_weights().keys() ^ tensors.keys():
            raise RuntimeError(f"Missing or unexpected: {short_list(sorted(different))}.")
        self.load_state_dict(tensors, strict=False)

    def encode_images(self, features: Features, per_image: int = 1) -> Memory:
        """Encodes the images, for this many rows each. Without a grid, the global feature is the boxes' mean."""
        if self.backbone is not None:
            grid = self.backbone(features.pixels)
            features = replace(features, grid=grid, mean=grid.mean(dim=1))
        if features.mean is None and features.objects is not None and features.count is not None:
            total = features.objects.sum(dim=1, dtype=torch.float32)
            features = replace(features, mean=total / features.count.clamp(min=1)[:, None])
        return Memory.of(self.encode(features), per_image)


def pad_context(rows: Sequence[list[int]], padding: int) -> Tensor:
    """[rows, tokens]"""
    longest = max(1, *map(len, rows))
    width = longest + -longest % _CONTEXT_MULTIPLE
    return torch.tensor([row + [padding] * (width - len(row)) for row in rows])


def unroll(
    step: Callable[[Memory, State, Tensor], tuple[Tensor, State]],
    state: State,
    memory: Memory,
    captions: Captions,
    inputs: Tensor,
) -> Tensor:
    """Steps through whole captions, longest first, dropping rows as they end. `inputs` go with `step_words`."""
    memory = memory.select(captions.order)
    state = tuple(part.index_select(0, captions.order) for part in state)
    outputs = []
    for step_inputs in inputs.split(list(captions.active)):
        rows = len(step_inputs)
        if rows < len(memory):
            memory = memory.select(slice(rows))
            state = tuple(part[:rows] for part in state)
        output, state = step(memory, state, step_inputs)
        outputs.append(output)
    return torch.cat(outputs).index_select(0, captions.from_steps)
