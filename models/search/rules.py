"""What a caption may not say next. Greedy search, sampling and beam search all ask here."""

import math
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from ...core.errors import require, short_list
from ...text.tokenizers import SpecialTokens
from .loops import Loops
from .steering import Ban, Shortest, banned_words, lengthening, prefix_tokens
from .word_boundaries import WordBoundaries


@dataclass(frozen=True, kw_only=True)
class Rules:
    no_repeat: int = 0  # no run of so many tokens comes twice
    loops: Loops | None = None
    prefix: list[int] = field(default_factory=list)
    after_prefix: Tensor | None = None  # [vocabulary]: what may not follow it
    on_text: list[Ban | Shortest] = field(default_factory=list)  # these read the captions back from the device

    @classmethod
    def of(
        cls,
        spelling: WordBoundaries,
        device: torch.device,
        *,
        no_repeat: int = 0,
        no_loop: int = 0,
        prefix: str = "",
        ban: str = "",
        min_words: int = 0,
    ) -> Self:
        """Takes the flags of these names."""
        tokens = prefix_tokens(spelling, prefix) if prefix.strip() else []
        on_text: list[Ban | Shortest] = [Shortest(spelling, min_words)] if min_words else []
        if words := banned_words(ban):
            on_text.append(banning := Ban(spelling, words, device))
            both = banning.found_in(tokens)
            require(not both, f"--prefix holds {short_list(both)}, which --ban forbids. Take it out of one of them.")
        return cls(
            no_repeat=no_repeat,
            loops=Loops(spelling, no_loop, device) if no_loop else None,
            prefix=tokens,
            after_prefix=lengthening(spelling, tokens, device) if tokens else None,
            on_text=on_text,
        )

    def forbid(self, logs: Tensor, history: Tensor, special: SpecialTokens) -> None:
        """Takes [rows, vocabulary] and [rows, tokens so far], and sets what is ruled out to minus infinity."""
        written = history.shape[1]
        if written < len(self.prefix):
            logs[:, : self.prefix[written]] = -math.inf
            logs[:, self.prefix[written] + 1 :] = -math.inf
            return
        for tokens in special.banned:
            logs[:, tokens.start : tokens.stop] = -math.inf
        if written == 0:
            logs[:, special.end] = -math.inf
        if written == len(self.prefix) and self.after_prefix is not None:
            logs.masked_fill_(self.after_prefix, -math.inf)
        if 0 < self.no_repeat <= written:
            runs = history.unfold(1, self.no_repeat, 1)
            again = (runs[..., :-1] == history[:, None, written - self.no_repeat + 1 :]).all(dim=-1)
            logs.scatter_add_(1, runs[..., -1], torch.where(again, -math.inf, 0.0))
        if self.loops and written:
            self.loops.forbid(logs, history, forced=written == len(self.prefix))
        for rule in self.on_text:
            rule.forbid(logs, history)


NO_RULES = Rules()
