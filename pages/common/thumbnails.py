"""WebP copies of photographs, as large as a number of bytes allows."""

import base64
import io
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from PIL import Image

from ...core.console import Progress
from ...core.prefetch import cores, prefetched
from ...vision.images import UnreadableImage, load_image

T = TypeVar("T")

# The longer side and the quality. For the same bytes, more pixels at a lower quality show more.
_STEPS = (
    *((480, 75), (400, 65), (360, 55), (320, 50), (280, 45), (240, 45), (208, 40), (184, 35), (160, 35)),
    *((144, 30), (128, 30), (116, 30), (104, 30), (96, 25), (88, 25), (80, 25), (64, 25), (48, 20), (32, 20)),
)
_SAMPLE = 48
_MARGIN = 0.96  # for a sample that compresses better than the rest


@dataclass(frozen=True)
class Thumbnail:
    size: tuple[int, int]  # of the upright photograph
    webp: str  # base64


def evenly(items: Sequence[T], most: int) -> list[T]:
    """At most so many, at even steps from the first to the last."""
    if len(items) <= most:
        return list(items)
    return [items[step * (len(items) - 1) // max(most - 1, 1)] for step in range(most)]


def thumbnails(paths: Sequence[Path], budget: int) -> tuple[list[Thumbnail | None], int]:
    """Copies whose base64 fits `budget`, and their longer side. None stands for a photograph that cannot be read."""
    tried = evenly(sorted(paths), _SAMPLE)
    sample = [_shrunk(image, _STEPS[0][0]) for path in tried if (image := _load(path))]

    def should_fit(step: tuple[int, int]) -> bool:
        return sum(len(_webp(image, *step)) for image in sample) * len(paths) <= _MARGIN * budget * len(tried)

    for side, quality in _STEPS[bisect_left(_STEPS, True, key=should_fit) :]:
        made = _make(paths, side, quality)
        if sum(len(each.webp) for each in made if each) <= budget:
            return made, side
    return [None] * len(paths), 0


def make_thumbnails(paths: Sequence[Path], side: int) -> list[Thumbnail | None]:
    """Copies of at most `side` pixels. None stands for an image that cannot be read."""
    return _make(paths, side, 60)


def _make(paths: Sequence[Path], side: int, quality: int) -> list[Thumbnail | None]:
    def one(path: Path) -> Thumbnail | None:
        image = _load(path)
        return Thumbnail(image.size, _webp(image, side, quality)) if image else None

    made, threads = {}, min(cores(), 8)
    ordered = sorted(set(paths))  # a Parquet file is quick to read only in order
    with Progress("thumbnails", len(ordered)) as progress:
        for path, thumbnail in zip(ordered, prefetched(one, ordered, threads=threads, ahead=2 * threads), strict=True):
            made[path] = thumbnail
            progress.advance()
    return [made[path] for path in paths]


def _load(path: Path) -> Image.Image | None:
    try:
        return load_image(path)
    except UnreadableImage:
        return None


def _shrunk(image: Image.Image, side: int) -> Image.Image:
    small = image.copy()
    small.thumbnail((side, side))
    return small


def _webp(image: Image.Image, side: int, quality: int) -> str:
    buffer = io.BytesIO()
    _shrunk(image, side).save(buffer, "WEBP", quality=quality)
    return base64.b64encode(buffer.getvalue()).decode()
