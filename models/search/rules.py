"""What a caption may not say next. Greedy search, sampling and beam search all ask here."""

import math
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from ...core.errors import require, short_list
from ...text.tokenizers import SpecialTokens
from .loops import NoLoops
from .steering import Ban, MinWords, banned_words, prefix_tokens, tokens_that_lengthen
from .word_boundaries import WordBoundaries


@dataclass(frozen=True, kw_only=True, eq=False)
class Rules:
    no_repeat: int = 0  # no n-gram of so many tokens comes twice
    loops: NoLoops | None = None
    prefix: list[int] = field(default_factory=list)
    after_prefix: Tensor | None = None  # [vocabulary]: what may not follow it
    on_text: list[Ban | MinWords] = field(default_factory=list)  # these read the captions back from the device

    @classmethod
    def of(
        cls,
        boundaries: WordBoundaries,
        device: torch.device,
        *,
        no_repeat: int = 0,
        no_loop: int = 0,
        allowed_repeats: str = "",
        prefix: str = "",
        ban: str = "",
        min_words: int = 0,
    ) -> Self:
        """Takes the flags of these names, and the exceptions to `no_loop` that `fit_repeats` gave."""
        tokens = prefix_tokens(boundaries, prefix) if prefix.strip() else []
        on_text: list[Ban | MinWords] = [MinWords(boundaries, min_words)] if min_words else []
        if words := banned_words(ban):
            banning = Ban(boundaries, words, device)
            on_text.append(banning)
            both = banning.found_in(tokens)
            require(not both, f"--prefix holds {short_list(both)}, which --ban forbids. Take it out of one of them.")
        return cls(
            no_repeat=no_repeat,
            loops=NoLoops(boundaries, no_loop, allowed_repeats, device) if no_loop else None,
            prefix=tokens,
            after_prefix=tokens_that_lengthen(boundaries, tokens, device) if tokens else None,
            on_text=on_text,
        )

    def forbid(self, log_probs: Tensor, history: Tensor, special: SpecialTokens) -> None:
        """Takes [rows, vocabulary] and [rows, tokens so far], and sets what is ruled out to minus infinity."""
        written = history.shape[1]
        if written < len(self.prefix):
            log_probs[:, : self.prefix[written]] = -math.inf
            log_probs[:, self.prefix[written] + 1 :] = -math.inf
            return
        for tokens in special.banned:
            log_probs[:, tokens.start : tokens.stop] = -math.inf
        if written == 0:
            log_probs[:, special.end] = -math.inf
        if written == len(self.prefix) and self.after_prefix is not None:
            log_probs.masked_fill_(self.after_prefix, -math.inf)
        if 0 < self.no_repeat <= written:
            ngrams = history.unfold(1, self.no_repeat, 1)
            again = (ngrams[..., :-1] == history[:, None, written - self.no_repeat + 1 :]).all(dim=-1)
            log_probs.scatter_add_(1, ngrams[..., -1], torch.where(again, -math.inf, 0.0))
        if self.loops and written:
            self.loops.forbid(log_probs, history, forced=written == len(self.prefix))
        for rule in self.on_text:
            rule.forbid(log_probs, history)


NO_RULES = Rules()
