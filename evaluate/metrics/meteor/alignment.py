"""Choosing among the matches, so that each word is in at most one.

The paper asks for the most words covered, then the fewest chunks, then the least distance between matched words. The
jar finds that by a beam search along the reference, and its scores depend on how it counts. So we count as it does:
- A match that is not exact covers half its words on each side, rounded down: none, if it is of single words.
- A chunk is counted when it ends.
- A match's distance is charged to the choices that are tried after it at the same word, and not to itself.
"""

import math
from operator import itemgetter

from .matching import EXACT, Match

BEAM = 40
# A cost is one integer: words covered outweigh any number of chunks, and a chunk outweighs any distance.
_CHUNK = 1 << 40
_WORD = 1 << 60
_NO_CHUNK = -1

# A partial alignment: its cost, a bit for each used word of the candidate, the first free word of the reference, where
# its open chunk ends in the candidate, and its matches. It is a plain tuple because millions are made.
_Partial = tuple[int, int, int, int, tuple[Match, ...]]
_cost = itemgetter(0)


def align(matches: list[list[Match]]) -> tuple[Match, ...]:
    """Takes the matches that start at each word of the reference."""
    certain = _uncontested([match for choices in matches for match in choices])
    beam: list[_Partial] = [(0, 0, 0, _NO_CHUNK, ())]
    for start, choices in enumerate(matches):
        beam = _extend(beam, start, choices, may_skip=start not in certain)
    return _extend(beam, len(matches), [], may_skip=True)[0][-1]


def count_chunks(alignment: tuple[Match, ...]) -> int:
    """A chunk is a run of matches that follow one another in both captions."""
    ends = {(match.start + match.length, match.candidate_start + match.candidate_length) for match in alignment}
    return sum((match.start, match.candidate_start) not in ends for match in alignment)


def _bits(start: int, length: int) -> int:
    return ((1 << length) - 1) << start


def _uncontested(matches: list[Match]) -> set[int]:
    """The starts of the matches that share no word with another. They are always taken."""
    spans = [
        (_bits(match.start, match.length), _bits(match.candidate_start, match.candidate_length)) for match in matches
    ]
    seen = contested = candidate_seen = candidate_contested = 0
    for words, candidate_words in spans:
        contested |= seen & words
        seen |= words
        candidate_contested |= candidate_seen & candidate_words
        candidate_seen |= candidate_words
    return {
        match.start
        for match, (words, candidate_words) in zip(matches, spans, strict=True)
        if not words & contested and not candidate_words & candidate_contested
    }


def _extend(beam: list[_Partial], start: int, choices: list[Match], *, may_skip: bool) -> list[_Partial]:
    """The best alignments, in order, once the reference's word `start` is matched or skipped."""
    steps = []
    most_gain = 0
    for match in choices:
        _, length, place, candidate_length, matcher = match
        gain = _WORD * (length + candidate_length if matcher == EXACT else length // 2 + candidate_length // 2)
        most_gain = max(most_gain, gain)
        steps.append((_bits(place, candidate_length), gain, place, abs(start - place), match))

    extended: list[_Partial] = []
    cutoff = math.inf  # a whole beam of alignments is known that cost no more
    for partial in beam:
        cost, used, first_free, chunk_end, taken = partial
        if cost - most_gain >= cutoff:
            break
        if start < first_free:  # inside a phrase that is already matched
            extended.append(partial)
            continue
        closing = 0 if chunk_end == _NO_CHUNK else _CHUNK
        for words, gain, place, distance, match in steps:
            if not used & words:
                new_cost = cost - gain if place == chunk_end else cost - gain + closing
                if new_cost < cutoff:
                    end = place + match.candidate_length
                    extended.append((new_cost, used | words, start + match.length, end, (*taken, match)))
                cost += distance
        if may_skip:
            extended.append((cost + closing, used, start + 1, _NO_CHUNK, taken))
        if len(extended) > 1.5 * BEAM:
            extended = sorted(extended, key=_cost)[:BEAM]
            cutoff = extended[-1][0]
    return sorted(extended, key=_cost)[:BEAM]
