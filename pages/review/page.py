"""`cap review`: from a file of captions to the page.

The page holds all text as one compressed JSON value. The thumbnails follow the script, the first card's first, so the
page can be used before the browser has read them all.
"""

import json
import math
import os
from pathlib import Path
from typing import Any

from ...core.console import notice
from ...core.errors import short_list
from ...core.files import digest
from ...core.outputs import check_output, write_output
from ...dataset import ReadSettings
from ..common.templates import deflated, fill
from ..common.thumbnails import thumbnails
from .captions import Item, read_items

MOST_CAPTIONS = 20_000
THUMBNAIL_BYTES = 50_000_000


def write_review(
    captions: Path, out: Path, images: Path | None, settings: ReadSettings, overwrite: bool = False
) -> None:
    check_output(out, overwrite)
    items = read_items(captions, images, settings)
    items.sort(key=lambda item: math.inf if item.confidence is None else item.confidence)
    shown, ranked, notes = items[:MOST_CAPTIONS], items[0].confidence is not None, []
    if not ranked:
        notes.append("The captions are in the file's order. `cap caption --confidence` puts the doubtful ones first.")
    if len(shown) < len(items):
        notes.append(f"The page, and the file that it saves, hold the first {len(shown):,} of {len(items):,} captions.")

    photographs = list(dict.fromkeys(item.photograph for item in shown if item.photograph))
    made, _ = thumbnails(photographs, THUMBNAIL_BYTES)
    webps = {path: each.webp for path, each in zip(photographs, made, strict=True) if each}
    if lost := dict.fromkeys(item.file for item in shown if item.photograph not in webps):
        notes.append(f"{len(lost):,} of the photographs are missing or cannot be read ({short_list(lost, 3)}).")
    numbers = {path: number for number, path in enumerate(webps)}
    entries = [_entry(item, numbers.get(item.photograph) if item.photograph else None) for item in shown]
    text = json.dumps({"name": f"{captions.stem.removesuffix('-reviewed')}-reviewed.csv", "entries": entries})

    page = fill(
        "review/review.html",
        name=captions.name,
        count=len(shown),
        ranked=ranked,
        notes=notes,
        text=deflated(text.encode()),
        thumbnails=webps.values(),
        styles=["review/review.css"],
        scripts=["review/review.js"],
    )
    write_output(out, page, overwrite)
    for note in notes:
        notice(note)


def _entry(item: Item, thumbnail: int | None) -> dict[str, Any]:
    return {
        "key": digest([os.path.abspath(item.photograph or item.file), item.caption], 16),
        "file": item.file,
        "thumbnail": thumbnail,
        "confidence": item.confidence,
        "split": item.split,
        "given": {"caption": item.caption, "status": item.status},
    }
