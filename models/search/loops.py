"""`--no-loop`: the rule of `loop_rule.py` for a tokenizer, and its defaults for a set of training captions."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.limits import MAX_TOKENS
from ...text.tokenizers import Tokenizer, Words
from .loop_rule import NOTHING, LoopRule, pack_repeats
from .word_boundaries import WordBoundaries, joins, spaced

_SMALLEST_SIZE = 3
_SHARE_WITHOUT_REPEAT = 0.98
_CAPTIONS_AT_ONCE = 4096


class NoLoops:
    """Applies the rule to PyTorch's tensors."""

    def __init__(self, boundaries: WordBoundaries, size: int, allowed_repeats: str, device: torch.device) -> None:
        self.rule = LoopRule(**_describe(boundaries, size, allowed_repeats), xp=torch, device=device)

    def forbid(self, log_probs: Tensor, history: Tensor, *, forced: bool) -> None:
        """`forced` says that the history is the user's prefix, which stands even if it loops."""
        tokens, must_go_on = self.rule.ruled_out(history)
        log_probs.scatter_add_(1, tokens.clamp(min=0), torch.where(tokens == NOTHING, 0.0, -math.inf))
        if self.rule.in_pieces and not forced and (not must_go_on.is_cpu or must_go_on.any()):
            log_probs.masked_fill_(must_go_on[:, None] & self.rule.opens, -math.inf)


def describe_loop_rule(tokenizer: Tokenizer, size: int, allowed_repeats: str = "") -> dict[str, Any] | None:
    """The arguments of `LoopRule`, fit for JSON. A size of 0 means no rule."""
    return _describe(WordBoundaries(tokenizer), size, allowed_repeats) if size else None


def _describe(boundaries: WordBoundaries, size: int, allowed_repeats: str) -> dict[str, Any]:
    texts = [piece.strip().casefold() for piece in boundaries.pieces]
    in_pieces = not isinstance(boundaries.tokenizer, Words)
    return {
        "size": size,
        "end": boundaries.tokenizer.special.end,
        "longest": MAX_TOKENS,
        "codes": [zlib.crc32(text.encode()) >> 1 for text in texts],
        "digits": [text.isdecimal() for text in texts],
        "opens": [not continues for continues in boundaries.continues] if in_pieces else None,
        "unfinished": [joins(piece[-1]) for piece in boundaries.pieces] if in_pieces else None,
        "allowed": allowed_repeats,
    }


def unrepeated_run(captions: Sequence[str]) -> int:
    """The smallest n-gram size, at least 3, that almost never repeats within one of these captions."""
    longest = [_longest_repeat(spaced(caption, punctuation=True).split()[:MAX_TOKENS]) for caption in captions]
    return max(_SMALLEST_SIZE, int(np.quantile(longest, _SHARE_WITHOUT_REPEAT, method="lower")) + 1)


def _longest_repeat(words: list[str]) -> int:
    """The size of the longest n-gram that comes twice."""
    size = 0
    groups = [list(range(len(words)))]  # the places that follow equal n-grams of this size
    while True:
        longer: dict[tuple[int, str], list[int]] = defaultdict(list)
        for number, places in enumerate(groups):
            for place in places:
                if place < len(words):
                    longer[number, words[place]].append(place + 1)
        groups = [places for places in longer.values() if len(places) > 1]
        if not groups:
            return size
        size += 1


def fit_repeats(captions: Iterable[Sequence[int]], tokenizer: Tokenizer, size: int) -> str:
    """The exceptions that let the rule write each of these captions, given as token ids without the end."""
    if not size:
        return ""
    description = _describe(WordBoundaries(tokenizer), size, "")
    by_length: dict[int, set[tuple[int, ...]]] = defaultdict(set)
    for caption in captions:
        tokens = np.asarray(caption)[:MAX_TOKENS].tolist()
        if _may_loop([description["codes"][token] for token in tokens], size):
            by_length[len(tokens)].add((*tokens, tokenizer.special.end))

    rule = LoopRule(**description)
    hashes: set[int] = set()
    for same_length in by_length.values():
        rows = np.array(list(same_length))
        for start in range(0, len(rows), _CAPTIONS_AT_ONCE):
            hashes.update(_loops_in(rows[start : start + _CAPTIONS_AT_ONCE], rule))
    return pack_repeats(hashes)


def _may_loop(codes: list[int], size: int) -> bool:
    """A quick test that spares most captions the rule: any loop has a token twice in a row, or a pair twice."""
    pairs = list(pairwise(code for code in codes if code))
    doubled = any(first == second for first, second in pairs)
    return size == 1 or doubled or len(set(pairs)) < len(pairs)


def _loops_in(captions: np.ndarray, rule: LoopRule) -> Iterator[int]:
    """The hash of each loop for which the rule would forbid a token of these [captions, tokens]."""
    for length in range(1, captions.shape[1]):
        loops = rule.find(captions[:, :length])
        following = captions[:, length, None]
        yield from loops.closing_hashes[loops.closing_tokens == following].tolist()
        if rule.in_pieces:
            yield from loops.closed_hashes[loops.closed & rule.opens[following]].tolist()
