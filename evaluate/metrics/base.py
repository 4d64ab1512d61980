"""What a metric is, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from ...core.errors import CapError
from ..corpus import Candidates, ReferenceSet

Formula = Callable[[np.ndarray], np.ndarray]  # from [rows, counts] to [rows]


@dataclass(frozen=True)
class Pool:
    """A score as a formula of counts that are summed over images, so that any choice of images can be scored."""

    counts: np.ndarray  # [images, counts]
    formula: Formula

    def select(self, images: Sequence[int]) -> Self:
        return type(self)(self.counts[np.asarray(images)], self.formula)

    def value(self) -> float:
        return float(self.formula(self.counts.sum(axis=0, keepdims=True))[0])


@dataclass(frozen=True)
class Score:
    value: float  # an int is a count, which is shown to people as it is; anything else is shown times 100
    per_image: np.ndarray | None = None
    pool: Pool | None = None  # without it, the score has no interval and no test
    lower_is_better: bool = False

    @classmethod
    def mean(cls, values: np.ndarray, *, lower_is_better: bool = False) -> Self:
        """The mean of each image's value."""
        pool = Pool(np.column_stack([values, np.ones(len(values))]), lambda sums: sums[:, 0] / sums[:, 1])
        return cls(float(values.mean()), values, pool, lower_is_better)

    @classmethod
    def pooled(cls, counts: np.ndarray, formula: Formula, *, lower_is_better: bool = False) -> Self:
        """A formula of counts that are summed over the images, as BLEU's are."""
        pool = Pool(counts, formula)
        return cls(pool.value(), formula(counts), pool, lower_is_better)


@dataclass
class Measurement:
    signature: str  # the implementation, and whatever else decides the scores
    scores: dict[str, Score]
    notes: list[str] = field(default_factory=list)


class Metric(ABC):
    """Set up once for some images, and then given any number of captions for them."""

    needs_references: ClassVar[bool] = True
    english_only: ClassVar[bool] = False

    def __init__(self, references: ReferenceSet) -> None:
        self.references = references

    @classmethod  # noqa: B027
    def check(cls, references: ReferenceSet) -> None:
        """Refuses references whose settings lack what the metric needs, before any captions are written for it."""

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
