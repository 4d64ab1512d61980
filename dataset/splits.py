"""Gives every image a split, the same on every machine and as the data set grows."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Container

from ..core.errors import require, some
from .entries import Entry, counted
from .names import split_of_folder

_SHARE = 0.05  # of val, and of test


def _fraction(key: str) -> float:
    """A number in [0, 1) that depends on nothing but `key`."""
    return int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:6]) / (1 << 48)


def split_by_folders(entries: list[Entry], present: Container[str]) -> None:
    """Reads splits from folders, if every photograph has one: beside `bus/` and `car/`, `train/` is no split."""
    unsplit = [entry for entry in entries if not entry.split]
    folders = {entry.file.rpartition("/")[0] for entry in unsplit if entry.file in present}
    named = {folder: split_of_folder(f"{folder}/") for folder in folders}
    if all(named.values()):
        for entry in unsplit:
            entry.split = named.get(entry.file.rpartition("/")[0])


def fill_splits(entries: list[Entry], name_of: Callable[[Entry], str], present: Container[str]) -> list[str]:
    """Sets the splits that are missing, and makes sure that training has something to validate on. Returns notices."""
    _split_by_groups(entries)
    notices = []

    def place(entry: Entry) -> float:
        return _fraction(f"group {entry.group}" if entry.group else name_of(entry))

    def usable(split: str) -> list[Entry]:
        return [entry for entry in entries if entry.split == split and entry.file in present]

    basis = "groups" if any(entry.group for entry in entries) else "file names"
    has_val = any(entry.split == "val" for entry in entries)
    unsplit = [entry for entry in entries if not entry.split]
    if len(unsplit) == len(entries):
        for entry in entries:
            at = place(entry)
            entry.split = "val" if at < _SHARE else "test" if at < 2 * _SHARE else "train"
        notices.append(f"The data has no split, so its {basis} decide: 90% train, 5% val, 5% test.")
        if len(set(map(place, usable("train")))) < (1 if usable("val") else 2):  # too few to spare any
            for entry in entries:
                entry.split = "train"
    else:
        for entry in unsplit:
            entry.split = "train"
        if unsplit:
            names = some((entry.file for entry in unsplit), 3)
            notices.append(f"{counted(len(unsplit), 'image')} without a split went to train: {names}.")
        if usable("train") and not has_val:
            carved = [entry for entry in entries if entry.split == "train" and place(entry) < _SHARE]
            if 0 < len(carved) < len(usable("train")):
                for entry in carved:
                    entry.split = "val"
                notices.append(f"The data has no val split, so 5% of train, chosen by {basis}, became val.")

    if not has_val and not usable("val"):
        places = {place(entry) for entry in usable("train")}
        if len(places) > 1:
            lowest = min(places)
            lent = [entry for entry in entries if entry.split == "train" and place(entry) == lowest]
            for entry in lent:
                entry.split = "val"
            names = some((entry.file for entry in lent), 3)
            notices.append(f"Nothing fell to val, so it takes {names} from train until it has images of its own.")
    return notices


def _split_by_groups(entries: list[Entry]) -> None:
    """An image without a split follows its group."""
    splits: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        if entry.group and entry.split:
            splits[entry.group].add(entry.split)
    torn = [f"{group} ({' and '.join(sorted(names))})" for group, names in splits.items() if len(names) > 1]
    require(not torn, f"{counted(len(torn), 'group')} in two splits: {some(torn)}. Keep each group in one split.")
    for entry in entries:
        if entry.group in splits:
            (entry.split,) = splits[entry.group]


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
