"""METEOR 1.5 (Denkowski and Lavie, 2014), from the counts of pycocoevalcap's jar."""

import re

import numpy as np

from ..corpus import PairedCaptions
from . import java
from .base import Measurement, Score

ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
WEIGHTS = np.array([1, 0.6, 0.8, 0.6])  # of exact, stem, synonym and paraphrase matches


def measure(corpus: PairedCaptions) -> Measurement:
    images = zip(corpus.candidates, corpus.references, strict=True)
    lines = [" ||| ".join(map(_field, ["SCORE", *references, candidate])) for candidate, references in images]
    arguments = ["-Xmx2G", "-jar", str(java.shipped("meteor/meteor-1.5.jar")), "-", "-", "-stdio", "-l", "en", "-norm"]
    with java.scratch() as folder:
        answers = java.run(arguments, folder, r"^([0-9.E]+(?: [0-9.E]+){22})\s*$", lines, len(lines) / 10)
    counts = np.array([answer.split() for answer in answers], float)
    whole = (counts[:, 20] == 1) & (counts[:, :2] == counts[:, 21:]).all(axis=1)
    counts[whole, 20] = 0  # captions that match in one piece are not fragmented
    return Measurement("1.5", {"METEOR": Score.pooled(counts, meteor)})


def meteor(counts: np.ndarray) -> np.ndarray:
    """Takes the jar's [rows, 23] counts. Each pair of columns is for the candidate and the reference."""
    words, function_words, chunks, matched = counts[:, :2], counts[:, 2:4], counts[:, 20], counts[:, 21:]
    matches = np.einsum("m,k,rmks->rs", WEIGHTS, [DELTA, 1 - DELTA], counts[:, 4:20].reshape(-1, 4, 2, 2))
    with np.errstate(invalid="ignore"):
        precision, recall = (matches / (DELTA * (words - function_words) + (1 - DELTA) * function_words)).T
        harmonic_mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        return np.nan_to_num(harmonic_mean * (1 - GAMMA * (chunks / matched.mean(axis=1)) ** BETA))


def _field(caption: str) -> str:
    """A caption that cannot be taken for two fields or two lines of the jar's protocol."""
    return re.sub(r"[^\S\xa0]+|\|{3,}", " ", caption)
