"""A small pre-norm transformer decoder (Vaswani et al., 2017) that attends to HAN's levels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...core.settings import setting
from ...core.store.loader import Features
from ..captions import Captions
from ..decoder import Shapes, State
from ..layers import (
    Dropout,
    Embedding,
    Linear,
    attend,
    attend_to_cache,
    attend_to_earlier,
    attention_weights,
    keys_and_values,
    sinusoids,
    word_output,
)
from ..memory import Memory
from .pyramid import LARGE, HeadOptions, Pyramid, PyramidDecoder
from .recipes import TRANSFORMER_BEST


@dataclass(frozen=True, kw_only=True)
class TransformerOptions(HeadOptions):
    layers: int = setting(
        3, "Blocks of self-attention, attention to the image, and a feed-forward layer.", low=1, high=100
    )


class Block(nn.Module):
    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        width = options.width
        self.heads = options.heads
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own = Linear(width, 3 * width)
        self.own_out = Linear(width, width)
        self.query = Linear(width, width)
        self.image = Linear(width, 2 * width)
        self.image_out = Linear(width, width)
        self.widen = Linear(width, 4 * width)
        self.narrow = Linear(4 * width, width)
        self.dropout = Dropout(options.dropout / 2)

    def forward(
        self, x: Tensor, memory: Memory, image: Tensor, look_back: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """`look_back` is self-attention, from [rows, 3, heads, size] to [rows, width]. Also returns the queries."""
        own = self.own(self.norms[0](x)).unflatten(-1, (3, self.heads, -1))
        x = x + self.dropout(self.own_out(look_back(own)))
        queries = memory.group(self.query(self.norms[1](x))).unflatten(-1, (self.heads, -1))
        attended = attend(queries, image, memory.tensors.get("visible"))
        x = x + self.dropout(self.image_out(memory.ungroup(attended)))
        widened = F.relu(self.widen(self.norms[2](x)))
        return x + self.dropout(self.narrow(widened)), queries


class Transformer(PyramidDecoder):
    """Pre-norm blocks with cached keys, attending to the slots of all the chosen levels at once."""

    Options = TransformerOptions
    capturable = True
    recipes = {"best": TRANSFORMER_BEST}  # noqa: RUF012

    def __init__(self, shapes: Shapes, options: TransformerOptions) -> None:
        super().__init__(shapes, options)
        self.levels = options.level_names
        self.embedding = Embedding(shapes.vocabulary, options.width, scaled=options.normalise)
        self.pyramid = Pyramid(shapes, options)
        self.kinds = nn.Parameter(0.1 * torch.randn(len(self.levels), options.width))
        self.image = Linear(options.width, options.width)
        self.blocks = nn.ModuleList(Block(options) for _ in range(options.layers))
        self.dropout = Dropout(options.dropout)
        self.output = word_output(options.width, shapes.vocabulary, options.dropout, normalise=True)

    @classmethod
    def defaults(cls, images: int) -> Mapping[str, Any]:
        small = {"width": 256, "heads": 4, "layers": 2, "dropout": 0.3, "lr": 2e-3, "scst_lr": 1e-4}
        return ({"dropout": 0.2, "lr": 5e-4} if images >= LARGE else small) | {"scst_dropout": False}

    def encode(self, features: Features) -> dict[str, Tensor]:
        out = self.pyramid(features, self.embedding)
        kinds = self.kinds.to(out["global"].dtype)
        slots = torch.cat([out[level] + kind for level, kind in zip(self.levels, kinds, strict=True)], dim=1)
        for number, block in enumerate(self.blocks):
            out[f"block {number}"] = keys_and_values(block.get_submodule("image")(slots), self.options.heads)
        if any(name.endswith(" missing") for name in out):
            none = {level: torch.zeros_like(out[level][..., 0], dtype=torch.bool) for level in self.levels}
            missing = [out.get(f"{level} missing", none[level]) for level in self.levels]
            out["visible"] = ~torch.cat(missing, dim=1)[:, None, None]
        return out | {"image": self.image(out["global"])}

    def start(self, memory: Memory) -> State:
        """Each block's keys and values so far, [rows, 2, heads, words, size]."""
        heads = self.options.heads
        return (memory["global"].new_zeros(len(memory), 2, heads, 0, self.options.width // heads),) * len(self.blocks)

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        caches: list[Tensor] = []

        def look_back(own: Tensor) -> Tensor:
            attended, cache = attend_to_cache(own, state[len(caches)])
            caches.append(cache)
            return attended

        positions = torch.full_like(words, state[0].shape[3])
        hidden = self._run_blocks(memory, words, positions, look_back)
        return hidden, tuple(caches)

    def forward(self, memory: Memory, captions: Captions) -> Tensor:
        def look_back(own: Tensor) -> Tensor:
            return attend_to_earlier(own, captions)

        return self._run_blocks(captions.by_token(memory), captions.words, captions.positions, look_back)

    def _run_blocks(
        self, memory: Memory, words: Tensor, positions: Tensor, look_back: Callable[[Tensor], Tensor]
    ) -> Tensor:
        x = self.dropout(self.embedding(words)) + sinusoids(positions, self.options.width) + memory.rows("image")
        for number, block in enumerate(self.blocks):
            image = memory[f"block {number}"]
            x, queries = block(x, memory, image, look_back)
            if memory.explaining and block is self.blocks[-1]:
                self.pyramid.show(memory, attention_weights(queries, image, memory.tensors.get("visible")))
        return x
