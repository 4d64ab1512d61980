"""Tuning the process for speed. Only the command does this: a program that imports cap keeps its own settings."""

import ctypes
import os
import platform

from PIL import Image

from ..core.limits import MAX_PIXELS

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters


def tune_process() -> None:
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit would refuse a 200-megapixel phone's photographs
    # oneDNN compiles a kernel for each shape of product, and training with validation needs more than its usual 1,024.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")
    if platform.libc_ver()[0] == "glibc":
        # It gives large blocks back to the system at once, so every batch would pay for its pages again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 1 << 30)
        mallopt(_TRIM_THRESHOLD, (1 << 31) - 1)
