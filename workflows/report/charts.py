"""The report's charts, as SVG. `report.css` colours them."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

Log = Sequence[Mapping[str, Any]]

_COLOURS = 8  # as many as report.css has
_PHASES = {"xe": "Cross-entropy", "scst": "Self-critical"}
_CIDER = ("val_cider", "Validation CIDEr ×100", 100)
# A key of the log, its title and its factor.
_FIGURES = {
    "xe": (("loss", "Training loss", 1), ("val_loss", "Validation loss", 1), _CIDER),
    "scst": (("reward", "Training reward ×100", 100), ("val_bad_endings", "Validation bad endings, %", 100), _CIDER),
}
_WIDTH, _HEIGHT = 360, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 346, 12, 172


def colour(run: int) -> str:
    """The class that gives a run its colour."""
    return f"run{run % _COLOURS}"


def curves(logs: Sequence[Log]) -> str:
    """Takes each run's log; returns a row of charts for each phase that any went through."""
    rows = []
    for phase, heading in _PHASES.items():
        own = [[record for record in log if record["phase"] == phase] for log in logs]
        if charts := "".join(_chart(own, *figure) for figure in _FIGURES[phase]):
            rows.append(f'<h3>{heading}</h3><div class="charts" id="curves-{phase}">{charts}</div>')
    return "".join(rows)


def interval(value: float, ends: tuple[float, float], scale: tuple[float, float]) -> str:
    """A whisker from end to end with a dot at `value`, on a scale that several share."""
    low, middle, high = (_placed(each, scale, 6, 114) for each in (ends[0], value, ends[1]))
    return (
        '<svg class="interval" viewBox="0 0 120 12" aria-hidden="true"><path class="rule" d="M0 6H120"/>'
        f'<path class="line" d="M{low} 6H{high}"/><circle cx="{middle}" cy="6" r="3.5"/></svg>'
    )


def ticks(low: float, high: float, *, least: float = 0) -> list[float]:
    """A few round numbers, at least `least` apart, from `low` or below to `high` or above."""
    span = high - low if high - low > 1e-9 * abs(high) else abs(high) or 1
    power = 10 ** math.floor(math.log10(span / 5))
    step = max(least, next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 5))
    first = math.floor(low / step)
    return [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _chart(logs: Sequence[Log], key: str, title: str, factor: float) -> str:
    series = [[record for record in log if math.isfinite(record.get(key, math.nan))] for log in logs]
    values = [factor * record[key] for records in series for record in records]
    if not values:
        return ""
    last = max(record["epoch"] for records in series for record in records)
    levels = ticks(min(values), max(values))

    def x(epoch: float) -> float:
        return _placed(epoch, (1, last), _LEFT + 8, _RIGHT - 8)

    def y(value: float) -> float:
        return _placed(value, (levels[0], levels[-1]), _BOTTOM, _TOP)

    marks = [
        f'<path class="rule" d="M{_LEFT} {y(level)}H{_RIGHT}"/>'
        f'<text x="{_LEFT - 6}" y="{y(level)}" dy="4" text-anchor="end">{level:g}</text>'
        for level in levels
    ]
    epochs = sorted({max(1, round(epoch)) for epoch in ticks(1, last, least=1) if epoch <= last})
    marks += [f'<text x="{x(epoch)}" y="{_BOTTOM + 17}" text-anchor="middle">{epoch}</text>' for epoch in epochs]
    marks.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">epoch</text>')
    for run, records in enumerate(series):
        places = [(x(record["epoch"]), y(factor * record[key])) for record in records]
        best = max((record["epoch"] for record in records if record.get("best")), default=None)
        dots = []
        for record, (left, top) in zip(records, places, strict=True):
            look = 'class="best" r="4.5"' if record["epoch"] == best else 'r="2.5"'
            hint = f"Epoch {record['epoch']}: {factor * record[key]:.4g}"
            dots.append(f'<circle {look} cx="{left}" cy="{top}"><title>{hint}</title></circle>')
        points = " ".join(f"{left},{top}" for left, top in places)
        marks.append(f'<g class="{colour(run)}"><polyline class="line" points="{points}"/>{"".join(dots)}</g>')
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="{escape(title)} by epoch">{"".join(marks)}</svg></figure>'
    )


def _placed(value: float, scale: tuple[float, float], start: float, end: float) -> float:
    share = (value - scale[0]) / (scale[1] - scale[0]) if scale[1] > scale[0] else 0.5
    return round(start + share * (end - start), 1)
