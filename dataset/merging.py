"""Joins what several files say into one entry a photograph."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ..core.errors import require, some
from .entries import Annotations, Entry, Part, counted
from .names import NameIndex, coco_id, endings, is_photograph, number_in, split_of_folder, without_suffix


def merge(parts: Sequence[Part], *, stray_lists: bool = False) -> Annotations:
    """With `stray_lists`, a list that names none of the images is passed over rather than refused."""
    captioned = [part for part in parts if not part.lists]
    require(captioned, f"{some(part.path for part in parts)}: only lists of images. Name the file of captions too.")
    notices = [notice for part in parts for notice in part.notices]
    lists = _resolve_lists([part for part in parts if part.lists], captioned, notices, stray_lists)
    # A list of the training images outranks file names: Karpathy's split takes most of `captions_val2014.json`.
    complete = any(part.lists == "train" for part in lists)
    entries = _join(captioned + lists, hints=not complete)
    unlisted = [entry.file for entry in entries if not entry.split]
    if complete and unlisted:
        notices.append(f"Left out {counted(len(unlisted), 'image')} that no split list names: {some(unlisted, 3)}.")
        entries = [entry for entry in entries if entry.split]
    for entry in entries if lists else ():
        entry.split = entry.split or "train"
    _check_ids(entries)
    deciding = lists + [
        part for part in captioned if (part.hint and not complete) or any(entry.split for entry in part.entries)
    ]
    return Annotations(entries, bool(deciding) and all(part.karpathy for part in deciding), notices)


def words(caption: str) -> str:
    """Equal for copies of a caption that differ in case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", caption.casefold())


def _join(parts: Sequence[Part], *, hints: bool) -> list[Entry]:
    joined: dict[str, Entry] = {}
    torn: dict[str, str] = {}
    for part in parts:
        # A file may repeat a caption, but one that another file already gave is the same caption.
        earlier = {
            entry.file: set(map(words, joined[entry.file].captions))
            for entry in part.entries
            if entry.captions and entry.file in joined
        }
        for entry in part.entries:
            split = entry.split or (part.hint if hints else None)
            known = joined.get(entry.file)
            if known is None:
                joined[entry.file] = Entry(entry.file, entry.id, split, list(entry.captions), entry.group)
                continue
            if split and known.split and split != known.split:
                torn[entry.file] = f"{entry.file} ({known.split}, and {split} in {part.path.name})"
            for what, old, new in (("ids", known.id, entry.id), ("groups", known.group, entry.group)):
                if old is not None and new is not None and old != new:
                    raise part.error(entry.file, f"one image with two {what}, {old} and {new}. Keep one.")
            known.id = entry.id if known.id is None else known.id
            known.split, known.group = known.split or split, known.group or entry.group
            given = earlier.get(entry.file)
            known.captions += [caption for caption in entry.captions if not given or words(caption) not in given]
    require(not torn, f"{counted(len(torn), 'image')} in two splits: {some(torn.values())}. Keep each in one split.")
    return list(joined.values())


def _resolve_lists(lists: list[Part], captioned: list[Part], notices: list[str], stray_lists: bool) -> list[Part]:
    """Rewrites each list to hold the captioned images that it names, under their names there."""
    entries = [entry for part in captioned for entry in part.entries] if lists else []
    by_id = {entry.id: entry.file for entry in entries if entry.id is not None}
    index = NameIndex(entry.file for entry in entries)
    for part in lists:
        names, part.entries, unknown = [entry.file for entry in part.entries], [], []
        for name in names:
            number = number_in(name) if name.isdecimal() else coco_id(name)
            found = [by_id[number]] if number in by_id else _named(index, name) or index.numbered(number)
            if len(found) > 1:
                found = [file for file in found if split_of_folder(file) == part.lists] or found
            if len(found) > 1:
                raise part.error(name, f"could mean {some(found)}. Write the folder and the extension too.")
            if found:
                part.entries.append(Entry(found[0], split=part.lists))
            else:
                unknown.append(name)
        if unknown:
            notices.append(f"{part.path.name}: no captions for {counted(len(unknown), 'image')}: {some(unknown, 3)}.")
    if any(part.entries for part in lists):
        return lists
    paths = some(part.path for part in lists)
    require(stray_lists or not lists, f"{paths}: none of the listed images has captions. Are these the right lists?")
    return []


def _named(index: NameIndex, name: str) -> list[str]:
    """The list may give more of the path than the captions do, or an extension that they lack."""
    if found := index.find(name):
        return found
    for form in (form for ending in endings(name) for form in (ending, without_suffix(ending))):
        if found := [file for file in index.find(form) if file.count("/") == form.count("/")]:
            # `1.png` in a list is not `1.jpg`.
            return [file for file in found if is_photograph(file) == is_photograph(form)]
    return []


def _check_ids(entries: list[Entry]) -> None:
    files = defaultdict(list)
    for entry in entries:
        if entry.id is not None:
            files[entry.id].append(entry.file)
    shared = [f"{id} ({some(names, 2)})" for id, names in files.items() if len(names) > 1]
    require(
        not shared,
        f"One id stands for two files: {some(shared, 3)}. Give each its own id, or name only the annotation files "
        "that belong together with --annotations.",
    )
