"""Lists the files under a folder, and finds the photograph that an annotation means."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..core.errors import CapError, require, some
from .entries import Entry, Part
from .names import NameIndex, endings, folded, is_photograph, number_in, split_of_folder, tidy
from .reading import below

_COCO_STYLE = re.compile(r"(?<!\d)\d{12}(?:\.\w+)?$")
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
        # A photograph under a strange name still decodes.
        self._others = NameIndex(file for file in self.files if not is_photograph(file))
        self._prefix = f"{tidy(str(root))}/"
        held = {file.rpartition("/")[0] for file in self._index.paths}
        self._folder_names = {folded(name) for folder in held for name in folder.split("/")}

    def __contains__(self, file: str) -> bool:
        return file in self._all

    def locate(self, part: Part) -> list[str | None]:
        """The photograph of each of the part's entries, or None where it is absent."""
        home = below(part.path.parent, self.root)
        home = "" if home in (None, ".") else f"{home}/"
        names = {entry.file for entry in part.entries}
        uses = Counter(ending for name in names for ending in endings(name))
        exact = [self._exact(entry.file, home) for entry in part.entries]
        # Annotations that lie among their photographs mean those, and not their namesakes elsewhere.
        within = home if any(file and file.startswith(home) for file in exact) else ""
        located: list[str | None] = []
        for entry, path in zip(part.entries, exact, strict=True):
            found = [path] if path else [file for file in self._similar(entry, uses) if file.startswith(within)]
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

    def _exact(self, name: str, home: str) -> str | None:
        beside = posixpath.normpath(home + name) if ".." in name else home + name
        return next((path for path in (beside, name, name.removeprefix(self._prefix)) if path in self._all), None)

    def _similar(self, entry: Entry, uses: Counter[str]) -> list[str]:
        return self._by_name(entry.file, uses) or self._by_number(entry) or self._others.find(entry.file)

    def _by_name(self, name: str, uses: Counter[str]) -> list[str]:
        if found := self._index.find(name):
            return found
        # The folders may be those of another machine. But `a/1.jpg` is not `b/1.jpg` if there is an `a` here too.
        for folder, ending in zip(name.split("/"), endings(name)[1:], strict=False):
            foreign = folded(folder) not in self._folder_names or ("/" in ending and ending in self._all)
            if foreign and uses[ending] == 1 and (found := self._index.find(ending)):
                return found
        return []

    def _by_number(self, entry: Entry) -> list[str]:
        """A spreadsheet drops leading zeros, and COCO 2017 renamed the photographs of 2014 after their ids."""
        number = number_in(entry.file)
        if entry.file.isdecimal():
            return self._index.numbered(number)
        if number is not None and _COCO_STYLE.search(entry.file):
            return [file for file in self._index.numbered(number) if _COCO_STYLE.search(file)]
        return []
