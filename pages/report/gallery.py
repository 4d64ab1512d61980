"""Packs the report's gallery into a number of bytes. `report.js` unpacks it.

All text is one compressed JSON value, which the page searches. Each image also has a line, `width,height,webp,weights`,
that the page unpacks only when it shows the image. Both are base64, so no caption can end the element that holds it.
"""

import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import short_list
from ...dataset.packed import photograph_exists
from ...infer.explain.explanation import Explanation
from ..common.templates import deflated
from ..common.thumbnails import evenly, thumbnails

MOST_IMAGES = 10_000
_SHADES = (64, 16, 8, 4)  # of a patch's attention; fewer compress better
_ATTENTION_SHARE = 0.25  # of the budget, beyond which shades are given up
_LEAST_THUMBNAIL = 1200  # about 80 pixels; below that, fewer images serve better than smaller ones
_LINE = 24  # a line's sizes and separators
_SHARP = 320  # pixels, about the width of a card
_SAMPLE = 100


@dataclass(frozen=True, kw_only=True)
class GalleryImage:
    rank: int  # from 1
    file: str
    references: list[str]
    captions: list[str]  # one for each run
    ciders: list[float]
    explanation: Explanation  # of the first caption


@dataclass(frozen=True)
class Gallery:
    text: str
    lines: str
    parts: list[str]  # those of patches, objects, concepts and gate that the model has
    notes: list[str]  # what was left out or thinned


def pack(entries: Sequence[GalleryImage], total: int, photographs: Path | None, budget: int) -> Gallery:
    """`entries` are some or all of `total` images. The text and the lines together take at most `budget` bytes."""
    parts = [name for name in ("patches", "objects", "concepts", "gate") if _any_has(entries, name)]
    shades = _choose_shades(entries, budget)
    pictured = {entry.file for entry in entries if photographs and photograph_exists(photographs / entry.file)}
    kept = list(entries)
    while True:
        text = deflated(json.dumps({"shades": shades, "entries": list(map(_record, kept))}).encode())
        weights = [_weights(entry.explanation, shades) for entry in kept]
        spent = len(text) + sum(map(len, weights)) + _LINE * len(kept)
        needed = spent + _LEAST_THUMBNAIL * sum(entry.file in pictured for entry in kept)
        if needed <= budget or not kept:
            break
        kept = evenly(kept, int(0.98 * len(kept) * max(budget, 0) / needed))

    made, side = [None] * len(kept), 0
    if photographs and pictured:
        made, side = thumbnails([photographs / entry.file for entry in kept], budget - spent)
    lines = [
        f"{each.size[0]},{each.size[1]},{each.webp},{own}" if each else f"0,0,,{own}"
        for each, own in zip(made, weights, strict=True)
    ]

    notes = []
    if len(kept) < total:
        notes.append(
            f"To keep the file small, the gallery holds {len(kept):,} of the {total:,} images, taken at even steps "
            "from best to worst. Scores and statistics count them all."
        )
    if 0 < side < _SHARP and any(each and max(each.size) > side for each in made):
        notes.append(f"To keep the file small, photographs are reduced to {side} pixels.")
    if "patches" in parts and shades < _SHADES[0]:
        notes.append(f"Attention on patches is rounded to {shades} shades.")
    if lost := [entry.file for entry, each in zip(kept, made, strict=True) if not each]:
        boxes = ", and their boxes are scaled to fill the frame" if "objects" in parts else ""
        notes.append(
            f"{len(lost):,} of the photographs could not be read ({short_list(lost, 3)}){boxes}. "
            "Name their folder with --images."
        )
    return Gallery(text, "\n".join(lines), parts, notes)


def _any_has(entries: Sequence[GalleryImage], part: str) -> bool:
    return any(getattr(entry.explanation, part) is not None for entry in entries)


def _choose_shades(entries: Sequence[GalleryImage], budget: int) -> int:
    sample = evenly(entries, _SAMPLE)
    for shades in _SHADES:
        size = sum(len(_weights(entry.explanation, shades)) for entry in sample)
        if size * len(entries) <= _ATTENTION_SHARE * budget * len(sample):
            return shades
    return _SHADES[-1]


def _record(entry: GalleryImage) -> dict[str, Any]:
    shown = entry.explanation
    boxes = np.zeros((0, 4)) if shown.objects is None or shown.boxes is None else shown.boxes
    return {
        "rank": entry.rank,
        "file": entry.file,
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


def _weights(shown: Explanation, shades: int) -> str:
    """Bytes: [words, cells] in shades up to each word's peak, then in percent [words, K], [words, C] and [words]."""
    blocks = []
    if shown.patches is not None:
        patches = np.nan_to_num(shown.patches[:, : math.isqrt(shown.patches.shape[1]) ** 2])
        blocks.append((shades - 1) * patches / patches.max(axis=1, keepdims=True).clip(1e-12))
    objects = None if shown.boxes is None else shown.objects
    gate = None if shown.gate is None else shown.gate.mean(axis=1)
    blocks += [100 * np.nan_to_num(shares) for shares in (objects, shown.concepts, gate) if shares is not None]
    content = b"".join(block.round().clip(0, 100).astype(np.uint8).tobytes() for block in blocks)
    # Such noisy bytes have few repeats worth naming, unless most are zero.
    return min((deflated(content, way) for way in (zlib.Z_RLE, zlib.Z_HUFFMAN_ONLY)), key=len) if content else ""
