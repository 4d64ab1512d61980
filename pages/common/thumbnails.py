"""Small WebP copies of images, to put inside a page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...core.console import Progress
from ...core.prefetch import cores, prefetched
from ...vision.images import UnreadableImage, load_image

_QUALITY = 60


@dataclass(frozen=True)
class Thumbnail:
    size: tuple[int, int]  # of the upright image, before it was reduced
    webp: str  # base64


def make_thumbnails(paths: Sequence[Path], side: int) -> list[Thumbnail | None]:
    """Copies of at most `side` pixels. None stands for an image that cannot be read."""
    ordered = sorted(set(paths))  # a Parquet file is quick to read only in order
    threads = min(cores(), 8)
    made = prefetched(partial(_make_thumbnail, side=side), ordered, threads=threads, ahead=2 * threads)
    thumbnails = {}
    with Progress("thumbnails", len(ordered)) as progress:
        for path, thumbnail in zip(ordered, made, strict=True):
            thumbnails[path] = thumbnail
            progress.advance()
    return [thumbnails[path] for path in paths]


def _make_thumbnail(path: Path, side: int) -> Thumbnail | None:
    try:
        image = load_image(path)
    except UnreadableImage:
        return None
    size = image.size
    image.thumbnail((side, side))
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=_QUALITY)
    return Thumbnail(size, base64.b64encode(buffer.getvalue()).decode())
