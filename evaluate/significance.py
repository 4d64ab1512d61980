"""Confidence intervals and paired tests, by resampling images, and seeds where a method has several.

`images` are always the places of the images to resample, in the order of `ReferenceSet.resampling_order`.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .metrics.base import Score

SIGNIFICANT = 0.05
RESAMPLES = 1000
_DRAWN_AT_ONCE = 50  # resamples; this bounds memory


@dataclass(frozen=True)
class ScoreEstimate:
    scores: dict[str, float]  # means, where there are several seeds
    intervals: dict[str, tuple[float, float]]  # 95%
    p_values: dict[str, float]  # two-sided, paired with the first method; absent where the two cannot differ
    deviations: dict[str, float] = field(default_factory=dict)  # between seeds

    def to_json(self) -> dict[str, Any]:
        return {"scores": self.scores, "intervals": self.intervals, "p_values": self.p_values}


def intervals(scores: Mapping[str, Score], images: Sequence[int]) -> dict[str, tuple[float, float]]:
    return {name: _interval(values) for name, values in _resample(scores, images).items()}


def bootstrap(methods: Sequence[Sequence[Mapping[str, Score]]], images: Sequence[int]) -> list[ScoreEstimate]:
    """Takes each method's scores for each of its seeds. All are of the same images, and see the same resamples."""
    random = np.random.default_rng(1)
    resampled = [_mean_over_seeds([_resample(scores, images) for scores in seeds], random) for seeds in methods]
    estimates: list[ScoreEstimate] = []
    for seeds, draws in zip(methods, resampled, strict=True):
        by_seed = {name: [scores[name].value for scores in seeds] for name in _shared_names(seeds)}
        means = {name: statistics.mean(values) for name, values in by_seed.items()}
        deviations = {name: statistics.stdev(values) for name, values in by_seed.items() if len(values) > 1}
        p_values = {}
        for name in draws:
            if estimates and name in resampled[0] and not _same_on_every_image(name, seeds, methods[0]):
                observed = means[name] - estimates[0].scores[name]
                p_values[name] = _p_value(observed, draws[name] - resampled[0][name])
        ranges = {name: _interval(values) for name, values in draws.items()}
        estimates.append(ScoreEstimate(means, ranges, p_values, deviations))
    return estimates


def _resample(scores: Mapping[str, Score], images: Sequence[int]) -> dict[str, np.ndarray]:
    """Each score's value on sets of images that are drawn with replacement. Every call draws the same sets."""
    if len(images) < 2:
        return {}
    random = np.random.default_rng(0)
    pools = {name: score.pool.select(images) for name, score in scores.items() if score.pool}
    values = {name: np.empty(RESAMPLES) for name in pools}
    for start in range(0, RESAMPLES, _DRAWN_AT_ONCE):
        drawn = random.integers(len(images), size=(_DRAWN_AT_ONCE, len(images)))
        times = np.array([np.bincount(row, minlength=len(images)) for row in drawn], float)
        for name, pool in pools.items():
            values[name][start : start + _DRAWN_AT_ONCE] = pool.formula(times @ pool.counts)
    return values


def _mean_over_seeds(seeds: Sequence[Mapping[str, np.ndarray]], random: np.random.Generator) -> dict[str, np.ndarray]:
    """Each resample's mean over seeds that are drawn with replacement too (Sellam et al., 2022)."""
    drawn = random.integers(len(seeds), size=(len(seeds), RESAMPLES))
    stacked = {name: np.stack([seed[name] for seed in seeds]) for name in _shared_names(seeds)}
    return {name: np.take_along_axis(values, drawn, axis=0).mean(axis=0) for name, values in stacked.items()}


def _shared_names(seeds: Sequence[Mapping[str, object]]) -> list[str]:
    return [name for name in seeds[0] if all(name in seed for seed in seeds)]


def _same_on_every_image(name: str, *methods: Sequence[Mapping[str, Score]]) -> bool:
    ours, theirs = (np.mean([np.asarray(seed[name].per_image) for seed in seeds], axis=0) for seeds in methods)
    return bool(np.abs(ours - theirs).max() < 1e-12)


def _interval(resampled: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return low, high


def _p_value(observed: float, resampled: np.ndarray) -> float:
    """Centred on the observed difference, the resampled differences show what chance alone would give."""
    extreme = np.abs(resampled - observed) >= abs(observed)
    return float((1 + extreme.sum()) / (1 + len(resampled)))
