"""The settings of `cap caption` and `Captioner.load`."""

from dataclasses import dataclass
from pathlib import Path

from ..core.settings import setting
from ..trained.loading import RunSettings


@dataclass(frozen=True, kw_only=True)
class CaptionSettings(RunSettings):
    detector_weights: Path | None = setting(None, "The detector's weights, if they are not where they were.")
