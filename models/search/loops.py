"""The rule against loops such as "a boy in a boy in a". It counts in words, whatever the tokens are."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...core.limits import MAX_TOKENS
from ...text.tokenizers import Words
from .word_boundaries import WordBoundaries, joins, spaced

_SHORTEST_RUN, _SHARE_KEPT = 3, 0.98
_NO_WORD, _CODES = -1, 1 << 24


def unrepeated_run(captions: Sequence[str]) -> int:
    """The shortest run of words, from three, that hardly any of these captions has twice."""
    longest = [_longest_repeat(spaced(caption, punctuation=True).split()[:MAX_TOKENS]) for caption in captions]
    return max(_SHORTEST_RUN, int(np.quantile(longest, _SHARE_KEPT, method="lower")) + 1)


def _longest_repeat(words: list[str]) -> int:
    runs, length = list(enumerate(words)), 0  # each run's last place, and a name that equal runs share
    while True:
        names: dict[object, list[int]] = {}
        for place, name in runs:
            names.setdefault(name, []).append(place)
        repeated = [places for places in names.values() if len(places) > 1]
        if not repeated:
            return length
        length += 1
        runs = [(at + 1, f"{places[0]} {words[at + 1]}") for places in repeated for at in places if at + 1 < len(words)]


class Loops:
    """Lets no run of `run` words come twice, and no shorter run twice in a row. Nothing here waits for the device."""

    def __init__(self, spelling: WordBoundaries, run: int, device: torch.device) -> None:
        self.run = run
        self.words = None if isinstance(spelling.tokenizer, Words) else _WordFinder(spelling, device)

    def forbid(self, logs: Tensor, history: Tensor, *, forced: bool) -> None:
        """`forced` says that the history is the user's prefix, which stands even if it loops."""
        words, tokens = self.words(history) if self.words else (history.flip(1),) * 2
        distances = torch.arange(1, words.shape[1] + 1, device=words.device)
        needed, echoes = distances.clamp(max=self.run), _echoes(words, min(self.run, words.shape[1]))

        # The word that stands this far back would close a loop, so its token is ruled out.
        closing = (echoes + 1 >= needed) & (tokens != _NO_WORD)
        if self.words:
            closing[:, 0] = echoes[:, 0] > 0  # "on on" may yet become "on onions"
        logs.scatter_add_(1, tokens.clamp(min=0), torch.where(closing, -math.inf, 0.0))

        # A word of several tokens is known only at its end, so one that closes a loop has to go on.
        if self.words and not forced:
            closed = (echoes >= needed).any(dim=1) & self.words.unfinished[history[:, -1]]
            if not closed.is_cpu or closed.any():
                logs.masked_fill_(closed[:, None] & self.words.opens, -math.inf)


def _echoes(words: Tensor, most: int) -> Tensor:
    """Takes [rows, words], newest first. For each distance from 1: how many of the newest came that far before too."""
    windows = F.pad(words, (0, most), value=_NO_WORD).unfold(1, most, 1)
    same = (windows[:, 1:] == windows[:, :1]) & (windows[:, 1:] != _NO_WORD)
    return same.cumprod(dim=-1).sum(dim=-1)


class _WordFinder:
    """Joins tokens into words, each known by a hash that ignores case. A punctuation mark is a word too."""

    def __init__(self, spelling: WordBoundaries, device: torch.device) -> None:
        texts = [piece.strip().casefold() for piece in spelling.pieces]
        random = np.random.default_rng(0)
        codes = dict(zip(texts, random.integers(1, _CODES, len(texts)).tolist(), strict=True)) | {"": 0}
        self.codes = torch.tensor([codes[text] for text in texts], device=device)
        self.factors = torch.tensor(random.integers(1, _CODES, MAX_TOKENS + 1), device=device)  # by place in the word
        self.opens = ~torch.tensor(spelling.continues, device=device)
        self.unfinished = torch.tensor([joins(piece[-1]) for piece in spelling.pieces], device=device)

    def __call__(self, history: Tensor) -> tuple[Tensor, Tensor]:
        """Two of [rows, words], newest first: each word's hash, and its token if one token both opens and spells it."""
        codes, opens = self.codes[history], self.opens[history]
        spelt = codes != 0  # a bare space belongs to the word after it
        begins = opens | F.pad((spelt & ~self.unfinished[history])[:, :-1], (1, 0), value=True)
        numbers = begins.cumsum(dim=1)
        age = numbers[:, -1:] - numbers

        def by_word(values: Tensor) -> Tensor:
            return torch.zeros_like(history).scatter_add_(1, age, values)

        before = spelt.cumsum(dim=1) - spelt.long()
        places = before - by_word(before * begins).gather(1, age)
        sizes, hashes = by_word(torch.ones_like(history)), by_word(codes * self.factors[places])
        tokens = by_word(torch.where(opens & spelt, history, _NO_WORD))
        return hashes.masked_fill(sizes == 0, _NO_WORD), tokens.masked_fill(sizes != 1, _NO_WORD)
