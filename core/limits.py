"""Limits on input, each well above what real data needs. `docs/limits.md` lists them."""

import shutil
from pathlib import Path

from .console import size
from .errors import require

MAX_PIXELS = 250_000_000
MAX_IMAGE_SIZE = 4096  # --image-size and --detector-size
MAX_CAPTION_CHARACTERS = 10_000
MAX_ANNOTATION_BYTES = 8 << 30
MAX_PACKED_BYTES = 1 << 30  # one file inside a tar, or all that comes through a pipe
MAX_JSON_DEPTH = 64
MAX_ARCHIVE_BYTES = 100 << 30  # unpacked
MAX_ARCHIVE_FILES = 1_000_000
MAX_BOXES = 1_000  # an image
MAX_CHANNELS = 16_384
MAX_EXTRA_LOSSES = 8  # of a decoder
MAX_BEAM = 256
MAX_TOKENS = 2_000  # a generated caption


def too_many_failures(failed: int, total: int) -> bool:
    """Whether so many files failed that the folder, not the files, is probably wrong."""
    return failed > 10 and failed > 0.05 * total


def free_space(folder: Path) -> int:
    """On the disk that holds `folder`, which need not exist yet."""
    return shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free


def require_space(
    folder: Path, needed: float, purpose: str, remedy: str = "Make room or choose another --out."
) -> None:
    free = free_space(folder)
    require(needed <= free, f"{folder}: {purpose} needs {size(needed)}, but the disk has {size(free)} free. {remedy}")
