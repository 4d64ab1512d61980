"""Lists the files under a folder, and finds the photograph that an annotation means."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..core.annotations.entries import Entry, Part
from ..core.annotations.names import NameIndex, coco_id, endings, folded, is_photograph, number_in, split_of_folder
from ..core.annotations.reading import below
from ..core.errors import CapError, require, some

_JUNK = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}


def list_files(folder: Path) -> list[str]:
    """Sorted relative POSIX paths, without junk. Links are followed, but no folder is entered twice."""
    require(folder.is_dir(), f"{folder}: {'not a' if folder.exists() else 'no such'} folder. Check the path.")
    top = Path(os.path.realpath(folder))
    files: list[str] = []
    seen = {str(parent) for parent in top.parents}
    # Real folders are walked first, so that one with a link to it as well keeps its own name.
    waiting, links = [""], []
    while waiting or links:
        prefix = waiting.pop() if waiting else links.pop(0)
        real = os.path.realpath(top / prefix)
        if real in seen:
            continue
        seen.add(real)
        for item in _items(folder / prefix, required=not prefix):
            if item.name.startswith((".", "~$")) or item.name.lower() in _JUNK:
                continue
            if not _is_folder(item):
                files.append(prefix + item.name)
            elif not item.name.endswith(".shards"):
                (links if item.is_symlink() else waiting).append(f"{prefix}{item.name}/")
    return sorted(files)


def _items(folder: Path, *, required: bool) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as items:
            return sorted((item for item in items if not _is_special(item)), key=lambda item: item.name)
    except OSError as error:
        if required:
            raise CapError(f"{folder}: cannot be read ({error.strerror}). Check its permissions.") from error
        return []  # such as lost+found


def _is_folder(item: os.DirEntry[str]) -> bool:
    return os.path.isdir(item.path) if item.is_symlink() else item.is_dir()


def _is_special(item: os.DirEntry[str]) -> bool:
    """Opening a pipe would wait for ever."""
    return not (item.is_symlink() or item.is_file() or item.is_dir())


def list_photographs(folder: Path) -> list[str]:
    """The photographs under `folder`, as sorted relative POSIX paths."""
    return [file for file in list_files(Path(folder)) if is_photograph(file)]


def without_nested_copies(files: list[str]) -> list[str]:
    """Drops `x/x/` where it only repeats the names in `x/`, as Kaggle's Flickr30k archive does."""
    names: dict[str, set[str]] = defaultdict(set)
    for file in filter(is_photograph, files):
        folder, _, name = file.rpartition("/")
        names[folder].add(name)
    copies = set()
    for folder, held in names.items():
        parent, _, name = folder.rpartition("/")
        if folder and name == posixpath.basename(parent) and held == names.get(parent):
            copies.add(folder)
    return [file for file in files if file.rpartition("/")[0] not in copies] if copies else files


class Photographs:
    """The files under a root, found by the names that annotations give them."""

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self.root = root
        self.files = list(files)
        self._all = set(self.files)
        self._index = NameIndex(filter(is_photograph, self.files))
        self._others = NameIndex(file for file in self.files if not is_photograph(file))
        self._folders = {
            folded(part) for path in {file.rpartition("/")[0] for file in self.files} for part in path.split("/")
        }

    def __contains__(self, file: str) -> bool:
        return file in self._all

    def locate(self, part: Part) -> list[str | None]:
        """The photograph of each of the part's entries, or None where it is absent."""
        home = below(part.path.parent, self.root)
        home = "" if home in (None, ".") else f"{home}/"
        names = {entry.file for entry in part.entries}
        uses = Counter(ending for name in names for ending in endings(name))
        located: list[str | None] = []
        for entry in part.entries:
            found = self._candidates(entry, home, uses)
            if len(found) > 1:
                split = entry.split or part.hint
                found = [file for file in found if file.startswith(home)] or found
                found = [file for file in found if split and split_of_folder(file) == split] or found
            if len(found) > 1:
                raise CapError(
                    f"{part.path}: {entry.file} could mean {some(found)}. "
                    "Write its folder and extension in the annotations, or narrow the search with --images."
                )
            located.append(found[0] if found else None)
        return located

    def _candidates(self, entry: Entry, home: str, uses: Counter[str]) -> list[str]:
        name = entry.file
        for path in (posixpath.normpath(home + name) if ".." in name else home + name, name):
            if path in self._all:
                return [path]
        if found := self._index.find(name):
            return found
        # The folders may be those of another machine. But `a/1.jpg` is not `b/1.jpg` if there is an `a` here too.
        for folder, ending in zip(name.split("/"), endings(name)[1:], strict=False):
            elsewhere = "/" in ending or folded(folder) not in self._folders
            if elsewhere and uses[ending] == 1 and (found := self._index.find(ending)):
                return found
        # A spreadsheet drops leading zeros, and COCO 2017 renamed the photographs of 2014 after their ids.
        number = number_in(name)
        if name.isdecimal() or coco_id(name) is not None:
            return self._index.numbered(number)
        if number is not None and number == entry.id:
            return [file for file in self._index.numbered(number) if coco_id(file) is not None]
        return [] if is_photograph(name) else self._others.find(name)
