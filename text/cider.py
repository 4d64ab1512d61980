"""CIDEr-D (Vedantam et al., 2015) over integer n-grams: the training reward and the reported score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Self

import numpy as np

ORDERS = 4
SIGMA = 6.0
_TOKEN_BITS = 31
_TOKEN_MASK = (1 << _TOKEN_BITS) - 1
_BLOCK = 1 << 18  # rows are scored in blocks with about this many reference tokens, which bounds memory


@dataclass(frozen=True)
class _Order:
    """The references' n-grams of one length. An n-gram's number is its place in `keys`."""

    keys: np.ndarray  # [n-grams] sorted; the number of the first n-1 tokens, then the last token: exact, no hash
    idf: np.ndarray  # [n-grams]
    offsets: np.ndarray  # [images + 1] into the next three, which hold an entry per distinct n-gram of a reference
    pairs: np.ndarray  # [entries] sorted; image * len(keys) + n-gram
    captions: np.ndarray  # [entries]
    counts: np.ndarray  # [entries]
    norms: np.ndarray  # [captions]

    def numbers(self, prefixes: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Our numbers for others' n-grams, or -1. Takes our numbers for their first n-1 tokens, and their keys."""
        found = np.full(len(keys), -1)
        begun = np.flatnonzero((prefixes >= 0) & (len(self.keys) > 0))
        found[begun] = _find(self.keys, (prefixes[begun] << _TOKEN_BITS) | (keys[begun] & _TOKEN_MASK))
        return found


