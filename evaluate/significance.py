"""Confidence intervals and paired tests, by resampling images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.errors import require, some
from . import metrics
from .corpus import PairedCaptions, pair
from .predictions import ImageId

NAMES = (*metrics.BLEU_NAMES, "ROUGE_L", "CIDEr")


@dataclass(frozen=True)
class Estimate:
    scores: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # 95%
    p_values: dict[str, float]  # two-sided, paired with the first system; empty for that one
    cider: dict[ImageId, float]  # of each image, under the references' keys


def bootstrap(
    systems: Sequence[Mapping[Any, str]],
    references: Mapping[Any, Sequence[str]],
    *,
    samples: int = 1000,
    seed: int = 0,
    tokenizer: str = "ptb",
) -> list[Estimate]:
    """Scores systems that captioned the same images. All see the same resamples; CIDEr's frequencies stay fixed."""
    require(systems, "Nothing to compare. Give at least one system's predictions.")
    require(samples >= 1, f"--samples {samples}: too few. Give at least 1; 1000 is usual.")
    require(seed >= 0, f"--seed {seed}: negative. Give 0 or more.")
    corpora = [pair(system, references, tokenizer) for system in systems]
    for number, corpus in enumerate(corpora[1:], 2):
        unshared = sorted(set(corpus.ids) ^ set(corpora[0].ids), key=str)
        require(
            not unshared,
            f"Only one of systems 1 and {number} has a caption for {some(unshared)}. A paired test needs the same "
            "images: caption the same split with both.",
        )

    measured = [_measure(corpus) for corpus in corpora]
    resampled = _resample(np.stack([figures for _, figures in measured]), samples, seed)
    estimates = []
    for system, (scores, figures) in enumerate(measured):
        low, high = np.quantile(resampled[system], [0.025, 0.975], axis=0).tolist()
        # Centred on the observed difference, the resampled ones show what chance alone would give.
        observed = scores - measured[0][0]
        extreme = np.abs(resampled[system] - resampled[0] - observed) >= np.abs(observed)
        p_values = (1 + extreme.sum(axis=0)) / (1 + samples) if len(figures) > 1 else np.ones(len(NAMES))
        estimates.append(
            Estimate(
                scores=_named(scores.tolist()),
                intervals=_named(list(zip(low, high, strict=True))),
                p_values=_named(p_values.tolist()) if system else {},
                cider=dict(zip(corpora[system].ids, figures[:, -1].tolist(), strict=True)),
            )
        )
    return estimates


def _named(values: list[Any]) -> dict[str, Any]:
    return dict(zip(NAMES, values, strict=True))


def _measure(corpus: PairedCaptions) -> tuple[np.ndarray, np.ndarray]:
    """The [6] scores, and [images, 12] figures that they follow from: BLEU's counts, ROUGE-L and CIDEr."""
    bleu, counts = metrics.bleu(corpus)
    rouge, cider = metrics.rouge(corpus), metrics.cider(corpus)
    return np.array([*bleu.values(), rouge.mean(), cider.mean()]), np.column_stack([counts, rouge, cider])


def _resample(figures: np.ndarray, samples: int, seed: int) -> list[np.ndarray]:
    """Takes [systems, images, 12]; returns each system's [samples, 6] scores."""
    random = np.random.default_rng(seed)
    images = figures.shape[1]
    draws = (np.bincount(random.integers(images, size=images), minlength=images) for _ in range(samples))
    totals = np.stack([times.astype(np.float64) @ figures for times in draws], axis=1)
    return [np.hstack([metrics.bleu_from_counts(sums[:, :10]), sums[:, 10:] / images]) for sums in totals]
