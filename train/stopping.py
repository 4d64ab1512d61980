"""Ctrl-C and SIGTERM during training, which wait for the end of a step so that it can be saved."""

import signal
import threading
from typing import Any, Self

import torch

from ..core.ranks import Ranks


class Stopped(KeyboardInterrupt):
    """Training was saved and ended on a signal."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


class StopSignals:
    """Notes the signals for as long as it is entered. A second Ctrl-C does not wait."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._received = 0
        self._earlier_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._earlier_handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)

    def received(self) -> int:
        """The number of a signal, if any process has had one, and else 0. All processes must ask together."""
        if not self._ranks.add_up(torch.tensor(self._received)):
            return 0
        return self._received or signal.SIGINT

    def _note(self, number: int, frame: object) -> None:
        if self._received == number == signal.SIGINT and self._ranks.count == 1:
            raise KeyboardInterrupt
        self._received = number
