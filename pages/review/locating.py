"""Finds the image that each row means. An image is known by its content, so it may have moved since its review."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...core.console import Progress
from ...core.errors import require, short_list
from ...core.files import digest
from ...core.store.index import image_checksum
from ...dataset import match_names
from ...dataset.folders import list_images
from ...dataset.packed import image_exists, open_image
from .rows import CaptionFile, CaptionRow


class LocatedRow(NamedTuple):
    row: CaptionRow
    checksum: str
    path: Path | None  # from the current folder; None if the image is missing


class ImageLocator:
    """Remembers the images that it has found, so that the rows of a later file can mean them."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._checksums: dict[Path, str] = {}
        self._paths: dict[str, Path] = {}

    def locate(self, file: CaptionFile) -> list[LocatedRow]:
        """All rows, except those whose image has been replaced by another since its review."""
        unknown = list(dict.fromkeys(row.name for row in file.rows if row.checksum not in self._paths))
        candidates = self._candidates(unknown, file.path)
        self._read({path for paths in candidates.values() for path in paths})
        located = []
        for row in file.rows:
            paths = [path for path in candidates.get(row.name, []) if path in self._checksums]
            if not row.checksum:
                remedy = "Name a narrower folder with --images."
                require(len(paths) < 2, f"{file.path}: {row.name} could mean {short_list(paths)}. {remedy}")
                checksum = self._checksums[paths[0]] if paths else digest(row.name, 20)
                located.append(LocatedRow(row, checksum, paths[0] if paths else None))
            elif row.checksum in self._paths or not paths:
                located.append(LocatedRow(row, row.checksum, self._path_of(row, paths)))
        return located

    def recognise(self, file: CaptionFile) -> list[LocatedRow]:
        """The rows whose images have been found already."""
        paths = list(self._checksums)
        names = list(dict.fromkeys(row.name for row in file.rows if not row.checksum))
        matches = dict(zip(names, match_names(names, [path.as_posix() for path in paths]), strict=True))
        located = []
        for row in file.rows:
            if row.checksum in self._paths:
                located.append(LocatedRow(row, row.checksum, self._path_of(row, [])))
            elif not row.checksum and len(matches[row.name]) == 1:
                path = paths[matches[row.name][0]]
                located.append(LocatedRow(row, self._checksums[path], path))
        return located

    def _path_of(self, row: CaptionRow, candidates: Sequence[Path]) -> Path | None:
        """Among identical copies of the row's image, the one that it names."""
        named = (path for path in (Path(row.name), *candidates) if self._checksums.get(path) == row.checksum)
        return next(named, self._paths.get(row.checksum))

    def _candidates(self, names: Sequence[str], source: Path) -> dict[str, list[Path]]:
        """Paths that lead somewhere from here are taken as they are. Otherwise a folder is searched for the names."""
        direct = {} if self._folder else {name: [Path(name)] for name in names if image_exists(name)}
        if direct or not names:
            return direct
        folder = self._folder or source.parent
        files = list_images(folder)
        matches = zip(names, match_names(names, files), strict=True)
        found = {name: [folder / files[position] for position in positions] for name, positions in matches}
        problem = f"{source}: none of its images ({short_list(names, 3)}) is under {folder}."
        require(self._paths or any(found.values()), f"{problem} Name their folder with --images.")
        return found

    def _read(self, paths: set[Path]) -> None:
        unread = sorted(paths - self._checksums.keys())  # a Parquet file is quick to read only in order
        with Progress("reading images", len(unread)) as progress:
            for path in unread:
                progress.advance()
                try:
                    with open_image(path) as file:
                        checksum = image_checksum(file.read())
                except OSError:
                    continue  # the page lists it among the missing images
                self._checksums[path] = checksum
                self._paths.setdefault(checksum, path)
