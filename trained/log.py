"""A run's log: a record for each epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

PHASES = ("xe", "scst")


@dataclass(frozen=True, kw_only=True)
class EpochRecord:
    """What was not measured is None, and is not written."""

    phase: str
    epoch: int  # 0 is a pretrained decoder before this run's first step
    loss: float | None = None  # for a caption, in the phase xe
    extra_losses: dict[str, float] | None = None  # the decoder's own, in that phase
    reward: float | None = None  # in the phase scst
    val_loss: float | None = None
    val_cider: float | None = None
    val_sample: int | None = None  # the number of images behind `val_cider`, if they are not all
    val_sample_cider: float | None = None  # on the images of that sample
    val_cider_interval: Sequence[float] | None = None  # 95%
    val_trimmed_cider: float | None = None  # without the best and worst images, where they are few
    val_bad_endings: float | None = None
    attention: dict[str, float] | None = None  # the mean weight on what `Memory.show` names, in validation
    seconds: float = 0.0
    best: bool = False  # in its phase so far
    kept: bool = False  # as the run's model

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls(**value)

    def cider_text(self) -> str:
        """Times 100, as people read it."""
        assert self.val_cider is not None
        text = f"{100 * self.val_cider:.1f}"
        if self.val_cider_interval:
            low, high = self.val_cider_interval
            text += f" ({100 * low:.1f}–{100 * high:.1f})"
        return f"{text} on {self.val_sample} images" if self.val_sample else text

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


class Log(list[EpochRecord]):
    def of(self, phase: str) -> list[EpochRecord]:
        return [record for record in self if record.phase == phase]

    def best(self, phase: str) -> EpochRecord | None:
        return next((record for record in reversed(self.of(phase)) if record.best), None)

    @property
    def untuned(self) -> EpochRecord | None:
        return next((record for record in self if record.epoch == 0), None)

    @property
    def kept(self) -> EpochRecord | None:
        """The epoch whose weights are the run's model."""
        return next((record for record in reversed(self) if record.kept), None)
