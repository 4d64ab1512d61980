"""What the names of photographs, splits and annotation files say."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache
from urllib.parse import unquote

PHOTOGRAPH_SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "gif", "bmp", "tif", "tiff"}
    | {"avif", "heic", "heif", "jp2", "ppm", "pgm", "pbm", "pnm"}
)
SUFFIX_PATTERN = rf"\.(?i:{'|'.join(sorted(PHOTOGRAPH_SUFFIXES))})"
_SPLITS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testdev"), "test"),
}
_COCO_NAME = re.compile(r"(?i:coco_[a-z]+20\d\d_)(\d{12})(?:\.\w+)?$")


@lru_cache(maxsize=1024)
def split_named(word: str) -> str | None:
    """The split that a cell or a folder's whole name stands for: `Validation`, `train2017`, `test_images`."""
    letters = re.sub(r"20\d\d|[\s_.-]", "", folded(word))
    return _SPLITS.get(re.sub(r"^images|(?:images|imgs|set|split)$", "", letters))


def split_in(name: str) -> str | None:
    """The one split that a file's name mentions: `captions_val2017`, `Flickr_8k.devImages`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub(r"(?i)test[-_]dev", "test", name))
    # `eval` in a file's name says what it is for, not which split it holds.
    found = {split_named(word) for word in words if word.lower() != "eval"} - {None}
    return found.pop() if len(found) == 1 else None


def split_of_folder(file: str) -> str | None:
    """The split named by the outermost folder of a relative path that names one."""
    return next(filter(None, map(split_named, file.split("/")[:-1])), None)


def is_photograph(name: str) -> bool:
    stem, _, suffix = name.rpartition(".")
    return bool(stem) and suffix.lower() in PHOTOGRAPH_SUFFIXES


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_photograph(name) else name


def folded(name: str) -> str:
    """Equal for names that look the same, apart from case: macOS decomposes accents, and editors bend spaces."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFKC", name).casefold()


def tidy(name: str) -> str:
    """A name as people and spreadsheets write it, as a POSIX path."""
    name = name.strip().replace("\\", "/")
    if "://" in name:
        name = unquote(re.split(r"[?#]", name.partition("://")[2])[0])
    if "/" in name:
        return "/".join(part for part in name.split("/") if part not in ("", "."))
    return name.partition(".")[0] if re.fullmatch(r"\d+\.0+", name) else name


def coco_id(name: str) -> int | None:
    """The id within one of COCO 2014's file names."""
    match = _COCO_NAME.search(name)
    return int(match[1]) if match else None


def number_in(name: str) -> int | None:
    """The number that is all a file's name says, apart from leading zeros and COCO's prefix."""
    stem = without_suffix(name.rpartition("/")[2])
    return int(stem) if stem.isdecimal() and len(stem) < 19 else coco_id(stem)


def endings(path: str) -> list[str]:
    """`a/b/c`, `b/c`, `c`."""
    found = [path]
    while "/" in found[-1]:
        found.append(found[-1].partition("/")[2])
    return found


class NameIndex:
    """Finds paths by their last parts, whatever the case, with or without the extension, in constant time."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = dict.fromkeys(paths)

    def find(self, name: str) -> list[str]:
        key = folded(name)
        found = self._by_ending.get(key) or ([] if is_photograph(name) else self._by_stem.get(key, []))
        if len(found) > 1:
            return [path for path in found if f"/{path}".endswith(f"/{name}")] or found
        return found

    def numbered(self, number: int | None) -> list[str]:
        return [] if number is None else self._by_number.get(number, [])

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        return self._index((folded(path), path) for path in self.paths)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        return self._index((folded(without_suffix(path)), path) for path in self.paths)

    @cached_property
    def _by_number(self) -> dict[int | None, list[str]]:
        index = defaultdict(list)
        for path in self.paths:
            index[number_in(path)].append(path)
        return index

    @staticmethod
    def _index(keyed: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
        index = defaultdict(list)
        for key, path in keyed:
            for ending in endings(key):
                index[ending].append(path)
        return index
