"""Joins what several files say into one entry a photograph."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..core.errors import CapError, require, short_list
from .entries import Entry, Part
from .packed import is_packed


def merge(parts: Sequence[Part]) -> list[Entry]:
    """Joins captions, ids and groups. Splits are left to `decide_splits`."""
    captioned = [part for part in parts if not part.is_list]
    remedy = "Name the file of captions too, or their column with --caption-column."
    require(captioned, f"{short_list(part.path for part in parts)}: only lists of images. {remedy}")
    joined: dict[str, Entry] = {}
    packed: dict[tuple[int, str], str] = {}
    for part in captioned:
        earlier = {entry.file: joined.get(entry.file) for entry in part.entries}
        for entry in part.entries:
            file = entry.file
            if entry.id is not None and is_packed(part.path):  # a photograph's rows may run on into the next file
                file = packed.setdefault((entry.id, file.rpartition("/")[2]), file)
            known = joined.get(file)
            joined[file] = _joined(part, known, entry, earlier[entry.file]) if known else entry
    files = defaultdict(list)
    for entry in joined.values():
        files[entry.id].append(entry.file)
    shared = [f"{id} ({short_list(names, 2)})" for id, names in files.items() if id is not None and len(names) > 1]
    remedy = "Give each its own id, or name only the annotation files that belong together."
    require(not shared, f"One id stands for two files: {short_list(shared, 3)}. {remedy}")
    # An `id` column may as well number the captions, or start again in each file.
    aliases = {(entry.file, entry.alias) for part in captioned for entry in part.entries if entry.alias is not None}
    if len({file for file, _ in aliases}) == len({alias for _, alias in aliases}) == len(aliases):
        return list(joined.values())
    return [replace(entry, alias=None) for entry in joined.values()]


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
