"""The Neural Image Caption generator (Vinyals et al., 2015): one LSTM that sees the image once, before any word."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...core.store.loader import Features
from ..captions import Captions
from ..decoder import Decoder, Shapes, State, unroll
from ..layers import Dropout, Embedding, Linear, lstm_cell, word_output
from ..memory import Memory
from .pyramid import LARGE, Projection, WidthOptions
from .recipes import BEST, NIC_PAPER


class Nic(Decoder):
    """One LSTM without attention: the baseline."""

    Options = WidthOptions
    capturable = True
    recipes = {"paper": NIC_PAPER, "best": BEST}  # noqa: RUF012

    def __init__(self, shapes: Shapes, options: WidthOptions) -> None:
        super().__init__(shapes, options)
        width = options.width
        self.image = Projection(shapes.mean_channels, options)
        self.embedding = Embedding(shapes.vocabulary, width, scaled=options.normalise)
        self.from_input = Linear(width, 4 * width)
        self.from_state = Linear(width, 4 * width, bias=False)
        self.dropout = Dropout(options.dropout)
        self.output = word_output(width, shapes.vocabulary, options.dropout, normalise=options.normalise)

    @classmethod
    def defaults(cls, images: int) -> Mapping[str, Any]:
        return {} if images >= LARGE else {"width": 256, "dropout": 0.3}

    @classmethod
    def reads(cls, options: WidthOptions) -> set[str]:
        return {"mean"}

    def encode(self, features: Features) -> dict[str, Tensor]:
        image = self.image(features.mean)
        hidden, cell = lstm_cell(self.from_input(image), torch.zeros_like(image, dtype=self.embedding.weight.dtype))
        return {"hidden": hidden, "cell": cell}

    def start(self, memory: Memory) -> State:
        return memory.rows("hidden"), memory.rows("cell")

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        return self._advance(memory, state, self._word_gates(words))

    def forward(self, memory: Memory, captions: Captions) -> Tensor:
        return unroll(self._advance, self.start(memory), memory, captions, self._word_gates(captions.step_words))

    def _word_gates(self, words: Tensor) -> Tensor:
        return self.from_input(self.dropout(self.embedding(words)))

    def _advance(self, memory: Memory, state: State, word_gates: Tensor) -> tuple[Tensor, State]:
        hidden, cell = state
        hidden, cell = lstm_cell(word_gates + self.from_state(hidden), cell)
        return hidden, (hidden, cell)
