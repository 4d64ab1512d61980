"""What a metric is, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from ...core.errors import CapError
from ..corpus import Candidates, MetricSettings, ReferenceSet

Formula = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Score:
    value: float  # an int is a count, which is shown to people as it is; anything else is shown times 100
    per_image: np.ndarray | None = None
    # Takes how often each image was drawn, [resamples, images], and returns each resample's value.
    resample: Formula | None = None
    lower_is_better: bool = False

    @classmethod
    def mean(cls, values: np.ndarray, *, lower_is_better: bool = False) -> Self:
        """The mean of each image's value."""
        return cls(float(values.mean()), values, lambda draws: draws @ values / len(values), lower_is_better)

    @classmethod
    def pooled(cls, counts: np.ndarray, formula: Formula, *, lower_is_better: bool = False) -> Self:
        """A formula, from [rows, counts] to [rows], of counts that are summed over the images, as BLEU's are."""
        value = float(formula(counts.sum(axis=0, keepdims=True))[0])
        return cls(value, formula(counts), lambda draws: formula(draws @ counts), lower_is_better)


@dataclass
class Measurement:
    signature: str  # the implementation, and whatever else decides the scores
    scores: dict[str, Score]
    notes: list[str] = field(default_factory=list)


class Metric(ABC):
    """Set up once for some images, and then given any number of captions for them."""

    needs_references: ClassVar[bool] = True

    def __init__(self, references: ReferenceSet) -> None:
        self.references = references

    @classmethod  # noqa: B027
    def check(cls, settings: MetricSettings) -> None:
        """Refuses settings that lack what the metric needs, before any captions are written for it."""

    @abstractmethod
    def measure(self, candidates: Candidates) -> Measurement: ...

    def reward(self, texts: Sequence[str], images: Sequence[int]) -> np.ndarray:
        """The last score of each text, against the image at that place in the references. Higher is better."""
        name, score = self.measure(self.references.candidates(texts, images)).scores.popitem()
        if score.per_image is None:
            raise CapError(f"{name} has no value for a single caption, so it cannot be a reward. Choose another.")
        return -score.per_image if score.lower_is_better else score.per_image


class Unavailable(CapError):
    """Why a metric cannot be computed here. The other metrics are still given."""
