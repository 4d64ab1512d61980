"""A run's log: a record for each epoch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

PHASES = ("xe", "scst")


@dataclass(frozen=True, kw_only=True)
class EpochRecord:
    """What was not measured is None, and is not written."""

    phase: str
    epoch: int
    loss: float | None = None  # for a caption, in the phase xe
    reward: float | None = None  # in the phase scst
    val_loss: float | None = None
    val_cider: float | None = None
    val_bad_endings: float | None = None
    seconds: float = 0.0
    best: bool = False  # in its phase so far
    kept: bool = False  # as the run's model

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls(**{key: each for key, each in value.items() if key in cls.__dataclass_fields__})

    def to_json(self) -> dict[str, Any]:
        return {key: each for key, each in asdict(self).items() if each is not None}


class Log(list[EpochRecord]):
    def of(self, phase: str) -> list[EpochRecord]:
        return [record for record in self if record.phase == phase]

    def best(self, phase: str) -> EpochRecord | None:
        return next((record for record in reversed(self.of(phase)) if record.best), None)

    @property
    def kept(self) -> EpochRecord | None:
        """The epoch whose weights are the run's model."""
        return next((record for record in reversed(self) if record.kept), None)
