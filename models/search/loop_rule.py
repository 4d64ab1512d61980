"""The rule against loops such as "a boy in a boy in a". It counts in words, whatever the tokens are.

An ONNX export holds a copy of this file, so it imports only NumPy. cap runs the same code on PyTorch's tensors, where
it reads no value back from the device.
"""

import base64
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

Array = Any  # of NumPy or of PyTorch

NOTHING = -1  # in the place of a token or a word
_PRIME = 2**31 - 1
_BASE = 48_271
_SLOTS_PER_REPEAT = 32
_FEWEST_SLOTS = 512


def pack_repeats(hashes: Iterable[int]) -> str:
    """A table of bits, in base64, with one bit set for each repeat.

    It is so small that as many as 1 in 32 of all other phrases find a set bit too. So it cannot be read back as text.
    """
    distinct = np.array(sorted(set(hashes)), np.int64)
    if not len(distinct):
        return ""
    table = np.zeros(max(_FEWEST_SLOTS, _SLOTS_PER_REPEAT * len(distinct)), bool)
    table[distinct % len(table)] = True
    return base64.b64encode(np.packbits(table).tobytes()).decode()


class Words(NamedTuple):
    """Each is [rows, words], newest first."""

    hashes: Array
    patterns: Array  # hashes too, but the same for all numbers: "10 x 10 x 10" also allows "25 x 25 x 25"
    tokens: Array  # the word's token, if one token both opens and spells it


class Loops(NamedTuple):
    """Each is [rows, distances]: column d compares the newest words with those that came d + 1 words earlier."""

    closing_tokens: Array  # the token that would close a loop
    closed: Array  # whether the newest word, if it ends here, has closed one
    closing_hashes: Array  # of what those two loops repeat
    closed_hashes: Array


