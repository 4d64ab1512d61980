"""`cap review`: from files of captions to the page.

The page holds all text as one compressed JSON value. The thumbnails follow the script, the first card's first, so the
page can be used before the browser has read them all.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from ...core.console import notice, warn
from ...core.errors import short_list
from ...core.outputs import check_output, write_output
from ...dataset import ReadSettings
from ...dataset.entries import counted
from ..common.templates import deflated, fill
from ..common.thumbnails import make_thumbnails
from .gathering import Review, ReviewImage, gather_review

MAX_IMAGES = 20_000
_MAX_SIDE = 1024
_TOTAL_PIXELS = 300_000_000  # of squares around the thumbnails; up to about 50 MB in the page


def write_review(
    captions: Sequence[Path], out: Path, folder: Path | None, settings: ReadSettings, overwrite: bool = False
) -> Review:
    """Writes the page, and returns what is on it. `folder` is `--images`."""
    check_output(out, overwrite)
    review = gather_review(captions, out, folder, settings)
    images = _choose_images(review.images)
    thumbnails = _thumbnails_by_checksum(images)

    warnings = []
    if left_out := len(review.images) - len(images):
        warnings.append(
            f"The page and its saved file leave out {counted(left_out, 'unchecked image')} of {len(review.images):,}. "
            "Divide the captions into several files to check them all."
        )
    if missing := [image.offers[0].file for image in images if image.checksum not in thumbnails]:
        warnings.append(f"Missing or unreadable: {counted(len(missing), 'image')} ({short_list(missing, 3)}).")

    data = {
        "savedName": review.saved_path.name,
        "images": [{"checksum": image.checksum, "offers": image.offers, "edits": image.edits} for image in images],
    }
    page = fill(
        "review/review.html",
        styles=["review/review.css"],
        scripts=[f"review/{name}.js" for name in ("work", "cards", "review_file", "saving", "editor", "review")],
        title=short_list((path.name for path in captions), 3),
        ranked=math.isfinite(_lowest_confidence(min(images, key=_lowest_confidence))),
        notes=review.notes + warnings,
        text=deflated(json.dumps(data, default=vars).encode()),
        thumbnails=thumbnails,
    )
    write_output(out, page, overwrite)
    for note in review.notes:
        notice(note)
    for warning in warnings:
        warn(warning)
    return Review(images, review.saved_path, review.notes)


def _choose_images(images: Sequence[ReviewImage]) -> list[ReviewImage]:
    """The least certain first. An image that somebody has worked on is never left out."""
    ranked = sorted(images, key=_lowest_confidence)
    return [image for place, image in enumerate(ranked) if place < MAX_IMAGES or image.edits]


def _lowest_confidence(image: ReviewImage) -> float:
    return min((offer.confidence for offer in image.offers if offer.confidence is not None), default=math.inf)


def _thumbnails_by_checksum(images: Sequence[ReviewImage]) -> dict[str, str]:
    paths = {image.checksum: image.path for image in images if image.path}
    side = min(_MAX_SIDE, math.isqrt(_TOTAL_PIXELS // len(images)))
    thumbnails = make_thumbnails(list(paths.values()), side)
    return {checksum: thumbnail.webp for checksum, thumbnail in zip(paths, thumbnails, strict=True) if thumbnail}
