"""From a report's findings to its HTML."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...core.console import notice
from ...evaluate.significance import ScoreEstimate
from ...trained.log import Log
from ..common.templates import fill, inline
from .charts import Axis, curves
from .gallery import Gallery, GalleryImage, pack

MOST_BYTES = 19_500_000
_FOR_NOTES = 10_000  # bytes: the gallery's key and notes are known only once it is packed


@dataclass(frozen=True, kw_only=True)
class RunResults:
    name: str
    model: str
    parameters: int
    log: Log
    estimate: ScoreEstimate
    signature: str
    statistics: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class ReportData:
    store: str
    split: str
    runs: list[RunResults]
    differences: dict[str, list[Any]]
    references: dict[str, float]  # their statistics
    entries: list[GalleryImage]  # from best to worst
    photographs: Path | None


def render(findings: ReportData, most_bytes: int = MOST_BYTES) -> bytes:
    """The whole page. The gallery gets what the rest leaves of `most_bytes`."""
    images = len(findings.runs[0].estimate.cider)
    page = partial(
        fill,
        "report/report.html",
        **vars(findings),
        images=images,
        curves=curves([run.log for run in findings.runs]),
        Axis=Axis,
        style=inline("common/page.css", "report/report.css"),
        script=inline("common/page.js", "report/report.js"),
    )
    spent = len(page(gallery=Gallery("", "", [], []))) + _FOR_NOTES
    gallery = pack(findings.entries, images, findings.photographs, most_bytes - spent)
    for note in gallery.notes:
        notice(note)
    return page(gallery=gallery)
