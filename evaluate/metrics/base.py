"""What a metric is given, what it returns, and running several."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Protocol, Self, cast

import numpy as np

from ...core.errors import CapError
from ..corpus import PairedCaptions
from . import METRICS


@dataclass(frozen=True)
class Score:
    value: float
    per_image: np.ndarray | None = None
    # Takes how often each image was drawn, [resamples, images], and returns each resample's value.
    resample: Callable[[np.ndarray], np.ndarray] | None = None

    @classmethod
    def mean(cls, values: np.ndarray) -> Self:
        """The mean of each image's value."""
        return cls(float(values.mean()), values, lambda draws: draws @ values / len(values))

    @classmethod
    def pooled(cls, counts: np.ndarray, formula: Callable[[np.ndarray], np.ndarray]) -> Self:
        """A formula, from [rows, counts] to [rows], of counts that are summed over the images, as BLEU's are."""
        total = counts.sum(axis=0, keepdims=True)
        return cls(float(formula(total)[0]), formula(counts), lambda draws: formula(draws @ counts))


@dataclass
class Measurement:
    signature: str  # the implementation, and whatever else decides the scores
    scores: dict[str, Score]
    notes: list[str] = field(default_factory=list)


class Metric(Protocol):
    def measure(self, corpus: PairedCaptions) -> Measurement: ...


class Unavailable(CapError):
    """Why a metric cannot be computed here. The other metrics are still given."""


def measure_all(corpus: PairedCaptions, metrics: Iterable[str]) -> tuple[Measurement, dict[str, str]]:
    """The metrics' scores together, and the reason for each metric that was unavailable."""
    signature, scores, notes, skipped = [f"tokenizer:{corpus.tokenizer}"], {}, list(corpus.notes), {}
    for name in metrics:
        metric = cast(Metric, import_module(METRICS[name], __package__))
        try:
            measured = metric.measure(corpus)
        except Unavailable as reason:
            skipped[name.upper()] = str(reason)
            continue
        signature.append(f"{name}:{measured.signature}")
        scores |= measured.scores
        notes += measured.notes
    signature += [f"images:{len(corpus.ids)}", f"references:{corpus.fingerprint()}"]
    return Measurement("|".join(signature), scores, notes), skipped
