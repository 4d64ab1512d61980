"""The numbers behind the report's charts. `charts.html` draws them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from ...trained.log import Log

_CIDER = ("val_cider", "Validation CIDEr ×100", 100)
# A field of an epoch's record, its title and its factor.
_METRICS = {
    "xe": (("loss", "Training loss", 1), ("val_loss", "Validation loss", 1), _CIDER),
    "scst": (("reward", "Training reward ×100", 100), ("val_bad_endings", "Validation bad endings, %", 100), _CIDER),
}


class Axis(NamedTuple):
    low: float
    high: float

    def place(self, value: float, start: float, end: float) -> float:
        """Where `value` lies when the axis is drawn from `start` to `end`."""
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return round(start + share * (end - start), 1)


class Chart:
    """One metric by epoch, with a line for each run."""

    def __init__(self, title: str, lines: list[dict[int, float]], best: list[int | None]) -> None:
        self.title = title
        self.lines = lines
        self.best = best  # each run's best epoch
        values = [value for line in self.lines for value in line.values()]
        first = min(epoch for line in self.lines for epoch in line)  # 0 for a pretrained model before tuning
        last = max(epoch for line in self.lines for epoch in line)
        self.levels = ticks(min(values), max(values))
        self.epochs = sorted({max(first, round(epoch)) for epoch in ticks(first, last) if epoch <= last})
        self.x = Axis(first, last)
        self.y = Axis(self.levels[0], self.levels[-1])


def curves(logs: Sequence[Log]) -> dict[str, list[Chart]]:
    """Takes each run's log; returns the charts of each phase that any went through."""
    charts = {}
    for phase, metrics in _METRICS.items():
        best = [record.epoch if (record := log.best(phase)) else None for log in logs]
        for field, title, factor in metrics:
            lines = [_line(log, phase, field, factor) for log in logs]
            if any(lines):
                charts.setdefault(phase, []).append(Chart(title, lines, best))
    return charts


def ticks(low: float, high: float) -> list[float]:
    """A few round numbers, from `low` or below to `high` or above."""
    if low == high == 0:  # such as no bad ending in any epoch, which needs no negative ticks
        high = 1
    locator = MaxNLocator(5, steps=[1, 2, 5, 10])
    return list(locator.tick_values(*locator.nonsingular(low, high)))


def _line(log: Log, phase: str, field: str, factor: float) -> dict[int, float]:
    values = {record.epoch: getattr(record, field) for record in log.of(phase)}
    return {epoch: factor * value for epoch, value in values.items() if value is not None and math.isfinite(value)}
