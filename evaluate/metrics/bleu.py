"""BLEU (Papineni et al., 2002), from pycocoevalcap's counts."""

from functools import partial

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test

from ..corpus import PairedCaptions
from .base import Measurement, Score

_TINY, _SMALL = 1e-15, 1e-9  # pycocoevalcap's guards against 0


def measure(corpus: PairedCaptions) -> Measurement:
    counts = []
    for candidate, references in zip(corpus.candidates, corpus.references, strict=True):
        cooked = cook_test(candidate, cook_refs(references), eff="closest")
        counts.append([*cooked["correct"], *cooked["guess"], cooked["testlen"], cooked["reflen"]])
    scores = {f"Bleu_{n}": Score.pooled(np.array(counts, float), partial(bleu, order=n)) for n in (1, 2, 3, 4)}
    return Measurement("pycocoevalcap-1.2", scores)


def bleu(counts: np.ndarray, order: int) -> np.ndarray:
    """Takes [rows, 10]: the matches and the n-grams of each order, the length, and the closest reference's length."""
    precisions = (counts[:, :order] + _TINY) / (counts[:, 4 : 4 + order] + _SMALL)
    shortfall = (counts[:, 9] + _SMALL) / (counts[:, 8] + _TINY)
    return precisions.prod(axis=1) ** (1 / order) * np.exp(np.minimum(0, 1 - shortfall))
