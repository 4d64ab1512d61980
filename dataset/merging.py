"""Joins what several files say into one entry a photograph."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..core.errors import CapError, require, some
from .entries import Entry, Part


def merge(parts: Sequence[Part]) -> list[Entry]:
    """Joins captions, ids and groups. Splits are left to `decide_splits`."""
    captioned = [part for part in parts if not part.is_list]
    require(captioned, f"{some(part.path for part in parts)}: only lists of images. Name the file of captions too.")
    joined: dict[str, Entry] = {}
    for part in captioned:
        earlier = dict(joined)
        for entry in part.entries:
            known = joined.get(entry.file)
            joined[entry.file] = _joined(part, known, entry, earlier.get(entry.file)) if known else entry
    files = defaultdict(list)
    for entry in joined.values():
        files[entry.id].append(entry.file)
    shared = [f"{id} ({some(names, 2)})" for id, names in files.items() if id is not None and len(names) > 1]
    remedy = "Give each its own id, or name only the annotation files that belong together."
    require(not shared, f"One id stands for two files: {some(shared, 3)}. {remedy}")
    return list(joined.values())


def words(caption: str) -> str:
    """Equal for copies of a caption that differ in case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", caption.casefold())


def _joined(part: Part, known: Entry, entry: Entry, earlier: Entry | None) -> Entry:
    for what, old, new in (("ids", known.id, entry.id), ("groups", known.group, entry.group)):
        if old is not None and new is not None and old != new:
            raise CapError(f"{part.path}, {entry.file}: one image with two {what}, {old} and {new}. Keep one.")
    # A file may repeat a caption, but one that an earlier file already gave is the same caption.
    given = set(map(words, earlier.captions if earlier else ()))
    captions = known.captions + tuple(caption for caption in entry.captions if words(caption) not in given)
    return replace(
        known, id=entry.id if known.id is None else known.id, captions=captions, group=known.group or entry.group
    )
