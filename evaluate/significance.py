"""Confidence intervals and paired tests, by resampling images, and seeds where a method has several."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from .corpus import ImageId
from .metrics.base import Score

RESAMPLES = 1000
_DRAWN_AT_ONCE = 50  # resamples; this bounds memory


@dataclass(frozen=True)
class ScoreEstimate:
    scores: dict[str, float]  # means, where there are several seeds
    intervals: dict[str, tuple[float, float]]  # 95%
    p_values: dict[str, float]  # two-sided, paired with the first method; absent where the two cannot differ
    cider: dict[ImageId, float] = field(default_factory=dict)  # of each image, under the references' keys
    deviations: dict[str, float] = field(default_factory=dict)  # between seeds


def mean_interval(values: Sequence[float] | np.ndarray) -> tuple[float, float] | None:
    """The 95% interval of a mean over images, from each image's value. One image has none."""
    return intervals({"mean": Score.mean(np.asarray(values, float))}, len(values)).get("mean")


def intervals(scores: Mapping[str, Score], images: int) -> dict[str, tuple[float, float]]:
    return {name: _interval(values) for name, values in _resample(scores, images).items()}


def bootstrap(methods: Sequence[Sequence[Mapping[str, Score]]], images: int) -> list[ScoreEstimate]:
    """Takes each method's scores for each of its seeds. All are of the same images, and see the same resamples."""
    random = np.random.default_rng(1)
    resampled = [_over_seeds([_resample(scores, images) for scores in seeds], random) for seeds in methods]
    estimates: list[ScoreEstimate] = []
    for seeds, draws in zip(methods, resampled, strict=True):
        values = {name: [each[name].value for each in seeds] for name in _shared_names(seeds)}
        means = {name: statistics.mean(each) for name, each in values.items()}
        deviations = {name: statistics.stdev(each) for name, each in values.items() if len(each) > 1}
        p_values = {}
        for name in draws:
            if estimates and name in resampled[0] and not _same_on_every_image(name, seeds, methods[0]):
                p_values[name] = _p_value(means[name] - estimates[0].scores[name], draws[name] - resampled[0][name])
        ranges = {name: _interval(each) for name, each in draws.items()}
        estimates.append(ScoreEstimate(means, ranges, p_values, deviations=deviations))
    return estimates


def _resample(scores: Mapping[str, Score], images: int) -> dict[str, np.ndarray]:
    """Each score's value on sets of images that are drawn with replacement. Every call draws the same sets."""
    random = np.random.default_rng(0)
    formulas = {name: score.resample for name, score in scores.items() if score.resample and images > 1}
    values = {name: np.empty(RESAMPLES) for name in formulas}
    for start in range(0, RESAMPLES, _DRAWN_AT_ONCE):
        drawn = random.integers(images, size=(_DRAWN_AT_ONCE, images))
        times = np.array([np.bincount(row, minlength=images) for row in drawn], float)
        for name, formula in formulas.items():
            values[name][start : start + _DRAWN_AT_ONCE] = formula(times)
    return values


def _over_seeds(seeds: Sequence[Mapping[str, np.ndarray]], random: np.random.Generator) -> dict[str, np.ndarray]:
    """Each resample's mean over seeds that are drawn with replacement too (Sellam et al., 2022)."""
    drawn = random.integers(len(seeds), size=(len(seeds), RESAMPLES))
    stacked = {name: np.stack([each[name] for each in seeds]) for name in _shared_names(seeds)}
    return {name: np.take_along_axis(values, drawn, axis=0).mean(axis=0) for name, values in stacked.items()}


def _shared_names(seeds: Sequence[Mapping[str, object]]) -> list[str]:
    return [name for name in seeds[0] if all(name in each for each in seeds)]


def _same_on_every_image(name: str, *methods: Sequence[Mapping[str, Score]]) -> bool:
    ours, theirs = (np.mean([np.asarray(each[name].per_image) for each in seeds], axis=0) for seeds in methods)
    return bool(np.abs(ours - theirs).max() < 1e-12)


def _interval(resampled: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return low, high


def _p_value(observed: float, resampled: np.ndarray) -> float:
    """Centred on the observed difference, the resampled differences show what chance alone would give."""
    extreme = np.abs(resampled - observed) >= abs(observed)
    return float((1 + extreme.sum()) / (1 + len(resampled)))
