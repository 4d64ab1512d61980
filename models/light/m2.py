"""The Meshed-Memory Transformer (Cornia, Stefanini, Baraldi and Cucchiara, 2020)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .. import (
    LARGE,
    TRANSFORMER_BEST,
    Captions,
    Dropout,
    Embedding,
    Features,
    HeadOptions,
    Linear,
    Memory,
    PyramidDecoder,
    Shapes,
    Slots,
    State,
    attend,
    attend_to_cache,
    attend_to_earlier,
    attention_weights,
    keys_and_values,
    setting,
    sinusoids,
    word_output,
)

LookBack = Callable[[Tensor], Tensor]  # masked self-attention, from [rows, 3, heads, size] to [rows, width]


@dataclass(frozen=True, kw_only=True)
class M2Options(HeadOptions):
    layers: int = setting(3, "The number of layers in the encoder, and in the decoder.", low=1, high=100)
    memories: int = setting(40, "Learned keys and values in each layer of the encoder.", high=4096, hidden=True)
    hidden: int = setting(2048, "The width of the feed-forward layers.", low=1, high=32768, hidden=True)


class AddNorm(nn.Module):
    def __init__(self, options: M2Options) -> None:
        super().__init__()
        self.dropout = Dropout(options.dropout / 2)
        self.norm = nn.LayerNorm(options.width)

    def forward(self, x: Tensor, change: Tensor) -> Tensor:
        return self.norm(x + self.dropout(change))


class FeedForward(nn.Module):
    """AddNorm(F(Z)), with F(Z) = U·ReLU(V·Z + b) + c."""

    def __init__(self, options: M2Options) -> None:
        super().__init__()
        self.widen = Linear(options.width, options.hidden)
        self.narrow = Linear(options.hidden, options.width)
        self.add = AddNorm(options)

    def forward(self, x: Tensor) -> Tensor:
        return self.add(x, self.narrow(self.widen(x).relu()))


class MemoryLayer(nn.Module):
    """Self-attention among an image's slots, with learned keys and values added: what is known a priori."""

    def __init__(self, options: M2Options) -> None:
        super().__init__()
        width = options.width
        self.heads = options.heads
        self.query = Linear(width, width)
        self.keys_values = Linear(width, 2 * width)
        self.out = Linear(width, width)
        self.memories = nn.Parameter(torch.randn(options.memories, 2 * width) / math.sqrt(width // self.heads))
        self.add = AddNorm(options)
        self.feed_forward = FeedForward(options)

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        # K = [Wk·X, Mk] and V = [Wv·X, Mv]
        own = self.keys_values(x)
        both = torch.cat([own, self.memories.to(own.dtype).expand(len(x), -1, -1)], dim=1)
        queries = self.query(x).unflatten(-1, (self.heads, -1))
        visible = F.pad(visible, (0, len(self.memories)), value=True)
        attended = attend(queries, keys_and_values(both, self.heads), visible)
        return self.feed_forward(self.add(x, self.out(attended)))


class MeshedLayer(nn.Module):
    """Masked self-attention, then gated attention to every layer of the encoder, then a feed-forward layer."""

    def __init__(self, options: M2Options) -> None:
        super().__init__()
        width = options.width
        self.heads = options.heads
        self.own = Linear(width, 3 * width)
        self.own_out = Linear(width, width)
        self.add_own = AddNorm(options)
        self.query = Linear(width, width)
        self.image = Linear(width, 2 * width)
        self.image_out = Linear(width, width)
        self.gates = nn.ModuleList(Linear(2 * width, width) for _ in range(options.layers))
        self.add_image = AddNorm(options)
        self.feed_forward = FeedForward(options)

    def forward(self, y: Tensor, memory: Memory, encoded: list[Tensor], look_back: LookBack) -> tuple[Tensor, Tensor]:
        """`encoded` holds this layer's keys and values of each encoder layer. Also returns the queries."""
        own = self.own(y).unflatten(-1, (3, self.heads, -1))
        y = self.add_own(y, self.own_out(look_back(own)))
        queries = memory.group(self.query(y)).unflatten(-1, (self.heads, -1))
        meshed = torch.zeros_like(y)
        for gate, keys_values in zip(self.gates, encoded, strict=True):
            # The sum over i of α_i ⊙ C(X_i, Y), with α_i = σ(W_i·[Y, C(X_i, Y)] + b_i)
            found = self.image_out(memory.ungroup(attend(queries, keys_values, memory["visible"])))
            meshed = meshed + gate(torch.cat([y, found], dim=-1)).sigmoid() * found
        return self.feed_forward(self.add_image(y, meshed / math.sqrt(len(encoded)))), queries


class M2(PyramidDecoder):
    """A transformer whose encoder has learned memories, and whose decoder reads all of the encoder's layers."""

    Options = M2Options
    capturable = True
    recipes = {"best": TRANSFORMER_BEST}  # noqa: RUF012

    def __init__(self, shapes: Shapes, options: M2Options) -> None:
        super().__init__(shapes, options)
        self.embedding = Embedding(shapes.vocabulary, options.width, scaled=options.normalise)
        self.pyramid = Slots(shapes, options)
        self.dropout = Dropout(options.dropout)
        self.encoder = nn.ModuleList(MemoryLayer(options) for _ in range(options.layers))
        self.decoder = nn.ModuleList(MeshedLayer(options) for _ in range(options.layers))
        self.output = word_output(options.width, shapes.vocabulary, options.dropout, normalise=False)

    @classmethod
    def defaults(cls, images: int) -> Mapping[str, Any]:
        small = {"width": 256, "heads": 4, "layers": 2, "hidden": 512, "dropout": 0.2, "lr": 1.5e-3, "scst_lr": 1e-4}
        large = {"dropout": 0.2, "lr": 4e-4, "warmup": 1.0, "scst_lr": 5e-6}
        return (large if images >= LARGE else small) | {"scst_dropout": False}

    def encode(self, features: Features) -> dict[str, Tensor]:
        out = self.pyramid(features, self.embedding)
        x = out.pop("slots")
        for source, layer in enumerate(self.encoder):
            x = layer(x, out["visible"])
            for reader, meshed in enumerate(self.decoder):
                out[f"{source} for {reader}"] = keys_and_values(meshed.get_submodule("image")(x), self.options.heads)
        return out

    def start(self, memory: Memory) -> State:
        """Each layer's keys and values so far, [rows, 2, heads, words, size]."""
        _, _, heads, _, size = memory["0 for 0"].shape
        return (memory["0 for 0"].new_zeros(len(memory), 2, heads, 0, size),) * len(self.decoder)

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        caches: list[Tensor] = []

        def look_back(own: Tensor) -> Tensor:
            attended, cache = attend_to_cache(own, state[len(caches)])
            caches.append(cache)
            return attended

        positions = torch.full_like(words, state[0].shape[3])
        hidden = self._decode(memory, words, positions, look_back)
        return hidden, tuple(caches)

    def forward(self, memory: Memory, captions: Captions) -> Tensor:
        return self._decode(
            captions.by_token(memory), captions.words, captions.positions, lambda own: attend_to_earlier(own, captions)
        )

    def _decode(self, memory: Memory, words: Tensor, positions: Tensor, look_back: LookBack) -> Tensor:
        y = self.dropout(self.embedding(words)) + sinusoids(positions, self.options.width)
        for reader, layer in enumerate(self.decoder):
            encoded = [memory[f"{source} for {reader}"] for source in range(len(self.encoder))]
            y, queries = layer(y, memory, encoded, look_back)
            if memory.explaining and layer is self.decoder[-1]:
                weights = [attention_weights(queries, keys_values, memory["visible"]) for keys_values in encoded]
                self.pyramid.show(memory, torch.stack(weights).mean(dim=0))
        return y
