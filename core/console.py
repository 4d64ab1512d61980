"""Notices, which go to the logger `cap`, and progress bars."""

import logging
import os
import re
import sys
import time
from typing import Self

from rich import progress
from rich.console import Console

_LOGGER = logging.getLogger("cap")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECONDS_BETWEEN_LINES = 15


def printable(text: str) -> str:
    """Spells out control characters, so that a caption or file name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def notice(text: str) -> None:
    """Tells the user something once, however many processes torchrun started."""
    if is_first_process():
        _LOGGER.info("%s", printable(text))


def warn(text: str) -> None:
    """A notice that Python shows even to a program that has not set up logging, such as that images were left out."""
    if is_first_process():
        _LOGGER.warning("%s", printable(text))


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(record.getMessage(), file=sys.stderr, flush=True)
        except BrokenPipeError:  # as in `cap train 2>&1 | head`: the work goes on, and later notices go nowhere
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def show_notices() -> None:
    """Prints all that cap logs on standard error, as the command line does."""
    _LOGGER.handlers = [_StandardError()]
    _LOGGER.setLevel(logging.INFO)
    _LOGGER.propagate = False


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    """A number of bytes, for people."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count / 1e3:.0f} kB"


class Progress:
    """A bar with rate and time left on a terminal; a plain line now and then anywhere else."""

    def __init__(self, label: str, total: int | None, unit: str = "images", *, done: int = 0) -> None:
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.RenderableColumn(self),
            console=Console(stderr=True, markup=False),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            speed_estimate_period=600,  # seconds; a slow detector delivers a batch only now and then
            disable=not (is_first_process() and sys.stderr.isatty()),
        )
        self._bar.add_task(printable(label), total=total, completed=done)
        self._task, self._unit, self._last_line = self._bar.tasks[0], unit, time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.live.stop()

    @property
    def done(self) -> int:
        return int(self._task.completed)

    def advance(self, count: float = 1) -> None:
        self._bar.advance(self._task.id, count)
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            notice(f"{self._task.description}: {self.__rich__()}")

    def __rich__(self) -> str:
        task = self._task
        count = f"{self.done:,}" if task.total is None else f"{self.done:,}/{task.total:,}"
        left = "" if task.time_remaining is None else f", {duration(task.time_remaining)} left"
        return f"{count} {self._unit}{_rate(task.speed)}{left}"


def _rate(per_second: float | None) -> str:
    if not per_second:
        return ""
    return f", {per_second:,.1f}/s" if per_second >= 1 else f", {1 / per_second:,.1f} s each"
