"""Packs the report's gallery. `report.js` unpacks it.

All text is one compressed JSON value, which the page searches. Each image also has a line, `width,height,webp,weights`,
that the page unpacks only when it shows the image. Both are base64, so no caption can end the element that holds it.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import short_list
from ...infer.explain.explanation import Explanation
from ..common.templates import deflated
from ..common.thumbnails import make_thumbnails

MOST_IMAGES = 500
SIDE = 320  # pixels, about the width of a card
_BRIGHTEST = 63  # a patch's weight at the word's peak
_PARTS = ("patches", "objects", "concepts", "gate")


@dataclass(frozen=True, kw_only=True)
class GalleryImage:
    rank: int  # from 1
    file: str
    path: Path
    context: dict[str, str]  # the values that the runs read
    references: list[str]
    captions: list[str]  # one for each run
    ciders: list[float]
    explanation: Explanation  # of the first caption


@dataclass(frozen=True)
class Gallery:
    text: str
    lines: str
    parts: list[str]  # those of patches, objects, concepts and gate that the model has
    notes: list[str]  # what was left out


def choose_ranks(total: int) -> list[int]:
    """The ranks, from 1, of the images that the gallery holds: at even steps, with the best and the worst."""
    return np.linspace(1, total, min(total, MOST_IMAGES)).round().astype(int).tolist()


def pack(entries: Sequence[GalleryImage], total: int) -> Gallery:
    """`entries` are some or all of `total` images."""
    parts = [part for part in _PARTS if any(getattr(entry.explanation, part) is not None for entry in entries)]
    lines = []
    unreadable = []
    for entry, thumbnail in zip(entries, make_thumbnails([entry.path for entry in entries], SIDE), strict=True):
        weights = _pack_weights(entry.explanation)
        if thumbnail:
            width, height = thumbnail.size
            lines.append(f"{width},{height},{thumbnail.webp},{weights}")
        else:
            lines.append(f"0,0,,{weights}")
            unreadable.append(entry.file)

    notes = []
    if len(entries) < total:
        notes.append(
            f"The gallery holds {len(entries):,} of the {total:,} images, taken at even steps from best to worst. "
            "Scores and statistics count them all."
        )
    if unreadable:
        boxes = ", and their boxes are scaled to fill the frame" if "objects" in parts else ""
        notes.append(
            f"{len(unreadable):,} of the images could not be read ({short_list(unreadable, 3)}){boxes}. "
            "Name their folder with --images."
        )
    text = deflated(json.dumps(list(map(_record, entries))).encode())
    return Gallery(text, "\n".join(lines), parts, notes)


def _record(entry: GalleryImage) -> dict[str, Any]:
    shown = entry.explanation
    boxes = np.zeros((0, 4)) if shown.objects is None or shown.boxes is None else shown.boxes
    return {
        "rank": entry.rank,
        "file": entry.file,
        "context": [f"{name}: {value}" for name, value in entry.context.items() if value],
        "references": entry.references,
        "captions": entry.captions,
        "ciders": [round(100 * value, 1) for value in entry.ciders],
        "words": shown.words,
        "side": 0 if shown.patches is None else math.isqrt(shown.patches.shape[1]),
        "boxes": np.nan_to_num(boxes, posinf=0, neginf=0).round().astype(int).tolist(),
        "labels": shown.labels,
        "concepts": [] if shown.concepts is None else shown.concept_words,
        "gate": shown.gate is not None,
    }


def _pack_weights(shown: Explanation) -> str:
    """Bytes: [words, cells] up to each word's peak, then in percent [words, K], [words, C] and [words]."""
    blocks = []
    if shown.patches is not None:
        patches = np.nan_to_num(shown.patches[:, : math.isqrt(shown.patches.shape[1]) ** 2])
        blocks.append(_BRIGHTEST * patches / patches.max(axis=1, keepdims=True).clip(1e-12))
    objects = None if shown.boxes is None else shown.objects
    gate = None if shown.gate is None else shown.gate.mean(axis=1)
    blocks += [100 * np.nan_to_num(shares) for shares in (objects, shown.concepts, gate) if shares is not None]
    content = b"".join(block.round().clip(0, 100).astype(np.uint8).tobytes() for block in blocks)
    return deflated(content) if content else ""
