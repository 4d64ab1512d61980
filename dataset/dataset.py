"""A folder to a data set: its photographs, each with its captions and split."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..core import limits
from ..core.console import printable
from ..core.errors import CapError, require, some
from . import Columns, Entry, Skipped
from .discovery import AnnotationFile, discover
from .entries import counted
from .merging import merge
from .names import folded, is_photograph, without_suffix
from .photographs import Photographs, list_files, list_photographs, without_nested_copies
from .reading import read_part
from .splits import fill_splits, split_by_folders, spread

__all__ = ["Dataset", "find_dataset", "list_photographs"]


@dataclass
class Dataset:
    root: Path  # absolute; each image's `file` is relative to it
    images: list[Entry]  # sorted by file
    skipped: list[Skipped] = field(default_factory=list)
    karpathy: bool = False  # whether the split is Karpathy's
    sources: list[Path] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def find_dataset(
    folder: Path,
    *,
    annotations: Sequence[Path] = (),
    images: Path | None = None,
    columns: Columns = Columns(),  # noqa: B008
    limit: int | None = None,
    need_photographs: bool = True,
) -> Dataset:
    """Finds annotations, split lists and photographs under `folder`, unless `annotations` or `images` name them."""
    require(limit is None or limit > 0, f"--limit {limit}: must be at least 1.")
    folder = Path(os.path.abspath(folder))
    dataset = Dataset(Path(os.path.abspath(images or folder)), [])
    files = [] if annotations else without_nested_copies(list_files(folder))
    photographs = None
    if need_photographs:
        listed = files if files and dataset.root == folder else without_nested_copies(list_files(dataset.root))
        # The store keeps names as UTF-8, which a name from an old archive may not be.
        misnamed = {file for file in listed if not file.isascii() and re.search("[\ud800-\udfff]", file)}
        dataset.skipped += [
            Skipped(printable(file), "the name is not UTF-8") for file in sorted(filter(is_photograph, misnamed))
        ]
        photographs = Photographs(dataset.root, (file for file in listed if file not in misnamed))

    if annotations:
        paths = dict.fromkeys(Path(os.path.abspath(path)) for path in annotations)
        sources = [AnnotationFile.of(read_part(path, columns, folder), photographs) for path in paths]
    else:
        sources = discover(folder, files, photographs, columns, dataset.notices)
    dataset.sources = [source.part.path for source in sources]

    if sources:
        written = _rename(sources)
        merged = merge([source.part for source in sources], stray_lists=not annotations)
        dataset.karpathy = merged.karpathy
        dataset.notices += merged.notices
        _fill(dataset, sorted(merged.entries, key=lambda entry: entry.file), written, photographs, limit)
    elif photographs:
        found = [Entry(file, split="test") for file in photographs.files if is_photograph(file)]
        require(found, f"{dataset.root}: holds no photographs. Check the path, or name their folder with --images.")
        dataset.images = spread(found, limit or len(found))
        dataset.notices.append("Found no captions, so all photographs form one test split.")
    else:
        raise CapError(f"{folder}: holds no annotations. Name them with --annotations.")
    return dataset


def _fill(
    dataset: Dataset, entries: list[Entry], written: dict[str, str], photographs: Photographs | None, limit: int | None
) -> None:
    """Gives the entries their splits, and sorts them into the data set's images and those it skips."""
    present = {entry.file for entry in entries if photographs is None or entry.file in photographs}
    if limit and limit <= len(present):
        entries = [entry for entry in entries if entry.file in present]  # a partial download is enough to try

    split_by_folders(entries, present)
    if any(entry.captions for entry in entries):
        # Only a test split is of use without captions: for a server that keeps the references.
        blank = {entry.file: entry.split for entry in entries if not entry.captions and entry.split != "test"}
        dataset.skipped += [Skipped(file, "no caption", split) for file, split in blank.items()]
        entries = [entry for entry in entries if entry.file not in blank]
    else:
        for entry in entries:
            entry.split = entry.split or "test"
    dataset.notices += fill_splits(entries, lambda entry: folded(without_suffix(written[entry.file])), present)

    here = [entry for entry in entries if entry.file in present]
    absent = [entry for entry in entries if entry.file not in present]
    if limit:
        here = spread(here, limit)
        absent = absent[: limit - len(here)]
    if not here or limits.too_many_failures(len(absent), len(here) + len(absent)):
        remedy = f", or try those that are here with --limit {len(here)}" if here else ""
        raise CapError(
            f"{dataset.root}: lacks {len(absent):,} of the {counted(len(here) + len(absent), 'photograph')} named in "
            f"{some(path.name for path in dataset.sources)}, such as {some((entry.file for entry in absent), 3)}. "
            f"Name their folder with --images{remedy}."
        )
    if any(entry.captions for entry in here) and not any(entry.split == "train" for entry in here):
        dataset.notices.append("No image is in train. A split named in a file's or folder's name holds for all in it.")
    dataset.images = here
    dataset.skipped += [Skipped(entry.file, "no such file", entry.split) for entry in absent]
    unnamed = [file for file in photographs.files if file not in written and is_photograph(file)] if photographs else []
    if unnamed:
        dataset.notices.append(f"Left out {counted(len(unnamed), 'photograph')} without captions: {some(unnamed, 3)}.")


def _rename(sources: list[AnnotationFile]) -> dict[str, str]:
    """Gives entries their photographs' paths. Returns the name as written for each: no move of a folder changes it."""
    written: dict[str, str] = {}
    for source in sources:
        if not source.part.lists:
            for entry, file in zip(source.part.entries, source.located, strict=True):
                name, entry.file = entry.file, file or entry.file
                written.setdefault(entry.file, name)
    return written
