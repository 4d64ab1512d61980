"""Lists the files under a folder, and finds among them the images that annotations mean."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ..core.console import Progress
from ..core.errors import CapError, require, short_list
from .entries import Entry, Part
from .names import is_image, is_junk, match_names, split_of_folder, tidy
from .packed import is_packed, list_packed


def list_files(folder: Path) -> list[str]:
    """Sorted relative POSIX paths, without junk. Links are followed, but no folder is entered twice."""
    require(folder.is_dir(), f"{folder}: {'not a' if folder.exists() else 'no such'} folder. Check the path.")
    require(os.access(folder, os.R_OK), f"{folder}: cannot be read. Check its permissions.")
    files = []
    starts = [str(folder)]
    seen = set(map(str, folder.resolve().parents))
    # Links wait their turn in `starts`, so that a folder with a link to it as well keeps its own name.
    for place, folders, names in chain.from_iterable(map(os.walk, starts)):
        if (real := os.path.realpath(place)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_junk(name) and not name.endswith(".shards"))
        starts += filter(os.path.islink, (os.path.join(place, name) for name in folders))
        prefix = f"{Path(place).relative_to(folder).as_posix()}/".removeprefix("./")
        names = [name for name in names if not is_junk(name)]
        # Opening a pipe would wait for ever. `open_image` sees to those that are named like images.
        files += [prefix + name for name in names if is_image(name) or not Path(place, name).is_fifo()]
    return sorted(files)


def list_images(source: Path) -> list[str]:
    """The images under a folder, or in one tar or Parquet file, as sorted relative POSIX paths."""
    source = Path(source)
    if is_packed(source) and source.is_file():
        return list_packed(source)
    return [file for file in with_packed(source, list_files(source)) if is_image(file)]


def with_packed(folder: Path, files: list[str]) -> list[str]:
    """Adds the images in tar and Parquet files, except those of a file that lies there unpacked too."""
    containers = list(filter(is_packed, files))
    loose = {posixpath.basename(file) for file in files if is_image(file)} if containers else set()
    packed = []
    with Progress("listing", len(containers), "files") as progress:
        for container in containers:
            names = list_packed(folder / container)
            if not all(posixpath.basename(name) in loose for name in names):
                packed += [f"{container}/{name}" for name in names]
            progress.advance()
    return sorted(files + packed) if packed else files


def without_nested_copies(files: list[str]) -> list[str]:
    """Drops `x/x/` where it only repeats the names in `x/`, as Kaggle's Flickr30k archive does."""
    names: dict[str, set[str]] = defaultdict(set)
    for file in filter(is_image, files):
        folder, _, name = file.rpartition("/")
        names[folder].add(name)
    copies = set()
    for folder, held in names.items():
        parent, _, name = folder.rpartition("/")
        if folder and name == posixpath.basename(parent) and held == names.get(parent):
            copies.add(folder)
    return [file for file in files if file.rpartition("/")[0] not in copies] if copies else files


def below(path: Path, base: Path) -> str | None:
    """`path` relative to `base`, if it lies there. Links are not followed."""
    path = Path(os.path.abspath(path))
    return path.relative_to(base).as_posix() if path.is_relative_to(base) else None


class Folder:
    """The files under a root."""

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self.root = root
        self.files = dict.fromkeys(files)
        self.images = list(filter(is_image, self.files))

    def count(self, part: Part) -> int:
        return sum(entry.file in self.files for entry in part.entries)

    def locate(self, part: Part) -> Part:
        """The part with its images' paths for names, wherever the image is here."""
        if part.is_list:
            return part
        home = below(part.path.parent, self.root)
        home = "" if home in (None, ".") else f"{home}/"
        names = [entry.file for entry in part.entries]
        prefix = f"{tidy(str(self.root))}/"
        found = [self._exact(home + name, name, name.removeprefix(prefix)) for name in names]
        # Annotations that lie among their images mean those, and not their namesakes elsewhere.
        within = home if any(files and files[0].startswith(home) for files in found) else ""
        # An image under a strange name still decodes.
        for files in (self.images, [file for file in self.files if not is_image(file)]):
            if all(found):
                break
            # With folders in them, names are judged together: `a/1.jpg` may rule out a reading of `b/1.jpg`.
            asked = [index for index, name in enumerate(names) if not found[index] or "/" in name]
            matches = match_names([names[index] for index in asked], files)
            for index, rows in zip(asked, matches, strict=True):
                found[index] = found[index] or [files[row] for row in rows if files[row].startswith(within)]
        entries = (_place(part, entry, files, home) for entry, files in zip(part.entries, found, strict=True))
        return replace(part, entries=tuple(entries))

    def _exact(self, beside: str, *others: str) -> list[str]:
        beside = posixpath.normpath(beside) if ".." in beside else beside
        return [path for path in (beside, *others) if path in self.files][:1]


def _place(part: Part, entry: Entry, files: list[str], home: str) -> Entry:
    if len(files) > 1:
        split = entry.split or part.hint
        files = [file for file in files if file.startswith(home)] or files
        files = [file for file in files if split and split_of_folder(file) == split] or files
    if len(files) > 1:
        raise CapError(
            f"{part.path}: {entry.file} could mean {short_list(files)}. "
            "Write its folder and extension in the annotations, or narrow the search with --images."
        )
    return entry.placed(files[0], entry.split) if files else entry
