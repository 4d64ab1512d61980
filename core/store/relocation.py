"""A store that was moved or copied with its project folder finds the sources that came along."""

import os
from pathlib import Path

import numpy as np

from ..files import checksum
from .index import CHECKSUM_LENGTH, Index, Source

_SAMPLES = 5


def relocate_sources(index: Index, old_place: str, place: str) -> list[Source]:
    """The sources of an index that was written in the folder `old_place`, and is now in `place`."""

    def counterpart(path: str) -> str:
        on_one_drive = Path(path).anchor == Path(old_place).anchor
        return os.path.normpath(os.path.join(place, os.path.relpath(path, old_place))) if on_one_drive else path

    roots = {source.root for source in index.sources if source.root}
    came_along = {root: _holds_images(index, root, Path(counterpart(root))) for root in roots}

    def follow(path: str) -> str:
        # Another project may have a folder of the same name, with other images.
        root = next((str(folder) for folder in (Path(path), *Path(path).parents) if str(folder) in roots), None)
        follows = (root is None or came_along[root]) and os.path.exists(counterpart(path))
        return counterpart(path) if follows else path

    return [source.with_paths(follow) for source in index.sources]


def _holds_images(index: Index, root: str, folder: Path) -> bool:
    """Whether `folder` has some of the images that were in `root`."""
    numbers = [number for number, source in enumerate(index.sources) if source.root == root]
    rows = np.flatnonzero(np.isin(index.source_numbers, numbers))
    sample = rows[:: -max(1, len(rows) // _SAMPLES)]  # from the newest on, since a folder may be used again
    return not len(rows) or any(_is_image(folder / index.files[row], index.checksums[row]) for row in sample)


def _is_image(path: Path, expected: str) -> bool:
    if os.path.isfile(path):
        return os.access(path, os.R_OK) and checksum(path)[:CHECKSUM_LENGTH] == expected
    return any(map(os.path.isfile, path.parents))  # it lies in a tar or Parquet file
