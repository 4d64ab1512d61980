"""Attention on Attention (Huang, Wang, Chen and Wei, 2019): gated attention in a refining encoder and in an LSTM."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .. import (
    BEST,
    LARGE,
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
    attention_weights,
    keys_and_values,
    lstm_cell,
    setting,
    unroll,
    word_output,
)


@dataclass(frozen=True, kw_only=True)
class AoaOptions(HeadOptions):
    layers: int = setting(6, "Refining layers of the encoder.", high=100)


class AttentionOnAttention(nn.Module):
    """Multi-head attention, then a gate on what it found, which can shut when nothing in the image fits the query."""

    def __init__(self, options: AoaOptions) -> None:
        super().__init__()
        width = options.width
        self.heads = options.heads
        self.query = Linear(width, width)
        self.keys_values = Linear(width, 2 * width)
        self.information_and_gate = Linear(2 * width, 2 * width)
        self.dropout = Dropout(options.dropout / 2)

    def prepare(self, slots: Tensor) -> Tensor:
        return keys_and_values(self.keys_values(slots), self.heads)

    def gate(self, queries: Tensor, attended: Tensor) -> Tensor:
        """I ⊙ G, where the information I and the gate G before its sigmoid are linear in the query and the result."""
        return F.glu(self.information_and_gate(self.dropout(torch.cat([queries, attended], dim=-1))))


class Refiner(nn.Module):
    """A' = LayerNorm(A + AoA(A)): self-attention among an image's slots, with no feed-forward layer."""

    def __init__(self, options: AoaOptions) -> None:
        super().__init__()
        self.aoa = AttentionOnAttention(options)
        self.norm = nn.LayerNorm(options.width)

    def forward(self, slots: Tensor, visible: Tensor) -> Tensor:
        queries = self.aoa.query(slots)
        attended = attend(queries.unflatten(-1, (self.aoa.heads, -1)), self.aoa.prepare(slots), visible)
        return self.norm(slots + self.aoa.gate(queries, attended))


class Aoa(PyramidDecoder):
    """AoANet: refines the image's slots, and gates what an LSTM attends to among them."""

    Options = AoaOptions
    capturable = True
    recipes = {"best": BEST}  # noqa: RUF012

    def __init__(self, shapes: Shapes, options: AoaOptions) -> None:
        super().__init__(shapes, options)
        width = options.width
        self.embedding = Embedding(shapes.vocabulary, width, scaled=options.normalise)
        self.pyramid = Slots(shapes, options)
        self.refiners = nn.ModuleList(Refiner(options) for _ in range(options.layers))
        # The LSTM's matrix is in two parts, since the word's need not wait for the step before.
        self.from_word = Linear(width, 4 * width)
        self.from_state = Linear(2 * width, 4 * width, bias=False)
        self.aoa = AttentionOnAttention(options)
        self.dropout = Dropout(options.dropout)
        self.output = word_output(width, shapes.vocabulary, options.dropout, normalise=options.normalise)

    @classmethod
    def defaults(cls, images: int) -> Mapping[str, Any]:
        small = {"width": 256, "heads": 4, "layers": 2, "dropout": 0.3, "lr": 3e-3}
        return {"width": 1024, "lr": 2e-4, "scst_lr": 2e-5} if images >= LARGE else small

    def encode(self, features: Features) -> dict[str, Tensor]:
        out = self.pyramid(features, self.embedding)
        slots = out.pop("slots")
        visible = out["visible"]
        for refiner in self.refiners:
            slots = refiner(slots, visible)
        real = visible.flatten(1)[..., None]
        keys_values = self.aoa.prepare(slots)
        mean = (slots * real).sum(dim=1) / real.sum(dim=1)
        return out | {"mean": mean.to(keys_values.dtype), "keys and values": keys_values}

    def start(self, memory: Memory) -> State:
        """The LSTM's state and cell, and the context."""
        zeros = memory["mean"].new_zeros(len(memory), self.options.width)
        return zeros, zeros.to(self.embedding.weight.dtype), zeros

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        return self._advance(memory, state, self._word_gates(words))

    def forward(self, memory: Memory, captions: Captions) -> Tensor:
        return unroll(self._advance, self.start(memory), memory, captions, self._word_gates(captions.step_words))

    def _word_gates(self, words: Tensor) -> Tensor:
        return self.from_word(self.dropout(self.embedding(words)))

    def _advance(self, memory: Memory, state: State, word_gates: Tensor) -> tuple[Tensor, State]:
        hidden, cell, context = state
        # h, m = LSTM([word, mean of the slots + the last context], h, m)
        visual = memory.rows("mean") + self.dropout(context)
        hidden, cell = lstm_cell(word_gates + self.from_state(torch.cat([visual, hidden], dim=-1)), cell)
        # c = AoA(h, the slots), from which the word is predicted
        queries = self.aoa.query(hidden)
        by_image = memory.group(queries).unflatten(-1, (self.aoa.heads, -1))
        attended = attend(by_image, memory["keys and values"], memory["visible"])
        context = self.aoa.gate(queries, memory.ungroup(attended))
        if memory.explaining:
            self.pyramid.show(memory, attention_weights(by_image, memory["keys and values"], memory["visible"]))
        return context, (hidden, cell, context)
