"""A folder to a data set: its images, each with its captions and the split that the data states."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core import limits
from ..core.console import printable
from ..core.errors import CapError, require, short_list
from .discovery.search import discover, not_named
from .entries import Entry, Part, Skipped, cell_text, counted
from .folders import Folder, below, list_files, with_packed, without_nested_copies
from .merging import merge
from .names import is_image, tidy
from .packed import is_packed
from .reading import Reader
from .settings import DEFAULTS, ReadSettings
from .splits import decide_splits, spread
from .summary import other_name_columns, summarise_reading


@dataclass(frozen=True)
class Dataset:
    root: Path  # absolute; each image's `file` is relative to it
    images: list[Entry]  # sorted by file
    skipped: list[Skipped] = field(default_factory=list)
    karpathy: bool = False  # whether the split is Karpathy's
    sources: list[Path] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    split_from: list[str] = field(default_factory=list)  # what states the split, in words
    unchecked: Mapping[str, Collection[str]] = field(default_factory=dict)  # captions that nobody checked, by file


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which of a folder's images and captions to take."""

    limit: int | None = None
    uncaptioned: bool = False  # take every image that has no caption
    also: Collection[str] = ()  # take these files even without a caption
    machine_captions: bool = False  # a model wrote the captions, except those that a person is known to have checked
    ignored: Collection[Path] = ()  # annotation files that a search must not find
    stored: Collection[Path] = ()  # images that the store has from elsewhere, so that none is said to be left out

    def takes_uncaptioned(self, file: str) -> bool:
        return self.uncaptioned or file in self.also


_CAPTIONED = Selection()


def find_dataset(
    folder: Path,
    settings: ReadSettings = DEFAULTS,
    *,
    annotations: Sequence[Path] = (),
    images: Path | None = None,
    selection: Selection = _CAPTIONED,
    need_images: bool = True,
) -> Dataset:
    """Finds annotations, split lists and images under `folder`, unless `annotations` or `images` name them.

    `folder` may also be one tar or Parquet file. The data set's notices begin with an account of how it was read.
    """
    folder, only = as_folder(folder)
    root = Path(os.path.abspath(images or folder))
    pictures, skipped = _list_images(root, None if images else only, selection) if need_images else (None, [])

    reader = Reader(settings)
    if annotations:
        paths = dict.fromkeys(Path(os.path.abspath(path)) for path in annotations)
        parts = [reader.part(path, folder) for path in paths]
        passed_over = not_named(pictures, paths) if pictures else []
        parts = [pictures.locate(part) for part in parts] if pictures else parts
    elif pictures and root == folder:
        parts, passed_over = discover(pictures, pictures, reader)
    else:
        searched = Folder(folder, _without_ignored(folder, only or list_files(folder), selection))
        parts, passed_over = discover(searched, pictures, reader)
    reader.finish()

    begun = Dataset(root, [], skipped, notices=passed_over, unchecked=_unchecked_rows(parts, settings))
    if parts:
        return _captioned(begun, parts, pictures, selection, stray_lists=not annotations)
    if pictures is None:
        raise CapError("\n".join([f"{folder}: holds no annotations. Name them with --annotations.", *passed_over]))
    problem = f"{root}: holds no images. Check the path, or name their folder with --images."
    require(pictures.images, "\n".join([problem, *passed_over]))
    found = spread([Entry(file) for file in pictures.images], selection.limit)
    return replace(begun, images=found, notices=["Found no captions.", *passed_over])


def as_folder(source: Path) -> tuple[Path, list[str] | None]:
    """The absolute folder. For a tar or Parquet file, the folder that holds it, and that file as the only one."""
    source = Path(os.path.abspath(source))
    return (source.parent, [source.name]) if is_packed(source) and source.is_file() else (source, None)


def _list_images(root: Path, only: list[str] | None, selection: Selection) -> tuple[Folder, list[Skipped]]:
    files = without_nested_copies(with_packed(root, _without_ignored(root, only or list_files(root), selection)))
    # The store keeps names as UTF-8, which a name from an old archive may not be.
    misnamed = {file for file in files if is_image(file) and re.search("[\ud800-\udfff]", file)}
    skipped = [Skipped(printable(file), "the name is not UTF-8") for file in sorted(misnamed)]
    return Folder(root, (file for file in files if file not in misnamed)), skipped


def _without_ignored(folder: Path, files: list[str], selection: Selection) -> list[str]:
    ignored = {below(path, folder) for path in selection.ignored if not is_packed(path)}
    return [file for file in files if file not in ignored]


