"""From a report's findings to its HTML."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...core.console import notice
from ...evaluate.significance import Estimate
from ...trained.log import Log
from ..page.templates import fill, inline
from .charts import Axis, curves
from .gallery import Entry, Gallery, pack

MOST_BYTES = 19_500_000
_FOR_NOTES = 10_000  # bytes: the gallery's key and notes are known only once it is packed


@dataclass(frozen=True, kw_only=True)
class RunFindings:
    name: str
    model: str
    parameters: int
    log: Log
    estimate: Estimate
    signature: str
    statistics: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Findings:
    store: str
    split: str
    runs: list[RunFindings]
    differences: dict[str, list[Any]]
    references: dict[str, float]  # their statistics
    entries: list[Entry]  # from best to worst
    photographs: Path | None


def render(findings: Findings, most_bytes: int = MOST_BYTES) -> bytes:
    """The whole page. The gallery gets what the rest leaves of `most_bytes`."""
    images = len(findings.runs[0].estimate.cider)
    page = partial(
        fill,
        "report/report.html",
        **vars(findings),
        images=images,
        curves=curves([run.log for run in findings.runs]),
        Axis=Axis,
        style=inline("page/page.css", "report/report.css"),
        script=inline("page/page.js", "report/report.js"),
    )
    spent = len(page(gallery=Gallery("", "", [], []))) + _FOR_NOTES
    gallery = pack(findings.entries, images, findings.photographs, most_bytes - spent)
    for note in gallery.notes:
        notice(note)
    return page(gallery=gallery)
