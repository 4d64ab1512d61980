"""Confidence intervals and paired tests, by resampling images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.errors import require, some
from .corpus import pair
from .metrics.base import Score, measure_all
from .predictions import ImageId


@dataclass(frozen=True)
class Estimate:
    scores: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # 95%
    p_values: dict[str, float]  # two-sided, paired with the first system; empty for that one
    cider: dict[ImageId, float]  # of each image, under the references' keys
    signature: str = ""


def bootstrap(
    systems: Sequence[Mapping[Any, str]],
    references: Mapping[Any, Sequence[str]],
    *,
    metrics: Sequence[str] = ("bleu", "rouge", "cider"),
    samples: int = 1000,
    seed: int = 0,
    tokenizer: str = "ptb",
) -> list[Estimate]:
    """Scores systems that captioned the same images. All see the same resamples; CIDEr's frequencies stay fixed."""
    corpora = [pair(system, references, tokenizer) for system in systems]
    ids = corpora[0].ids
    for number, corpus in enumerate(corpora[1:], 2):
        unshared = sorted(set(corpus.ids) ^ set(ids), key=str)
        require(
            not unshared,
            f"Only one of systems 1 and {number} has a caption for {some(unshared)}. A paired test needs the same "
            "images: caption the same split with both.",
        )
    measured = [measure_all(corpus, metrics)[0] for corpus in corpora]
    resampled = [resample(each.scores, len(ids), samples, seed) for each in measured]
    estimates = []
    for each, draws in zip(measured, resampled, strict=True):
        scores = {name: score.value for name, score in each.scores.items()}
        p_values = {}
        for name in draws if estimates else ():
            observed = scores[name] - estimates[0].scores[name]
            p_values[name] = p_value(observed, draws[name] - resampled[0][name]) if len(ids) > 1 else 1.0
        cider = dict(zip(ids, np.asarray(each.scores["CIDEr"].per_image).tolist(), strict=True))
        intervals = {name: interval(values) for name, values in draws.items()}
        estimates.append(Estimate(scores, intervals, p_values, cider, each.signature))
    return estimates


def resample(scores: Mapping[str, Score], images: int, samples: int = 1000, seed: int = 0) -> dict[str, np.ndarray]:
    """Each score's value on `samples` sets of images that are drawn with replacement. The seed decides the sets."""
    random = np.random.default_rng(seed)
    formulas = {name: score.resample for name, score in scores.items() if score.resample}
    values = {name: np.empty(samples) for name in formulas}
    for block in np.array_split(np.arange(samples), 10):  # in parts, to bound memory
        draws = np.array([np.bincount(random.integers(images, size=images), minlength=images) for _ in block], float)
        for name, formula in formulas.items():
            values[name][block] = formula(draws)
    return values


def interval(resampled: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return low, high


def p_value(observed: float, resampled: np.ndarray) -> float:
    """Centred on the observed difference, the resampled differences show what chance alone would give."""
    extreme = np.abs(resampled - observed) >= abs(observed)
    return float((1 + extreme.sum()) / (1 + len(resampled)))
