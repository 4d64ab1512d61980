"""The numbers behind the report's charts. `charts.html` draws them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.ticker import MaxNLocator

Log = Sequence[Mapping[str, Any]]

_CIDER = ("val_cider", "Validation CIDEr ×100", 100)
# A key of the log, its title and its factor.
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

    def __init__(self, logs: Sequence[Log], key: str, title: str, factor: float) -> None:
        self.title = title
        self.lines = [{each["epoch"]: factor * each[key] for each in log if _has(each, key)} for log in logs]
        self.best = [max((each["epoch"] for each in log if each["best"]), default=None) for log in logs]
        values = [value for line in self.lines for value in line.values()]
        last = max(epoch for line in self.lines for epoch in line)
        self.levels = ticks(min(values), max(values))
        self.epochs = sorted({max(1, round(epoch)) for epoch in ticks(1, last) if epoch <= last})
        self.x, self.y = Axis(1, last), Axis(self.levels[0], self.levels[-1])


def curves(logs: Sequence[Log]) -> dict[str, list[Chart]]:
    """Takes each run's log; returns the charts of each phase that any went through."""
    found = {}
    for phase, metrics in _METRICS.items():
        own = [[record for record in log if record["phase"] == phase] for log in logs]
        for key, title, factor in metrics:
            if any(_has(record, key) for log in own for record in log):
                found.setdefault(phase, []).append(Chart(own, key, title, factor))
    return found


def ticks(low: float, high: float) -> list[float]:
    """A few round numbers, from `low` or below to `high` or above."""
    locator = MaxNLocator(5, steps=[1, 2, 5, 10])
    return list(locator.tick_values(*locator.nonsingular(low, high)))


def _has(record: Mapping[str, Any], key: str) -> bool:
    return math.isfinite(record.get(key, math.nan))
