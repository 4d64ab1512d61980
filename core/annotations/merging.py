"""Joins what several files say into one entry a photograph."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ..errors import require, some
from .entries import Annotations, Entry, Part, counted
from .names import NameIndex, endings, number_in, without_suffix


def merge(parts: Sequence[Part]) -> Annotations:
    lists = [part for part in parts if part.lists]
    captioned = [part for part in parts if not part.lists]
    notices = [notice for part in parts for notice in part.notices]
    # A list of the training images outranks file names: Karpathy's split takes most of `captions_val2014.json`.
    complete = any(part.lists == "train" for part in lists)
    entries = _join(captioned, hints=not complete)
    deciding = [part for part in captioned if part.hint or any(entry.split for entry in part.entries)]
    if lists:
        deciding = lists + [part for part in deciding if not (complete and part.hint)]
        _apply_lists(entries, lists, notices)
        unlisted = [entry.file for entry in entries if not entry.split]
        if complete and unlisted:
            notices.append(f"Left out {counted(len(unlisted), 'image')} that no split list names: {some(unlisted, 3)}.")
            entries = [entry for entry in entries if entry.split]
        for entry in entries:
            entry.split = entry.split or "train"
    _check_ids(entries)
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
            entry.file: set(map(words, joined[entry.file].captions)) for entry in part.entries if entry.file in joined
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
    _refuse_two_splits(list(torn.values()))
    return list(joined.values())


def _apply_lists(entries: list[Entry], lists: Sequence[Part], notices: list[str]) -> None:
    by_file = {entry.file: entry for entry in entries}
    by_id = {entry.id: entry.file for entry in entries if entry.id is not None}
    index, torn = NameIndex(by_file), []
    for part in lists:
        unknown = []
        for name in (listed.file for listed in part.entries):
            number = number_in(name) if name.isdecimal() else None
            found = [by_id[number]] if number in by_id else _named(index, name) or index.numbered(number)
            if len(found) > 1:
                raise part.error(name, f"could mean {some(found)}. Write the folder and the extension too.")
            if not found:
                unknown.append(name)
                continue
            entry = by_file[found[0]]
            if entry.split and entry.split != part.lists:
                torn.append(f"{entry.file} ({entry.split}, and {part.lists} in {part.path.name})")
            entry.split = part.lists
        if unknown:
            notices.append(f"{part.path.name}: no captions for {counted(len(unknown), 'image')}: {some(unknown, 3)}.")
    _refuse_two_splits(torn)
    require(
        any(entry.split for entry in entries),
        f"{some(part.path for part in lists)}: none of the listed images has captions. Are these the right lists?",
    )


def _named(index: NameIndex, name: str) -> list[str]:
    """The list may give more of the path than the captions do, or an extension that they lack."""
    shorter = (form for ending in endings(name) for form in (ending, without_suffix(ending)))
    return index.find(name) or [form for form in shorter if form in index.paths][:1]


def _refuse_two_splits(torn: list[str]) -> None:
    require(not torn, f"{counted(len(torn), 'image')} in two splits: {some(torn)}. Keep each image in one split.")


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
