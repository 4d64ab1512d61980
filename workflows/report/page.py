"""From a report's findings to its HTML."""

import base64
import hashlib
import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from ...core.console import notice, printable
from ...evaluate.comparison import SHOWN
from ...evaluate.significance import Estimate
from .charts import colour, curves, interval
from .gallery import Entry, pack

MOST_BYTES = 19_500_000
_FOR_NOTES = 10_000  # bytes: the gallery's key and notes are known only once it is packed
_METRICS = {"Bleu_1": "BLEU-1", "Bleu_4": "BLEU-4", "ROUGE_L": "ROUGE-L"}
_STATISTICS = {
    "length": ("Mean length", ".1f"),
    "vocabulary": ("Words used", ",.0f"),
    "distinct": ("Distinct captions", ".1%"),
    "copied": ("Copied from training", ".1%"),
    "bad_endings": ("Bad endings", ".1%"),
}
_KEYS = {
    "patches": "Patches: the brighter, the more attention",
    "objects": "Objects: the boxes with the most attention",
    "concepts": "Concepts: the fuller, the more attention",
    "gate": "Context gate: its mean, from 0 (patches) to 1 (concepts)",
}


@dataclass(frozen=True, kw_only=True)
class RunFindings:
    name: str
    model: str
    parameters: int
    log: list[dict[str, Any]]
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
    runs, images = findings.runs, len(findings.runs[0].estimate.cider)
    page, style, script = (_asset(f"report.{kind}") for kind in ("html", "css", "js"))
    fields = {
        "policy": f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'",
        "style": style,
        "script": script,
        "title": _text(", ".join(run.name for run in runs)),
        "subject": _text(f"{images:,} {findings.split} image{'s' * (images != 1)} of {findings.store}"),
        "runs": "".join(
            f"<li>{_name(number, run)}<small>{_text(run.model)}, {run.parameters:,} parameters</small></li>"
            for number, run in enumerate(runs)
        ),
        "scores": _scores(runs),
        "signatures": "".join(
            f"<dt>{_name(number, run)}</dt><dd><code>{_text(run.signature)}</code></dd>"
            for number, run in enumerate(runs)
        ),
        "differences": _differences(findings),
        "curves": curves([run.log for run in runs]) or "<p>These runs have no log of their training.</p>",
        "statistics": _statistics(findings),
        "first": _name(0, runs[0]),
    }
    spent = len(page.encode()) + sum(len(value.encode()) for value in fields.values()) + _FOR_NOTES
    gallery = pack(findings.entries, images, findings.photographs, most_bytes - spent)
    for note in gallery.notes:
        notice(note)
    fields |= {
        "pointing": "Point at a word of its caption, tap it, or reach it with Tab and the arrow keys, to see what "
        "the model attended to."
        if gallery.parts
        else "Its model has no attention to show.",
        "key": "".join(f'<li class="{part}">{_KEYS[part]}</li>' for part in gallery.parts),
        "notes": "".join(f"<li>{_text(note)}</li>" for note in gallery.notes),
        "text": gallery.text,
        "lines": gallery.lines,
    }
    return Template(page).substitute(fields).encode()


def _scores(runs: Sequence[RunFindings]) -> str:
    def cell(run: RunFindings, metric: str) -> str:
        estimate, ends = run.estimate, [end for each in runs for end in each.estimate.intervals[metric]]
        value, (low, high) = estimate.scores[metric], estimate.intervals[metric]
        whisker = interval(value, (low, high), (min(ends), max(ends))) if len(runs) > 1 else ""
        test = f'<small class="test">p = {estimate.p_values[metric]:.3f}</small>' if estimate.p_values else ""
        return f"<b>{100 * value:.1f}</b> <small>{100 * low:.1f}–{100 * high:.1f}</small>{whisker}{test}"

    metrics = sorted(SHOWN, key=lambda metric: metric != "CIDEr")  # first, so that a narrow screen shows it
    rows = [(colour(at), [_name(at, run), *(cell(run, metric) for metric in metrics)]) for at, run in enumerate(runs)]
    paired = " Each p-value is from a two-sided test, paired with the first run." * (len(runs) > 1)
    table = _table(["Run", *(_METRICS.get(metric, metric) for metric in metrics)], rows)
    return f"<p>×100, with 95% intervals from resampling the images.{paired}</p>{table}"


def _differences(findings: Findings) -> str:
    if len(findings.runs) == 1:
        return ""
    if not findings.differences:
        return "<p>The runs' settings are the same.</p>"
    rows = [
        ("", [_text(name), *("–" if value is None else _text(value) for value in values)])
        for name, values in findings.differences.items()
    ]
    table = _table(["Setting", *(_name(number, run) for number, run in enumerate(findings.runs))], rows)
    return f'<details id="differences" open><summary>Settings that differ</summary>{table}</details>'


def _statistics(findings: Findings) -> str:
    def cells(found: dict[str, float]) -> list[str]:
        return [format(found[key], form) if key in found else "–" for key, (_, form) in _STATISTICS.items()]

    rows = [("", [_name(number, run), *cells(run.statistics)]) for number, run in enumerate(findings.runs)]
    rows.append(("references", ["References", *cells(findings.references)]))
    unknown = any("copied" not in run.statistics for run in findings.runs)
    note = "<p>Copies cannot be counted for a run whose own store is gone.</p>" * unknown
    return _table(["Captions", *(title for title, _ in _STATISTICS.values())], rows) + note


def _table(headings: Iterable[str], rows: Iterable[tuple[str, Sequence[str]]]) -> str:
    """A row is its class and its cells' HTML."""
    head = "".join(f'<th scope="col">{heading}</th>' for heading in headings)
    body = "".join(
        f'<tr class="{kind}"><th scope="row">{first}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
        for kind, (first, *cells) in rows
    )
    return f'<div class="table"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _name(number: int, run: RunFindings) -> str:
    return f'<span class="name {colour(number)}">{_text(run.name)}</span>'


def _text(value: object) -> str:
    return html.escape(printable(str(value)))


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _hash(source: str) -> str:
    """How a Content-Security-Policy admits one inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
