"""Settings of the whole process. Only the command makes them: a program that imports cap keeps its own."""

import ctypes
import gc
import os
import platform
import signal
import sys
from collections.abc import Generator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from PIL import Image

from ..core.limits import MAX_PIXELS

# The numbers of mallopt's parameters.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3


def tune_process() -> None:
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit would refuse a 200-megapixel phone's images
    # oneDNN compiles a kernel for each shape of product, and training with validation needs more than its usual 1,024.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")
    if platform.libc_ver()[0] == "glibc":
        # It gives large blocks back to the system at once, so every batch would pay for its pages again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 1 << 30)
        mallopt(_TRIM_THRESHOLD, (1 << 31) - 1)


def import_for_good(name: str) -> ModuleType:
    """Keeps the garbage collector off what importing torch creates, which it would search again and again."""
    if "torch" in sys.modules:
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def exit_on_sigterm() -> Generator[None]:
    """Python's default is to die at once. Exiting by an exception lets a command remove its unfinished files."""
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