def _captioned(
    begun: Dataset, parts: list[Part], pictures: Folder | None, selection: Selection, *, stray_lists: bool
) -> Dataset:
    """Sorts the annotated images into those of the data set and those that it skips."""
    limit = selection.limit
    if selection.machine_captions:
        parts = [_as_machine_captions(part) for part in parts]
    entries = sorted(merge(parts), key=lambda entry: entry.file)
    annotated = {entry.file for part in parts if not part.is_list for entry in part.entries}
    present = annotated & pictures.files.keys() if pictures else annotated
    if limit and limit <= len(present):
        entries = [entry for entry in entries if entry.file in present]  # a partial download is enough to try
    decided = decide_splits(parts, entries, present, stray_lists=stray_lists)
    notices = begun.notices + decided.notices
    entries = decided.entries if selection.machine_captions else _without_machine_captions(decided.entries, notices)
    entries, uncaptioned = _sort_out_uncaptioned(entries, selection)
    uncaptioned = [image for image in uncaptioned if begun.root / image.file not in selection.stored]

    here = [entry for entry in entries if entry.file in present]
    absent = [entry for entry in entries if entry.file not in present]
    if limit:
        here = spread(here, limit)
        absent = absent[: limit - len(here)]
    if not here or limits.too_many_failures(len(absent), len(here) + len(absent)):
        remedy = f", or try those that are here with --limit {len(here)}" if here else ""
        advice = other_name_columns(parts, pictures) or f" Name their folder with --images{remedy}."
        raise CapError(
            f"{begun.root}: lacks {len(absent):,} of the {counted(len(here) + len(absent), 'image')} named in "
            f"{short_list(part.path.name for part in parts)}, "
            f"such as {short_list((entry.file for entry in absent), 3)}.{advice}"
        )
    if any(entry.captions for entry in here) and all(entry.split in ("val", "test") for entry in here):
        notices.append("No image is in train. A split named in a file's or folder's name holds for all in it.")

    unnamed = [file for file in pictures.images if file not in annotated] if pictures else []
    untaken = (file for file in unnamed if not selection.takes_uncaptioned(file))
    if left_out := [file for file in untaken if begun.root / file not in selection.stored]:
        count = counted(len(left_out), "image")
        notices.append(f"Left out {count} without captions: {short_list(left_out, 3)}. --uncaptioned keeps them.")
    taken = [Entry(file) for file in unnamed if selection.takes_uncaptioned(file)]
    return Dataset(
        root=begun.root,
        images=sorted(here + spread(taken, limit and limit - len(here)), key=lambda entry: entry.file),
        skipped=begun.skipped + uncaptioned + [Skipped(entry.file, "no such file", entry.split) for entry in absent],
        karpathy=decided.karpathy,
        sources=[part.path for part in parts],
        notices=summarise_reading(parts, here) + notices,
        split_from=decided.split_from,
        unchecked=begun.unchecked,
    )


def _unchecked_rows(parts: Sequence[Part], settings: ReadSettings) -> dict[str, set[str]]:
    """A review's come from its records, since an entry with a checked row leaves its unchecked ones out."""
    rows = defaultdict(set)
    for part in parts:
        for entry in part.entries:
            if entry.machine_captions:
                rows[entry.file].update(entry.machine_captions)
        if part.is_review:
            files = {entry.written: entry.file for entry in part.entries}
            for record in Reader(settings).records(part.path):
                if record.status == "unchecked" and (file := files.get(tidy(cell_text(record.name)))):
                    rows[file].update(map(str, record.captions or ()))
    return dict(rows)


def _as_machine_captions(part: Part) -> Part:
    """A review file, or one in which cap knows its own captions, already says which of them are a person's."""
    if part.is_review or any(entry.machine_captions or entry.review for entry in part.entries):
        return part
    entries = (replace(entry, captions=(), machine_captions=entry.captions) for entry in part.entries)
    return replace(part, entries=tuple(entries))


def _without_machine_captions(entries: list[Entry], notices: list[str]) -> list[Entry]:
    if count := sum(len(entry.machine_captions) for entry in entries):
        notices.append(
            f"Left out {counted(count, 'caption')} that a model wrote and nobody has checked. "
            "--machine-captions trains on them."
        )
    return [replace(entry, machine_captions=()) if entry.machine_captions else entry for entry in entries]


def _sort_out_uncaptioned(entries: list[Entry], selection: Selection) -> tuple[list[Entry], list[Skipped]]:
    if not any(entry.captions or entry.machine_captions for entry in entries):
        return entries, []
    kept, skipped = [], []
    for entry in entries:
        # A test split is of use without captions too: for a server that keeps the references.
        if entry.captions or entry.machine_captions or entry.split == "test" or selection.takes_uncaptioned(entry.file):
            kept.append(entry)
        else:
            skipped.append(Skipped(entry.file, "no caption", entry.split))
    return kept, skipped
