"""What every search works on, and what it finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from ...text.tokenizers import SpecialTokens
from ..decoder import Decoder, State
from ..memory import Memory

STEPS_IN_A_STAGE = 8  # with fixed shapes: on a GPU, asking whether all rows have ended stalls the queue


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # without END
    score: float  # the log-probability, over the length to the power of the length penalty
    finished: bool


@dataclass(frozen=True)
class SearchState:
    """Some rows of one or more decoders, part of the way through their captions."""

    decoders: Sequence[Decoder]
    memories: Sequence[Memory]
    states: Sequence[State]

    @classmethod
    def of(cls, decoders: Sequence[Decoder], memories: Sequence[Memory], per_image: int = 1) -> Self:
        memories = [Memory.of(memory.tensors, per_image) for memory in memories]
        states = [decoder.start(memory) for decoder, memory in zip(decoders, memories, strict=True)]
        return cls(decoders, memories, states)

    @property
    def places(self) -> Tensor:
        return self.memories[0].places

    @property
    def special(self) -> SpecialTokens:
        return self.decoders[0].shapes.special

    def step(self, words: Tensor) -> tuple[Tensor, Self]:
        """[rows, vocabulary] of log-probabilities. An ensemble averages its members' probabilities."""
        log_probs = []
        states = []
        for decoder, memory, state in zip(self.decoders, self.memories, self.states, strict=True):
            hidden, state = decoder.step(memory, state, words)
            log_probs.append(decoder.output(hidden).float().log_softmax(dim=-1))
            states.append(state)
        mean = log_probs[0]
        if len(log_probs) > 1:
            mean = torch.stack(log_probs).logsumexp(dim=0) - math.log(len(log_probs))
        return mean, replace(self, states=states)

    def keep(self, rows: Tensor, places: Tensor, per_image: int) -> Self:
        """Goes on with the states of `rows`, at these places."""
        memories = [replace(memory, places=places, per_image=per_image) for memory in self.memories]
        states = [tuple(part.index_select(0, rows) for part in state) for state in self.states]
        return replace(self, memories=memories, states=states)


@dataclass(frozen=True)
class RecordedSearch(SearchState):
    """The search of one decoder. It keeps each step's places and logits with their gradients, even under `no_grad`."""

    steps: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    @torch.enable_grad()
    def step(self, words: Tensor) -> tuple[Tensor, Self]:
        (decoder,) = self.decoders
        hidden, state = decoder.step(self.memories[0], self.states[0], words)
        logits = decoder.output(hidden)
        self.steps.append((self.places, logits))
        return logits.detach().float().log_softmax(dim=-1), replace(self, states=[state])

    @torch.enable_grad()
    def keep(self, rows: Tensor, places: Tensor, per_image: int) -> Self:
        return super().keep(rows, places, per_image)
