"""A decoder of one's own: a GRU that attends to the patches. `docs/own-decoder.md` describes the interface.

cap train examples/gru_decoder.py:GruDecoder --features data/my-photos.h5 --width 256
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cap.models import AdditiveAttention, Decoder, Dropout, Features, Linear, Memory, Settings, Shapes, State, setting


@dataclass(frozen=True, kw_only=True)
class GruOptions(Settings):
    width: int = setting(256, "The width of embeddings, projected patches and the state.", low=1)
    dropout: float = setting(0.3, "The share of values dropped in training.", high=0.95)


class GruDecoder(Decoder):
    """One GRU that reads the previous word and the patches that its state attends to."""

    Options = GruOptions
    recipes = {"wide": {"width": 512, "dropout": 0.5, "lr": 5e-4}}  # noqa: RUF012

    def __init__(self, shapes: Shapes, options: GruOptions) -> None:
        super().__init__(shapes, options)
        width = options.width
        # cap's Linear takes the store's float16, which torch's does not.
        self.project = nn.Sequential(Linear(shapes.channels, width), nn.LayerNorm(width), nn.ReLU())
        self.first_state = Linear(width, width)
        self.embedding = nn.Embedding(shapes.vocabulary, width)
        self.attention = AdditiveAttention(width)
        self.gru = nn.GRUCell(2 * width, width)
        self.dropout = Dropout(options.dropout)
        self.output = nn.Sequential(self.dropout, Linear(width, shapes.vocabulary))

    @classmethod
    def reads(cls, options: GruOptions) -> set[str]:
        return {"grid"}

    def encode(self, features: Features) -> dict[str, Tensor]:
        patches = self.dropout(self.project(features.grid))  # [images, cells, width]
        first = self.first_state(patches.mean(dim=1)).tanh()
        return {"patches": patches, "keys": self.attention.key(patches), "first": first}

    def start(self, memory: Memory) -> State:
        return (memory.rows("first").float(),)  # in bfloat16, a state would round away its small updates

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        (hidden,) = state  # [rows, width]
        attended, weights = self.attention(hidden, memory["keys"], memory["patches"], memory)
        memory.show("patches", weights)
        hidden = self.gru(torch.cat([self.dropout(self.embedding(words)), attended], dim=-1), hidden)
        return hidden, (hidden,)
