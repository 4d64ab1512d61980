"""Decides between files that have been read: which are about this folder's images, and which contradict each other."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...core.errors import CapError, require, shell_command, short_list
from ..entries import Entry, Part
from ..folders import Folder
from ..merging import caption_key
from ..names import coco_id


def is_persons(part: Part) -> bool:
    """Whether a person wrote the file, as opposed to a model or the review page."""
    return not part.is_review and any(entry.captions and not entry.review for entry in part.entries)


def about_these_images(parts: list[Part], images: Folder | None) -> list[Part]:
    """Drops files about images that are not here, as COCO's archives have for other years and splits."""
    if images is None:
        return [part for part in parts if part.has_text]

    def is_same_year(part: Part) -> bool:
        here = (entry for entry in part.entries if entry.file in images.files)
        return any(coco_id(entry.file) == coco_id(entry.written) for entry in here)

    parts = [part for part in parts if images.count(part)]
    return list(filter(is_same_year, parts)) or parts


def choose_karpathy(parts: list[Part], images: Folder | None, root: Path) -> Part:
    """His archive holds three data sets."""
    if images:
        return max(parts, key=images.count)
    named = [part for part in parts if part.path.stem.removeprefix("dataset_") in root.name.lower()] or parts
    problem = f"{root}: holds several data sets ({short_list(part.path.name for part in parts)})."
    require(len(named) == 1, f"{problem} Name one with --annotations.")
    return named[0]


def supplement(parts: list[Part], images: Folder | None) -> list[Part]:
    """Beside a person's captions, what a model wrote only fills in: it states no split, and misses no image."""
    if not any(map(is_persons, parts)):
        return parts

    def reduced(part: Part) -> Part:
        if part.is_review or is_persons(part) or not part.has_text:
            return part
        here = tuple(entry for entry in part.entries if images is None or entry.file in images.files)
        return replace(part, entries=here or part.entries, hint=None)

    return list(map(reduced, parts))


def refuse_rivals(parts: Sequence[Part]) -> None:
    """Two files with different captions for the same images are versions, and merging them would hide that."""
    if len(parts) < 2:
        return
    first: dict[str, tuple[Part, list[Entry]]] = {}
    for part in parts:
        by_file: dict[str, list[Entry]] = defaultdict(list)
        for entry in part.entries:
            if entry.captions:
                by_file[entry.file].append(entry)
        # Files of different splits are left to the check for one image in two splits.
        shared = [file for file in by_file if file in first and first[file][0].hint in (None, part.hint)]
        differing = [file for file in shared if _contradict(first[file][1], by_file[file])]
        if len(differing) > len(shared) / 1000:  # published copies of one data set differ in a few captions
            raise _rivalry(first[differing[0]][0], part, differing)
        for file, entries in by_file.items():
            first.setdefault(file, (part, entries))


def _contradict(ours: list[Entry], theirs: list[Entry]) -> bool:
    """A review does not contradict the captions that it corrects, nor an earlier review."""
    our_captions, their_captions = (
        {caption_key(text) for entry in entries for text in entry.captions} for entries in (ours, theirs)
    )
    reviews = [entry.review for entry in (ours[0], theirs[0]) if entry.review]
    if len({review.checked_at for review in reviews}) == 2:
        return False
    shown = {caption_key(text) for review in reviews for text in review.shown}
    is_correction = len(reviews) == 1 and shown & (their_captions if ours[0].review else our_captions)
    return our_captions != their_captions and not is_correction


def _rivalry(first: Part, second: Part, images: list[str]) -> CapError:
    names = ["the files beside the images" if part.path.is_dir() else str(part.path) for part in (first, second)]
    choices = [
        f"--caption-column {'txt' if any(part.path.rglob('*.txt')) else 'caption'}"
        if part.path.is_dir()
        else shell_command("--annotations", part.path)
        for part in (first, second)
    ]
    both = "" if first.path.is_dir() or second.path.is_dir() else ", or give both to merge them"
    return CapError(
        f"{names[0]} and {names[1]} give different captions for {short_list(images, 3)}. "
        f"Choose with {choices[0]} or {choices[1]}{both}."
    )
