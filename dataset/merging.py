"""Joins what several files say into one entry for each image."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..core.errors import CapError, require, short_list
from .entries import Entry, Part
from .packed import is_packed


def merge(parts: Sequence[Part]) -> list[Entry]:
    """Joins captions, ids, groups and columns. Splits are left to `decide_splits`."""
    captioned = [part for part in parts if not part.is_list]
    remedy = "Name the file of captions too, or their column with --caption-column."
    require(captioned, f"{short_list(part.path for part in parts)}: only lists of images. {remedy}")
    joined: dict[str, Entry] = {}
    packed: dict[tuple[int, str], str] = {}
    # Reviews come first, so that only the newest one of an image is applied to the other files' captions.
    for part in sorted(captioned, key=lambda part: not part.is_review):
        earlier = {entry.file: joined.get(entry.file) for entry in part.entries}
        for entry in part.entries:
            file = entry.file
            if entry.id is not None and is_packed(part.path):  # an image's rows may run on into the next file
                file = packed.setdefault((entry.id, file.rpartition("/")[2]), file)
            known = joined.get(file)
            joined[file] = _join(part, known, entry, earlier[entry.file]) if known else entry
    entries = list(joined.values())
    _refuse_shared_ids(entries)
    return entries if _aliases_name_images(captioned) else [replace(entry, alias=None) for entry in entries]


def caption_key(caption: str) -> str:
    """Equal for copies of a caption that differ in case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", caption.casefold())


def _join(part: Part, known: Entry, entry: Entry, earlier: Entry | None) -> Entry:
    """Adds `entry` to what is `known` of its image. `earlier` is what was known before this file."""
    for what, old, new in (("ids", known.id, entry.id), ("groups", known.group, entry.group)):
        if old is not None and new is not None and old != new:
            raise CapError(f"{part.path}, {entry.file}: one image with two {what}, {old} and {new}. Keep one.")
    review = known.review or entry.review
    if earlier and known.review and entry.review and known.review.checked_at != entry.review.checked_at:
        newer, older = (entry, known) if entry.review.checked_at > known.review.checked_at else (known, entry)
        captions = newer.captions
        shown = (*known.review.shown, *entry.review.shown, *older.captions)
        review = max(known.review, entry.review, key=lambda review: review.checked_at)._replace(shown=shown)
    else:
        # A file may repeat a caption. One that an earlier file gave, or that a reviewer has corrected, is not added.
        seen = earlier.captions if earlier else ()
        corrected = known.review.shown if known.review and not entry.review else ()
        given = set(map(caption_key, (*seen, *corrected)))
        captions = known.captions + tuple(text for text in entry.captions if caption_key(text) not in given)
    human = set(map(caption_key, captions))
    unchecked = dict.fromkeys(() if review else known.machine_captions + entry.machine_captions)
    return replace(
        known,
        id=entry.id if known.id is None else known.id,
        captions=captions,
        group=known.group or entry.group,
        machine_captions=tuple(text for text in unchecked if caption_key(text) not in human),
        removed=bool(review) and not captions,
        columns={**entry.columns, **known.columns},
        review=review,
    )


def _refuse_shared_ids(entries: Sequence[Entry]) -> None:
    files = defaultdict(list)
    for entry in entries:
        files[entry.id].append(entry.file)
    shared = [f"{id} ({short_list(names, 2)})" for id, names in files.items() if id is not None and len(names) > 1]
    remedy = "Give each its own id, or name only the annotation files that belong together."
    require(not shared, f"One id stands for two files: {short_list(shared, 3)}. {remedy}")


def _aliases_name_images(parts: Sequence[Part]) -> bool:
    """An `id` column may as well number the captions, or start again in each file."""
    pairs = {(entry.file, entry.alias) for part in parts for entry in part.entries if entry.alias is not None}
    return len({file for file, _ in pairs}) == len({alias for _, alias in pairs}) == len(pairs)
