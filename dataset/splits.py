"""The split that the data states. `extract/contents/splitting.py` draws one for the other images."""

import hashlib
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace

from ..core.errors import CapError, require, short_list
from ..core.files import digest
from .entries import Annotations, Entry, Part, counted
from .formats import karpathy
from .names import coco_id, id_key, match_names, split_of_folder

_FLICKR8K_LISTS = {"7da0a3a6093b", "cd71d17d0c06", "c5287ca59d6e"}  # digests of the official lists' sorted names

Splits = dict[str, str]  # by file


def decide_splits(
    parts: Sequence[Part],
    entries: list[Entry],
    present: Container[str] | None = None,
    *,
    stray_lists: bool = False,
) -> Annotations:
    """The entries with the splits that the files state. Given the images `present`, their folders count too.

    With `stray_lists`, lists that name none of the images are passed over rather than refused.
    """
    notices = [notice for part in parts for notice in part.notices]
    named = [part for part in parts if part.is_list]
    lists = [part for part in (_resolved(part, entries, notices) for part in named) if part.entries]
    problem = (
        f"{short_list(part.path for part in named)}: none of the listed images has captions. Are these the right lists?"
    )
    require(lists or not named or stray_lists, problem)
    # A list of the training images outranks file names: Karpathy's split takes most of `captions_val2014.json`.
    complete = any(entry.split == "train" for part in lists for entry in part.entries)
    stating = [replace(part, hint=None) if complete else part for part in parts if not part.is_list] + lists
    stating = [part for part in stating if part.hint or any(entry.split for entry in part.entries)]
    splits = _stated(stating)
    sources = _sources(stating)
    unlisted = [entry.file for entry in entries if entry.file not in splits]
    if complete and unlisted:
        notices.append(
            f"Left out {counted(len(unlisted), 'image')} that no split list names: {short_list(unlisted, 3)}."
        )
        entries = [entry for entry in entries if entry.file in splits]
    elif lists:
        splits |= dict.fromkeys(unlisted, "train")
    if present is not None:
        if by_folders := _by_folders([entry for entry in entries if entry.file not in splits], present):
            splits |= by_folders
            sources.append("the images' folders")
        splits |= _by_groups(entries, splits)
    official = {part.path for part in parts if _is_karpathys(part)}
    is_karpathys = bool(stating) and all(part.path in official for part in stating)
    entries = [entry.placed(entry.file, splits.get(entry.file)) for entry in entries]
    return Annotations(entries, is_karpathys, notices, sources)


def _sources(parts: list[Part]) -> list[str]:
    files = defaultdict(list)
    for part in parts:
        column = part.columns.split if part.columns else ""
        how = "the name or folder of " if part.hint else f'"{column}" in ' if column else ""
        files[how].append(part.path.name)
    return [how + short_list(names) for how, names in files.items()]


def _is_karpathys(part: Part) -> bool:
    if part.is_list:
        return digest(sorted(entry.file for entry in part.entries)) in _FLICKR8K_LISTS
    return part.format == karpathy.NAME and all(entry.split for entry in part.entries)


def _resolved(part: Part, entries: list[Entry], notices: list[str]) -> Part:
    """A list with the captioned images that it names, under their names there."""
    names = [entry.file for entry in part.entries]
    files = [entry.file for entry in entries]
    ids = [entry.key for entry in entries]
    if set(ids).isdisjoint(coco_id(name) or id_key(name) for name in names):
        ids = []  # then its numbers are file names, as Flickr30k's are
    matches = match_names([coco_id(name) or name for name in names], files, ids)
    if not any(matches) and all(entry.alias is not None for entry in part.entries):
        matches = match_names([str(entry.alias) for entry in part.entries], files)
    found, unknown = [], []
    for entry, rows in zip(part.entries, matches, strict=True):
        meant = [files[row] for row in rows]
        if len(meant) > 1:
            meant = [file for file in meant if split_of_folder(file) == entry.split] or meant
        if len(meant) > 1:
            raise CapError(f"{part.path}: {entry.file} could mean {short_list(meant)}. Write its folder and extension.")
        found += [entry.placed(file, entry.split) for file in meant]
        if not meant:
            unknown.append(entry.file)
    if unknown:
        notices.append(f"{part.path.name}: no captions for {counted(len(unknown), 'image')}: {short_list(unknown, 3)}.")
    return replace(part, entries=tuple(found))


def _stated(parts: list[Part]) -> Splits:
    splits: Splits = {}
    torn = {}
    for part in parts:
        for entry in part.entries:
            split = entry.split or part.hint
            if split and splits.setdefault(entry.file, split) != split:
                torn[entry.file] = f"{entry.file} ({splits[entry.file]}, and {split} in {part.path.name})"
    require(
        not torn, f"{counted(len(torn), 'image')} in two splits: {short_list(torn.values())}. Keep each in one split."
    )
    return splits


def _by_folders(entries: list[Entry], present: Container[str]) -> Splits:
    """Only if every image's folder names a split: beside `bus/` and `car/`, `train/` is none."""
    splits = {entry.file: split for entry in entries if (split := split_of_folder(entry.file))}
    here = [entry.file for entry in entries if entry.file in present]
    return splits if here and all(file in splits for file in here) else {}


def _by_groups(entries: list[Entry], splits: Splits) -> Splits:
    """The entries' splits, where an image without one follows its group."""
    groups: dict[str | None, set[str]] = defaultdict(set)
    for entry in entries:
        if entry.group and entry.file in splits:
            groups[entry.group].add(splits[entry.file])
    torn = [f"{group} ({' and '.join(sorted(names))})" for group, names in groups.items() if len(names) > 1]
    require(not torn, f"{counted(len(torn), 'group')} in two splits: {short_list(torn)}. Keep each group in one split.")
    own = {entry.file: splits[entry.file] for entry in entries if entry.file in splits}
    return own | {entry.file: split for entry in entries for split in groups.get(entry.group, ())}


def spread(entries: list[Entry], count: int | None) -> list[Entry]:
    """Keeps `count` entries, in their order: one from each split while that allows, the rest in proportion."""
    if count is None or count >= len(entries):
        return entries
    splits = [[entry for entry in entries if entry.split == split] for split in ("train", "val", "test", None)]
    # Each split's k-th image is due at k / size, so a larger count keeps all that a smaller one did.
    due = [
        (rank / len(members), order, entry.file)
        for order, members in enumerate(splits)
        for rank, entry in enumerate(sorted(members, key=lambda entry: stable_fraction(f"limit {entry.file}")))
    ]
    kept = {file for _, _, file in sorted(due)[:count]}
    return [entry for entry in entries if entry.file in kept]


def stable_fraction(key: str) -> float:
    """A number in [0, 1) that depends on nothing but `key`."""
    return int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:6]) / (1 << 48)
