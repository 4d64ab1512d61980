"""Every way in which words of a candidate could match words of a reference."""

from collections.abc import Iterator
from typing import NamedTuple

from .lexicon import Lexicon
from .normalizer import normalize

EXACT, STEM, SYNONYM, PARAPHRASE = range(4)
_LONGEST_PHRASE = 7  # in the table of paraphrases


class Match(NamedTuple):
    start: int  # in the reference
    length: int
    candidate_start: int
    candidate_length: int
    matcher: int


class Sentence:
    """A caption's words, with what the matchers look up."""

    def __init__(self, caption: str, lexicon: Lexicon) -> None:
        self.words = words = normalize(caption)
        self.is_function_word = [word in lexicon.function_words for word in words]
        self.stems = list(map(lexicon.stem, words))
        self.synsets = list(map(lexicon.synsets, words))
        self.places: dict[str, list[int]] = {}  # where each phrase starts
        self.paraphrases: list[tuple[int, int, frozenset[str]]] = []  # of the phrase with this start and length
        for start in range(len(words)):
            in_table = True
            for end in range(start + 1, min(start + _LONGEST_PHRASE, len(words)) + 1):
                phrase = " ".join(words[start:end])
                self.places.setdefault(phrase, []).append(start)
                if in_table:
                    others = lexicon.paraphrases(phrase)
                    in_table = others is not None
                    if others:
                        self.paraphrases.append((start, end - start, others))
        self.phrases = frozenset(self.places)
        self.all_synsets = frozenset().union(*self.synsets)


def find_matches(candidate: Sentence, reference: Sentence) -> list[list[Match]]:
    """The matches that start at each word of the reference. Their order decides between equally good alignments."""
    matches = [
        [Match(start, 1, place, 1, EXACT) for place in candidate.places.get(word, ())]
        for start, word in enumerate(reference.words)
    ]
    if candidate.words == reference.words:
        return matches
    stems = set(candidate.stems)
    for start, word in enumerate(reference.words):
        stem = reference.stems[start]
        synsets = reference.synsets[start]
        if stem in stems:
            for place, other in enumerate(candidate.stems):
                if other == stem and candidate.words[place] != word:
                    matches[start].append(Match(start, 1, place, 1, STEM))
        if not synsets.isdisjoint(candidate.all_synsets):
            for place, others in enumerate(candidate.synsets):
                if candidate.words[place] != word and not synsets.isdisjoint(others):
                    matches[start].append(Match(start, 1, place, 1, SYNONYM))
    for start, length, place, other_length in _paraphrased(reference, candidate):
        matches[start].append(Match(start, length, place, other_length, PARAPHRASE))
    for place, other_length, start, length in _paraphrased(candidate, reference):
        matches[start].append(Match(start, length, place, other_length, PARAPHRASE))
    return matches


def _paraphrased(sentence: Sentence, other: Sentence) -> Iterator[tuple[int, int, int, int]]:
    """The start and length of a phrase in `sentence`, and of a paraphrase of it in `other`."""
    for start, length, paraphrases in sentence.paraphrases:
        if shared := paraphrases & other.phrases:
            for phrase in sorted(shared):
                for place in other.places[phrase]:
                    yield start, length, place, phrase.count(" ") + 1