class LoopRule:
    """Lets no n-gram of `size` words come twice, and no shorter one twice in a row, unless `allowed` lists it."""

    def __init__(
        self,
        *,
        size: int,
        end: int,
        longest: int,
        codes: Sequence[int],
        digits: Sequence[bool],
        opens: Sequence[bool] | None,
        unfinished: Sequence[bool] | None,
        allowed: str = "",
        xp: Any = np,
        **placement: Any,
    ) -> None:
        """`longest` is the most tokens in a caption, and `allowed` is what `pack_repeats` gave.

        The lists have an entry for each token: a hash of its text (0 for a bare space), whether it is all digits,
        whether it opens a word, and whether the word may go on after it. Where each token is one word, the last two
        are None. For tensors, give `xp=torch` and a `device`.
        """

        def array(values: Any, dtype: type) -> Array:
            return xp.asarray(np.array(values, dtype), **placement)

        self.size = size
        self.end = end
        self.xp = xp
        self.in_pieces = opens is not None
        self.codes = array(codes, np.int64)
        self.pattern_codes = array(np.where(digits, 0, codes), np.int64)
        self.opens = array(opens or [], bool)
        self.unfinished = array(unfinished or [], bool)
        self.places = array(range(longest + 2), np.int64)
        self.factors = array([pow(_BASE, place + 1, _PRIME) for place in range(longest + 2)], np.int64)
        self.allowed = array(np.unpackbits(np.frombuffer(base64.b64decode(allowed), np.uint8)), bool)

    def forbid(self, log_probs: np.ndarray, history: np.ndarray) -> None:
        """Takes NumPy's [rows, vocabulary] and [rows, tokens so far], and sets what is ruled out to minus infinity."""
        tokens, must_go_on = self.ruled_out(history)
        rows, columns = np.nonzero(tokens != NOTHING)
        log_probs[rows, tokens[rows, columns]] = -np.inf
        if self.in_pieces:
            log_probs[must_go_on[:, None] & self.opens] = -np.inf

    def ruled_out(self, history: Array) -> tuple[Array, Array]:
        """[rows, distances] of tokens that may not follow, and [rows]: whether no token that opens a word may."""
        loops = self.find(history)
        if not len(self.allowed):
            return loops.closing_tokens, loops.closed.any(1)
        may_close = self.allowed[loops.closing_hashes % len(self.allowed)]
        may_stand = self.allowed[loops.closed_hashes % len(self.allowed)]
        return self.xp.where(may_close, NOTHING, loops.closing_tokens), (loops.closed & ~may_stand).any(1)

    def find(self, history: Array) -> Loops:
        """The loops that [rows, tokens so far] have closed or are about to close, allowed or not."""
        xp = self.xp
        words = self._words(history)
        distances = self.places[1 : history.shape[1] + 1]
        needed = distances.clip(max=self.size)
        repeated = self._repeated(words.hashes)

        closing_tokens = xp.where(repeated + 1 >= needed, words.tokens, NOTHING)
        closed = repeated >= needed
        if self.in_pieces:
            # A word of several tokens is known only at its end: "on on" may yet become "on onions".
            closed = closed & self.unfinished[history[:, -1:]]
            third_time = xp.where(words.tokens[:, 0] == NOTHING, self.end, words.tokens[:, 0])
            closing_tokens[:, 0] = xp.where(repeated[:, 0] > 0, third_time, NOTHING)

        # A repeat is known by its words and, if it follows itself directly, by its period.
        terms = words.patterns * self.factors[: history.shape[1]] % _PRIME
        phrases = self._take(terms.cumsum(1) - terms, repeated) % _PRIME
        closed_hashes = (phrases * _BASE + xp.minimum(distances, repeated + 1)) % _PRIME
        longer = (phrases + words.patterns) * _BASE % _PRIME
        closing_hashes = (longer * _BASE + xp.minimum(distances, repeated + 2)) % _PRIME
        return Loops(closing_tokens, closed, closing_hashes, closed_hashes)

    def _repeated(self, hashes: Array) -> Array:
        """[rows, distances]: how many of the newest words came that far before too, up to twice `size`."""
        count = hashes.shape[1]
        ages = self.places[: min(2 * self.size, count)]
        earlier_ages = self.places[1 : count + 1, None] + ages
        earlier = hashes[:, earlier_ages.clip(max=count - 1)]
        same = (earlier == hashes[:, None, : len(ages)]) & (earlier != NOTHING) & (earlier_ages < count)
        return same.cumprod(2).sum(2)

    def _words(self, history: Array) -> Words:
        """Joins tokens into words. A punctuation mark is a word too, and a bare space belongs to the word after it."""
        xp = self.xp
        if not self.in_pieces:
            tokens = xp.flip(history, (1,))
            return Words(tokens, self.pattern_codes[tokens], tokens)

        places = self.places[: history.shape[1]]
        previous = (places - 1).clip(min=0)
        spelt = self.codes[history] != 0
        ends_word = spelt & ~self.unfinished[history]
        begins = self.opens[history] | ends_word[:, previous] | (places == 0)
        numbers = begins.cumsum(1)
        exists = places < numbers[:, -1:]
        starts = xp.where(begins, -places, 1).argsort(1)  # each word's first token, newest word first

        def sum_by_word(values: Array) -> Array:
            to_the_end = values.sum(1)[:, None] - values.cumsum(1) + values
            sums = self._take(to_the_end, starts)
            return sums - sums[:, previous] * (places > 0)

        spelt_before = spelt.cumsum(1) - spelt * 1
        own_start = self._take(starts, numbers[:, -1:] - numbers)
        factors = self.factors[spelt_before - self._take(spelt_before, own_start)]
        hashes = sum_by_word(self.codes[history] * factors % _PRIME) % _PRIME
        patterns = sum_by_word(self.pattern_codes[history] * factors % _PRIME) % _PRIME
        first_tokens = self._take(history, starts)
        whole = exists & (sum_by_word(xp.ones_like(history)) == 1) & self.opens[first_tokens] & (hashes != 0)
        return Words(xp.where(exists, hashes, NOTHING), patterns, xp.where(whole, first_tokens, NOTHING))

    def _take(self, values: Array, columns: Array) -> Array:
        take_along = np.take_along_axis if self.xp is np else self.xp.take_along_dim
        return take_along(values, columns, 1)
