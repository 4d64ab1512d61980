"""Gives every image a split, the same on every machine and as the data set grows."""

import hashlib
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace

from ..core.errors import CapError, require, short_list
from ..core.files import digest
from .entries import Annotations, Entry, Part, counted
from .formats import karpathy
from .names import coco_id, folded, id_key, match_names, split_of_folder, without_suffix
from .settings import DEFAULTS, DatasetSettings

_SHARE = 0.05  # of val, and of test
_FLICKR8K_LISTS = {"7da0a3a6093b", "cd71d17d0c06", "c5287ca59d6e"}  # digests of the official lists' sorted names

Splits = dict[str, str]  # by file


def decide_splits(
    parts: Sequence[Part],
    entries: list[Entry],
    present: Container[str] | None = None,
    settings: DatasetSettings = DEFAULTS,
    *,
    stray_lists: bool = False,
) -> Annotations:
    """The entries with the splits that the files state. Given the photographs `present`, also decides the others.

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
    splits, sources = _stated(stating), _sources(stating)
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
            sources.append("the photographs' folders")
        if any(entry.captions for entry in entries):
            usable = [entry for entry in entries if entry.captions or splits.get(entry.file) == "test"]
            stated = _by_groups(usable, splits)
            splits |= _by_hash(usable, stated, present, settings, notices)
            if not stated or any(splits[file] != split for file, split in stated.items()):
                sources.append(f"a hash of the {_basis(usable)}")
        else:
            splits = {entry.file: "test" for entry in entries} | splits
    official = {part.path for part in parts if _is_karpathys(part)}
    is_karpathys = bool(stating) and all(part.path in official for part in stating)
    entries = [entry.placed(entry.file, splits.get(entry.file)) for entry in entries]
    return Annotations(entries, is_karpathys and not (settings.val_share or settings.test_share), notices, sources)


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
    names, files = [entry.file for entry in part.entries], [entry.file for entry in entries]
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
        unknown += [] if meant else [entry.file]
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
    """Only if every photograph's folder names a split: beside `bus/` and `car/`, `train/` is none."""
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


def _by_hash(
    entries: list[Entry], stated: Splits, present: Container[str], settings: DatasetSettings, notices: list[str]
) -> Splits:
    """Sets the splits that are missing, and makes sure that training has something to validate on."""
    val, test = _shares(set(stated.values()), settings)
    if len(stated) == len(entries) and not val and not test:
        return stated
    keys = (f"group {entry.group}" if entry.group else folded(without_suffix(entry.written)) for entry in entries)
    place = {entry.file: _fraction(key) for entry, key in zip(entries, keys, strict=True)}
    splits = dict.fromkeys(place, "train") | stated
    train = [file for file in place if splits[file] == "train"]
    if stated and (unsplit := [file for file in place if file not in stated]):
        notices.append(f"{counted(len(unsplit), 'image')} without a split went to train: {short_list(unsplit, 3)}.")

    drawn = {file: "val" if place[file] < val else "test" for file in train if place[file] < val + test}
    left = {place[file] for file in train if file in present and file not in drawn}
    has_val = any(split == "val" and file in present for file, split in drawn.items())
    if len(left) < (2 if val and not has_val else 1):  # too few to spare any
        drawn, has_val = {}, False
        left = {place[file] for file in train if file in present}
    basis = _basis(entries)
    if not stated:
        shares = f"{100 * (1 - val - test):g}% train, {100 * val:g}% val, {100 * test:g}% test"
        flags = "--val-share and --test-share change that."
        notices.append(f"The data has no split, so its {basis} decide: about {shares}. {flags}")
    for split, share in (("val", val), ("test", test)):
        if stated and split in drawn.values():
            notices.append(
                f"The data has no {split} split, so {100 * share:g}% of train, chosen by {basis}, became {split}."
            )
    if val and not has_val and len(left) > 1:
        lowest = min(left)
        lent = [file for file in train if place[file] == lowest]
        drawn |= dict.fromkeys(lent, "val")
        notices.append(
            f"Nothing fell to val, so it takes {short_list(lent, 3)} from train until it has images of its own."
        )
    return splits | drawn


def _shares(stated: set[str], settings: DatasetSettings) -> tuple[float, float]:
    """How much of train goes to val and to test. The data's own split is never drawn again."""
    for split, share in (("val", settings.val_share), ("test", settings.test_share)):
        problem = f"--{split}-share: the data has a {split} split of its own, which is kept. Leave the flag out."
        require(share is None or split not in stated, problem)
    usual_val, usual_test = 0 if "val" in stated else _SHARE, 0 if stated else _SHARE
    val = usual_val if settings.val_share is None else settings.val_share
    test = usual_test if settings.test_share is None else settings.test_share
    return val, test


def _basis(entries: list[Entry]) -> str:
    return "groups" if any(entry.group for entry in entries) else "file names"


def _fraction(key: str) -> float:
    """A number in [0, 1) that depends on nothing but `key`."""
    return int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:6]) / (1 << 48)


def spread(entries: list[Entry], count: int) -> list[Entry]:
    """Keeps `count` entries, in their order: one from each split while that allows, the rest in proportion."""
    if count >= len(entries):
        return entries
    splits = [[entry for entry in entries if entry.split == split] for split in ("train", "val", "test")]
    # Each split's k-th image is due at k / size, so a larger count keeps all that a smaller one did.
    due = [
        (rank / len(members), order, entry.file)
        for order, members in enumerate(splits)
        for rank, entry in enumerate(sorted(members, key=lambda entry: _fraction(f"limit {entry.file}")))
    ]
    kept = {file for _, _, file in sorted(due)[:count]}
    return [entry for entry in entries if entry.file in kept]
