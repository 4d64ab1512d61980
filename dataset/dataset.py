"""A folder to a data set: its photographs, each with its captions and split."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..core import limits
from ..core.console import printable
from ..core.errors import CapError, require, short_list
from .discovery.search import discover, not_named
from .entries import Entry, Part, Skipped, counted
from .folders import Folder, list_files, list_photographs, with_packed, without_nested_copies
from .merging import merge
from .names import is_photograph
from .packed import is_packed
from .reading import Reader
from .settings import DEFAULTS, DatasetSettings
from .splits import decide_splits, spread
from .summary import summarise_reading

__all__ = ["Dataset", "find_dataset", "list_photographs"]


@dataclass(frozen=True)
class Dataset:
    root: Path  # absolute; each image's `file` is relative to it
    images: list[Entry]  # sorted by file
    skipped: list[Skipped] = field(default_factory=list)
    karpathy: bool = False  # whether the split is Karpathy's
    sources: list[Path] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def find_dataset(
    folder: Path,
    settings: DatasetSettings = DEFAULTS,
    *,
    annotations: Sequence[Path] = (),
    images: Path | None = None,
    limit: int | None = None,
    need_photographs: bool = True,
) -> Dataset:
    """Finds annotations, split lists and photographs under `folder`, unless `annotations` or `images` name them.

    `folder` may also be one tar or Parquet file. The data set's notices begin with an account of how it was read.
    """
    require(limit is None or limit > 0, f"--limit {limit}: must be at least 1.")
    folder, only = Path(os.path.abspath(folder)), None
    if is_packed(folder) and folder.is_file():
        folder, only = folder.parent, [folder.name]
    root = Path(os.path.abspath(images or folder))
    files = []
    if need_photographs:
        files = without_nested_copies(with_packed(root, only if only and not images else list_files(root)))
    # The store keeps names as UTF-8, which a name from an old archive may not be.
    misnamed = {file for file in files if is_photograph(file) and re.search("[\ud800-\udfff]", file)}
    skipped = [Skipped(printable(file), "the name is not UTF-8") for file in sorted(misnamed)]
    photographs = Folder(root, (file for file in files if file not in misnamed)) if need_photographs else None

    reader = Reader(settings)
    if annotations:
        paths = dict.fromkeys(Path(os.path.abspath(path)) for path in annotations)
        parts = [reader.part(path, folder) for path in paths]
        passed_over = not_named(photographs, paths) if photographs else []
        parts = [photographs.locate(part) for part in parts] if photographs else parts
    else:
        searched = photographs if photographs and root == folder else Folder(folder, only or list_files(folder))
        parts, passed_over = discover(searched, photographs, reader)
    reader.finish()
    if parts:
        begun = Dataset(root, [], skipped, notices=passed_over)
        return _captioned(begun, parts, photographs, settings, limit, stray_lists=not annotations)
    if photographs is None:
        raise CapError("\n".join([f"{folder}: holds no annotations. Name them with --annotations.", *passed_over]))
    found = [Entry(file, split="test") for file in photographs.photographs]
    problem = f"{root}: holds no photographs. Check the path, or name their folder with --images."
    require(found, "\n".join([problem, *passed_over]))
    notices = ["Found no captions, so all photographs form one test split.", *passed_over]
    return Dataset(root, spread(found, limit or len(found)), skipped, notices=notices)


def _captioned(
    begun: Dataset,
    parts: list[Part],
    photographs: Folder | None,
    settings: DatasetSettings,
    limit: int | None,
    stray_lists: bool,
) -> Dataset:
    """Gives the entries their splits, and sorts them into the data set's images and those it skips."""
    entries = sorted(merge(parts), key=lambda entry: entry.file)
    annotated = {entry.file for part in parts if not part.is_list for entry in part.entries}
    present = annotated & photographs.files.keys() if photographs else annotated
    if limit and limit <= len(present):
        entries = [entry for entry in entries if entry.file in present]  # a partial download is enough to try
    decided = decide_splits(parts, entries, present, settings, stray_lists=stray_lists)
    entries, notices, skipped = decided.entries, begun.notices + decided.notices, list(begun.skipped)
    if any(entry.captions for entry in entries):
        # Only a test split is of use without captions: for a server that keeps the references.
        skipped += [Skipped(e.file, "no caption", e.split) for e in entries if not e.captions and e.split != "test"]
        entries = [entry for entry in entries if entry.captions or entry.split == "test"]

    here = [entry for entry in entries if entry.file in present]
    absent = [entry for entry in entries if entry.file not in present]
    if limit:
        here = spread(here, limit)
        absent = absent[: limit - len(here)]
    if not here or limits.too_many_failures(len(absent), len(here) + len(absent)):
        remedy = f", or try those that are here with --limit {len(here)}" if here else ""
        raise CapError(
            f"{begun.root}: lacks {len(absent):,} of the {counted(len(here) + len(absent), 'photograph')} named in "
            f"{short_list(part.path.name for part in parts)}, "
            f"such as {short_list((entry.file for entry in absent), 3)}. "
            f"Name their folder with --images{remedy}."
        )
    skipped += [Skipped(entry.file, "no such file", entry.split) for entry in absent]
    if any(entry.captions for entry in here) and not any(entry.split == "train" for entry in here):
        notices.append("No image is in train. A split named in a file's or folder's name holds for all in it.")
    if photographs and (unnamed := [file for file in photographs.photographs if file not in annotated]):
        notices.append(f"Left out {counted(len(unnamed), 'photograph')} without captions: {short_list(unnamed, 3)}.")
    notices = summarise_reading(parts, here, decided.split_from) + notices
    return Dataset(begun.root, here, skipped, decided.karpathy, [part.path for part in parts], notices)