class Cider:
    """Scores token ids against fixed references, with document frequencies from those references."""

    def __init__(self, references: Sequence[Sequence[Sequence[int]]]) -> None:
        """Takes, for each image, its references as token ids from 0 to 2**31 - 1."""
        captions = list(chain.from_iterable(references))
        tokens = np.fromiter(chain.from_iterable(captions), np.int64)
        self._index(tokens, _offsets(list(map(len, captions))), _offsets(list(map(len, references))))

    @classmethod
    def from_arrays(
        cls, tokens: np.ndarray, caption_offsets: np.ndarray, image_offsets: np.ndarray, *, end: int | None = None
    ) -> Self:
        """Caption c is `tokens[caption_offsets[c]:caption_offsets[c + 1]]`, followed by `end` if that is given.

        Image i has captions `image_offsets[i]` up to `image_offsets[i + 1]`. Both offsets start at 0.
        """
        tokens = np.asarray(tokens, np.int64)
        caption_offsets = np.asarray(caption_offsets, np.int64)
        if end is not None:
            tokens = np.insert(tokens, caption_offsets[1:], end)
            caption_offsets = caption_offsets + np.arange(len(caption_offsets))
        cider = cls.__new__(cls)
        cider._index(tokens, caption_offsets, np.asarray(image_offsets, np.int64))
        return cider

    def against(self, references: Sequence[Sequence[Sequence[int]]]) -> Self:
        """A scorer with these references, which keeps this one's document frequencies."""
        other = type(self)(references)
        other._unseen_idf = self._unseen_idf
        known = np.zeros(1, np.int64)
        for number, (own, theirs) in enumerate(zip(self._orders, other._orders, strict=True)):
            known = own.numbers(known[theirs.keys >> _TOKEN_BITS], theirs.keys)
            idf = np.full(len(known), self._unseen_idf)
            idf[known >= 0] = own.idf[known[known >= 0]]
            weights = theirs.counts * idf[theirs.pairs % max(len(idf), 1)]
            other._orders[number] = replace(
                theirs, idf=idf, norms=_norms(theirs.captions, weights, len(other._lengths))
            )
        return other

    def _index(self, tokens: np.ndarray, caption_offsets: np.ndarray, image_offsets: np.ndarray) -> None:
        self._lengths = np.diff(caption_offsets)
        self._image_offsets = image_offsets
        self._tokens_per_image = np.diff(caption_offsets[image_offsets])
        images = len(image_offsets) - 1
        self._unseen_idf = np.log(max(images, 1))
        image_of = _owners(np.diff(image_offsets))
        self._orders: list[_Order] = []
        windows = _Windows(tokens, self._lengths)
        for _ in range(ORDERS):
            self._orders.append(self._next_order(windows, image_of))

    def _next_order(self, windows: "_Windows", image_of: np.ndarray) -> _Order:
        keys, _ = windows.widen()
        grams, captions, counts = windows.count(len(keys))
        captions = captions.astype(np.int32)
        counts = counts.astype(np.min_scalar_type(counts.max(initial=0)))
        pairs = image_of[captions] * len(keys) + grams
        by_image = np.argsort(pairs, kind="stable")
        pairs = pairs[by_image]
        idf = self._unseen_idf - np.log(np.bincount(grams[by_image[_run_starts(pairs)]]))
        norms = _norms(captions, counts * idf[grams], len(self._lengths))
        offsets = np.searchsorted(captions, self._image_offsets)
        return _Order(keys, idf, offsets, pairs, captions[by_image], counts[by_image], norms)

    def score(self, candidates: np.ndarray, lengths: np.ndarray, images: np.ndarray) -> np.ndarray:
        """Scores the first `lengths[row]` ids of each of [rows, steps] candidates against image `images[row]`.

        Returns [rows] on pycocoevalcap's scale, 0 to 10.
        """
        candidates = np.asarray(candidates)
        lengths = np.asarray(lengths, np.int64)
        tokens = candidates[np.arange(candidates.shape[1]) < lengths[:, None]]
        return self.score_flat(tokens, lengths, np.asarray(images))

    def score_flat(self, tokens: np.ndarray, lengths: np.ndarray, images: np.ndarray) -> np.ndarray:
        """As `score`, with the candidates' ids end to end instead of padded."""
        tokens = tokens.astype(np.int64)
        images = images.astype(np.int64)
        offsets = _offsets(lengths)
        edges = [*_run_starts(np.cumsum(self._tokens_per_image[images]) // _BLOCK), len(images)]
        scores = np.zeros(len(images))
        for start, stop in pairwise(edges):
            block = tokens[offsets[start] : offsets[stop]]
            scores[start:stop] = self._score_block(block, lengths[start:stop], images[start:stop])
        return scores

    def _score_block(self, tokens: np.ndarray, lengths: np.ndarray, images: np.ndarray) -> np.ndarray:
        rows = len(images)
        references = self._image_offsets[images + 1] - self._image_offsets[images]
        most_references = int(references.max())
        total = np.zeros(rows)
        windows = _Windows(tokens, lengths)
        known = np.zeros(1, np.int64)  # for each of the candidates' n-grams, the references' number for it, or -1
        for order in self._orders:
            keys, prefixes = windows.widen()
            if not len(keys) or not len(order.keys):
                break
            known = order.numbers(known[prefixes], keys)
            grams, row, counts = windows.count(len(keys))
            grams = known[grams]
            idf = np.where(grams < 0, self._unseen_idf, order.idf[grams])
            norms = _norms(row, counts * idf, rows)

            # For each n-gram of a candidate, an entry for every reference of its image that has it too.
            seen = np.flatnonzero(grams >= 0)
            starts = order.offsets[images]
            owner = row[seen]
            span = int((order.offsets[images + 1] - starts).max())
            wanted = images[owner] * len(order.keys) + grams[seen]
            first = _search(order.pairs, wanted, starts[owner], span)
            shared = np.flatnonzero(order.pairs.take(first, mode="clip") == wanted)
            first = first[shared]
            matches, entries = _ranges(first, _search(order.pairs, wanted[shared] + 1, first, most_references))
            ours = seen[shared][matches]

            row = row[ours]
            caption = order.captions[entries]
            theirs = order.counts[entries]
            overlap = np.minimum(counts[ours], theirs) * theirs * idf[ours] ** 2
            # pycocoevalcap measures length in bigrams. That differs only for an empty caption, which shares nothing.
            penalty = np.exp(-((lengths[row] - self._lengths[caption]) ** 2) / (2 * SIGMA**2))
            scale = norms[row] * order.norms[caption]
            total += np.bincount(row, overlap * penalty / np.where(scale > 0, scale, 1), rows)
        return 10 * total / ORDERS / np.maximum(references, 1)


class _Windows:
    """A window at each position of each caption, widened one token at a time."""

    def __init__(self, tokens: np.ndarray, lengths: np.ndarray) -> None:
        self._tokens = tokens
        self._ends = np.cumsum(lengths)
        self._captions = _owners(lengths)
        self._next = np.arange(len(tokens))
        self._grams = np.zeros(len(tokens), np.int64)

    def widen(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the sorted keys of the distinct n-grams, and for each the number of its first n-1 tokens."""
        fits = self._next < self._ends[self._captions]
        self._captions = self._captions[fits]
        last = self._next[fits]
        keys, self._grams = np.unique(self._grams[fits] << _TOKEN_BITS | self._tokens[last], return_inverse=True)
        self._next = last + 1
        return keys, keys >> _TOKEN_BITS

    def count(self, distinct: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns (n-gram, caption, occurrences), sorted by caption and then by n-gram."""
        pairs = np.sort(self._captions * distinct + self._grams)
        starts = _run_starts(pairs)
        captions, grams = np.divmod(pairs[starts], max(distinct, 1))
        return grams, captions, np.diff(starts, append=len(pairs))


def _offsets(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def _owners(lengths: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lays the ranges end to end; returns each element's range and its value."""
    owners = _owners(stops - starts)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(stops - starts))[owners]


def _run_starts(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(values, prepend=-1))


def _norms(captions: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    return np.sqrt(np.bincount(captions, weights**2, count))


def _search(table: np.ndarray, wanted: np.ndarray, starts: np.ndarray | int, span: int) -> np.ndarray:
    """As `np.searchsorted`, for places known to lie at most `span` after `starts`.

    All searches halve their range together, so that their cache misses overlap instead of coming one after another.
    """
    places = np.zeros(len(wanted), np.int64) + starts
    while span:
        step = (span + 1) // 2
        places += (table.take(places + (step - 1), mode="clip") < wanted) * step
        span -= step
    return np.minimum(places, len(table))


def _find(table: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each wanted value in a sorted table that is not empty, or -1."""
    places = _search(table, wanted, 0, len(table))
    return np.where(table.take(places, mode="clip") == wanted, places, -1)
