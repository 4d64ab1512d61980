"""BLEU (Papineni et al., 2002), from pycocoevalcap's counts."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test

from ..corpus import Candidates
from .base import Measurement, Metric, Score

_TINY, _SMALL = 1e-15, 1e-9  # pycocoevalcap's guards against 0


class Bleu(Metric):
    def measure(self, candidates: Candidates) -> Measurement:
        cooked = lru_cache(1)(lambda image: cook_refs(self.references.tokenized[image]))
        pairs = zip(candidates.tokenized, candidates.images, strict=True)
        counts = np.array([bleu_counts(candidate, cooked(image)) for candidate, image in pairs], float)
        scores = {f"Bleu_{order}": Score.pooled(counts, partial(bleu, order=order)) for order in (1, 2, 3, 4)}
        return Measurement("pycocoevalcap-1.2", scores)


def bleu_counts(candidate: str, cooked_references: Any) -> list[int]:
    """The matches and the n-grams of each order, the length, and the closest reference's length."""
    cooked = cook_test(candidate, cooked_references, eff="closest")
    return [*cooked["correct"], *cooked["guess"], cooked["testlen"], cooked["reflen"]]


def bleu(counts: np.ndarray, order: int = 4) -> np.ndarray:
    """Takes [rows, 10] `bleu_counts`."""
    precisions = (counts[:, :order] + _TINY) / (counts[:, 4 : 4 + order] + _SMALL)
    shortfall = (counts[:, 9] + _SMALL) / (counts[:, 8] + _TINY)
    return precisions.prod(axis=1) ** (1 / order) * np.exp(np.minimum(0, 1 - shortfall))
