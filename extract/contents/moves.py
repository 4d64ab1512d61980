"""Following a source's folder to its new place."""

import os
from collections.abc import Sequence
from pathlib import Path

from ...core.store.index import Source
from ...core.store.records import ImageRecord
from ...dataset.packed import is_packed
from .fingerprints import Fingerprints

_SAMPLES = 16


def recognise_move(
    sources: Sequence[Source], records: Sequence[ImageRecord], folder: Path, fingerprints: Fingerprints
) -> list[Source]:
    """The sources with their new paths, if one's folder has gone and most of its images are now in `folder`."""
    for number, source in enumerate(sources):
        if not source.folder or os.path.exists(source.folder):
            continue
        moved = [follow_move(other, source, os.path.abspath(folder)) for other in sources]
        own = [record for record in records if record.present and record.source == number]
        sample = own[:: max(1, len(own) // _SAMPLES)]
        found = fingerprints.of([Path(moved[number].root or "") / record.file for record in sample])
        same = sum(record.checksum == file.checksum for record, file in zip(sample, found, strict=True))
        if same > len(sample) / 2 and not lies_apart(source):
            return moved
    return list(sources)


def lies_apart(source: Source) -> bool:
    """Whether `--images` named the images' folder."""
    if not source.folder or not source.root:
        return False
    own = os.path.dirname(source.folder) if is_packed(source.folder) else source.folder
    return source.root not in (own, source.folder)


def moved_path(path: str, old: Source, folder: str) -> str:
    """Where `path` is, now that the source is at `folder`. What lay inside has moved; what lay beside it may have."""
    old_folder = old.folder or ""
    inside = Path(path).is_relative_to(old_folder)
    if not inside and (os.path.exists(path) or Path(path).anchor != Path(old_folder).anchor):
        return path
    moved = os.path.normpath(os.path.join(folder, os.path.relpath(path, old_folder)))
    return moved if inside or os.path.exists(moved) else path


def follow_move(other: Source, old: Source, folder: str) -> Source:
    """`other` with the paths that went along when the source `old` moved to `folder`."""

    def follow(path: str) -> str:
        return path if os.path.exists(path) else moved_path(path, old, folder)

    return other.with_paths(follow)
