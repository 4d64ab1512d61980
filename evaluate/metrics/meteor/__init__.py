"""METEOR 1.5 for English (Denkowski and Lavie, 2014), equal to the jar that pycocoevalcap runs."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from ....core.errors import CapError
from ...corpus import Candidates, ReferenceSet
from ..base import Measurement, Metric, Score, Unavailable
from .alignment import align, count_chunks
from .lexicon import english
from .matching import Sentence, find_matches

ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
WEIGHTS = (1.0, 0.6, 0.8, 0.6)  # of exact, stem, synonym and paraphrase matches


class Meteor(Metric):
    english_only = True

    def __init__(self, references: ReferenceSet) -> None:
        super().__init__(references)
        try:
            self._sentence = lru_cache(64)(partial(Sentence, lexicon=english()))
        except CapError as error:
            raise Unavailable(f"{error} METEOR keeps an index there; CAP_CACHE names another folder.") from error

    def measure(self, candidates: Candidates) -> Measurement:
        best = []
        for candidate, image in zip(candidates.tokenized, candidates.images, strict=True):
            references = map(self._sentence, self.references.tokenized[image])
            counts = np.array([statistics(self._sentence(candidate), reference) for reference in references])
            best.append(counts[meteor(counts).argmax()])
        return Measurement("1.5", {"METEOR": Score.pooled(np.array(best), meteor)})


def statistics(candidate: Sentence, reference: Sentence) -> list[float]:
    """The weighted matches and length of the candidate, those of the reference, the chunks, and the matched words."""
    alignment = align(find_matches(candidate, reference))
    ours = _coverage(candidate, [(match.candidate_start, match.candidate_length, match.matcher) for match in alignment])
    theirs = _coverage(reference, [(match.start, match.length, match.matcher) for match in alignment])
    matched = sum(match.length + match.candidate_length for match in alignment)
    chunks = count_chunks(alignment)
    if chunks == 1 and matched == len(candidate.words) + len(reference.words):
        chunks = 0  # captions that match in one piece are not fragmented
    return [*ours, *theirs, chunks, matched / 2]


def _coverage(sentence: Sentence, spans: Sequence[tuple[int, int, int]]) -> tuple[float, float]:
    """The weight of the matched words, and of all. A span is a start, a length and a matcher."""
    content = [0] * len(WEIGHTS)
    function = [0] * len(WEIGHTS)
    for start, length, matcher in spans:
        function_words = sum(sentence.is_function_word[start : start + length])
        function[matcher] += function_words
        content[matcher] += length - function_words
    matched = sum(count * weight * DELTA for count, weight in zip(content, WEIGHTS, strict=True))
    matched = sum((count * weight * (1 - DELTA) for count, weight in zip(function, WEIGHTS, strict=True)), matched)
    function_words = sum(sentence.is_function_word)
    return matched, DELTA * (len(sentence.words) - function_words) + (1 - DELTA) * function_words


def meteor(counts: np.ndarray) -> np.ndarray:
    """Takes [rows, 6] `statistics`."""
    candidate_matches, candidate_length, reference_matches, reference_length, chunks, matched = counts.T
    with np.errstate(invalid="ignore", divide="ignore"):
        precision = candidate_matches / candidate_length
        recall = reference_matches / reference_length
        harmonic_mean = 1 / ((1 - ALPHA) / precision + ALPHA / recall)
        penalty = GAMMA * (chunks / matched) ** BETA
    return np.where(matched > 0, harmonic_mean * (1 - penalty), 0)
