"""Notices and progress, on standard error."""

import os
import re
import sys
import time
from typing import Any, Self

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
        print(printable(text), file=sys.stderr, flush=True)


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
        self.label, self.total, self.unit = printable(label), total, unit
        self.done = self._done_at_start = done
        self._start = self._last_line = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        if is_first_process() and sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TextColumn("{task.fields[status]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            self._task = self._bar.add_task(self.label, total=self.total, completed=self.done, status="")
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, count: int = 1) -> None:
        self.done += count
        if self._bar:
            self._bar.update(self._task, completed=self.done, status=self._status())
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            notice(f"{self.label}: {self._status()}")

    def _status(self) -> str:
        rate = (self.done - self._done_at_start) / max(time.monotonic() - self._start, 1e-9)
        if self.total is None or not rate:
            return f"{self.done:,} {self.unit}, {rate:,.1f}/s"
        left = duration(max(self.total - self.done, 0) / rate)
        return f"{self.done:,}/{self.total:,} {self.unit}, {rate:,.1f}/s, {left} left"
