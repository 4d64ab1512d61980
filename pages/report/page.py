"""From a report's data to its HTML."""

from dataclasses import dataclass
from typing import Any

from ...core.console import notice
from ...evaluate.significance import ScoreEstimate
from ...trained.log import Log
from ..common.templates import fill
from .charts import Axis, curves
from .gallery import GalleryImage, pack


@dataclass(frozen=True, kw_only=True)
class RunResults:
    name: str
    model: str
    parameters: int
    log: Log
    estimate: ScoreEstimate
    signature: str
    statistics: dict[str, float]
    verdict: str  # whether it beats the baselines


@dataclass(frozen=True, kw_only=True)
class ReportData:
    split: str
    images: int
    notes: list[str]  # on the scores
    runs: list[RunResults]
    baselines: dict[str, dict[str, float]]  # each one's description and scores
    differences: dict[str, list[Any]]
    references: dict[str, float]  # their statistics
    entries: list[GalleryImage]  # from best to worst


def render(data: ReportData) -> bytes:
    gallery = pack(data.entries, data.images)
    for note in gallery.notes:
        notice(note)
    return fill(
        "report/report.html",
        styles=["report/report.css"],
        scripts=["report/report.js"],
        **vars(data),
        gallery=gallery,
        curves=curves([run.log for run in data.runs]),
        Axis=Axis,
    )
