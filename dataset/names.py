"""What the names of images, splits and annotation files say, and which image a name means."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

IMAGE_SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "gif", "bmp", "tif", "tiff"}
    | {"avif", "heic", "heif", "jp2", "ppm", "pgm", "pbm", "pnm"}
)
SUFFIX_PATTERN = rf"\.(?i:{'|'.join(sorted(IMAGE_SUFFIXES))})"
_SPLITS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testdev"), "test"),
}
_GLUED_SPLITS = ("training", "train", "validation", "valid", "val", "dev", "testing", "test")
_JUNK = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
_UPLOAD = re.compile(r"[0-9a-f]{8}-(?=.)")  # what Label Studio puts before an uploaded file's name
LONGEST_NAME = 1024
_WHOLE_NUMBER = re.compile(r"\s*(\d{1,18})(?:\.0+)?\s*")
_COCO_NAME = re.compile(r"(?i:coco_[a-z]+20\d\d_)(\d{12})(?:\.\w+)?$")
_COCO_NUMBER = re.compile(r"(?<!\d)(\d{12})(?:\.\w+)?$")


@lru_cache(maxsize=1024)
def split_named(word: str) -> str | None:
    """The split that a cell or a folder's whole name stands for: `Validation`, `train2017`, `test_images`."""
    letters = re.sub(r"20\d\d|[\s_.-]", "", folded(word))
    return _SPLITS.get(re.sub(r"^images|(?:images|imgs|set|split|ids|files|list|data)$", "", letters))


def split_in(name: str) -> str | None:
    """The one split that a file's name mentions: `captions_val2017`, `Flickr_8k.devImages`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub(r"(?i)test[-_]dev", "test", name))
    # `eval` in a file's name says what it is for, not which split it holds.
    found = {split_named(word) for word in words if word.lower() != "eval"} - {None}
    return found.pop() if len(found) == 1 else None


def split_of_file(path: Path) -> str | None:
    """The split that a file's name mentions, even glued to other letters as in `shop2ktrain.txt`.

    `latest.txt` mentions none. So a glued word counts only after a size, or beside a twin of another split.
    """
    if split := split_in(re.sub(r"(?<=\d)[kKM](?=train|val|test|dev)", "_", path.stem)):
        return split
    for match in re.finditer(f"(?i){'|'.join(_GLUED_SPLITS)}", path.stem):
        split = split_named(match[0])
        others = [word for word in _GLUED_SPLITS if split_named(word) != split]
        spellings = [word.upper() if match[0].isupper() else word for word in others]
        names = (path.name[: match.start()] + word + path.name[match.end() :] for word in spellings)
        if any(map(os.path.exists, map(path.with_name, names))):
            return split
    return None


def split_of_folder(file: str) -> str | None:
    """The split named by the outermost folder of a relative path that names one."""
    return next(filter(None, map(split_named, file.split("/")[:-1])), None)


def is_image(name: str) -> bool:
    stem, _, suffix = name.rpartition(".")
    return bool(stem) and suffix.lower() in IMAGE_SUFFIXES


def without_query(name: str) -> str:
    """`photo.jpg` for `photo.jpg?v=123`."""
    return re.sub(rf"(?s)({SUFFIX_PATTERN})\?.*", r"\1", name) if "?" in name else name


def is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _JUNK


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_image(name) else name


def folded(name: str) -> str:
    """Equal for names that look the same, apart from case: macOS decomposes accents, and editors bend spaces."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFKC", name).casefold()


def tidy(name: str) -> str:
    """A name as people and spreadsheets write it, as a POSIX path."""
    name = name.strip().replace("\\", "/")
    if "/local-files/?d=" in name:  # Label Studio's address for a file on its own disk
        name = unquote(name.partition("?d=")[2])
    elif "://" in name:
        name = unquote(re.split(r"[?#]", name.partition("://")[2])[0])
    name = without_query(name)
    if "/" in name:
        return "/".join(part for part in name.split("/") if part not in ("", "."))
    return name.partition(".")[0] if name.endswith("0") and re.fullmatch(r"\d+\.0+", name) else name


def coco_id(name: str) -> int | None:
    """The id within one of COCO 2014's file names."""
    match = _COCO_NAME.search(name)
    return int(match[1]) if match else None


def whole_number(value: object) -> int | None:
    """42 for `42`, `42.0` and `"42"`; None for anything else, or past 64 bits."""
    match = _WHOLE_NUMBER.fullmatch(str(value))
    return int(match[1]) if match else None


def match_names(
    names: Sequence[str | int], files: Sequence[str], ids: Sequence[int | str | None] = ()
) -> list[list[int]]:
    """For each name, the positions of the `files` that fit it best: none if it is unknown, several if it is ambiguous.

    A name is an image's id, or its path, or either is the end of the other, whatever the case, with or without the
    extension. A number stands for a file name only where that image has no id.
    """
    index = _Index(names, files, ids)
    return [index.exact.get(name) or index.find(tidy(str(name))) for name in names]


class _Index:
    """Builds each of its tables when a name first needs it."""

    def __init__(self, names: Sequence[str | int], files: Sequence[str], ids: Sequence[int | str | None]) -> None:
        self.names = names
        self.files = files
        self.ids = {row: id for row, id in enumerate(ids) if id is not None}
        self.exact = _grouped((file, row) for row, file in enumerate(files))
        self.exact |= _grouped((id_key(id), row) for row, id in self.ids.items())

    def find(self, name: str) -> list[int]:
        number = whole_number(name)
        if rows := self.exact.get(number) or self.exact.get(name):
            return rows
        if number is not None:
            rows = self._ending_in(name) or self._by_number.get(number, [])  # a spreadsheet drops leading zeros
            return [row for row in rows if not isinstance(self.ids.get(row), int)]
        if rows := self._ending_in(name):
            return rows
        # The folders may be those of another machine. But `a/1.jpg` is not `b/1.jpg` if there is an `a` here too.
        for folder, ending in zip(name.split("/"), _endings(name)[1:], strict=False):
            foreign = folded(folder) not in self._folders or ("/" in ending and ending in self.exact)
            if foreign and self._uses[ending] == 1 and (rows := self._ending_in(ending)):
                return rows
        if rows := self._as_upload(name):
            return rows
        # COCO 2017 renamed the images of 2014 after their ids.
        rows = self._by_number.get(int(match[1]), []) if (match := _COCO_NUMBER.search(name)) else []
        return [row for row in rows if _COCO_NUMBER.search(self.files[row])]

    def _ending_in(self, name: str) -> list[int]:
        rows = self._by_ending.get(folded(name))
        if rows is None and is_image(name):  # `1.png` may be the file `1`, but not `1.jpg`
            rows = self._by_ending.get(folded(without_suffix(name)))
        elif rows is None:
            rows = self._by_stem.get(folded(name))
        if rows and len(rows) > 1:
            return [row for row in rows if f"/{self.files[row]}".endswith(f"/{name}")] or rows
        return rows or []

    def _as_upload(self, name: str) -> list[int]:
        if not _is_upload(name):
            return self._uploads.get(_uploaded(name), [])
        # Two uploads of one name may be two images.
        return self._originals.get(_uploaded(name), []) if self._upload_uses[_uploaded(name)] == 1 else []

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(ending for name in set(self.names) for ending in _endings(tidy(str(name))))

    @cached_property
    def _upload_uses(self) -> Counter[str]:
        return Counter(_uploaded(name) for name in map(tidy, map(str, set(self.names))) if _is_upload(name))

    @cached_property
    def _by_ending(self) -> dict[str, list[int]]:
        return _grouped(
            (end, row) for row, file in enumerate(self.files) for end in _endings(folded(file.replace("\\", "/")))
        )

    @cached_property
    def _by_stem(self) -> dict[str, list[int]]:
        stems = (folded(without_suffix(file.replace("\\", "/"))) for file in self.files)
        return _grouped((ending, row) for row, stem in enumerate(stems) for ending in _endings(stem))

    @cached_property
    def _by_number(self) -> dict[int | None, list[int]]:
        stems = (without_suffix(file.rpartition("/")[2]) for file in self.files)
        return _grouped((coco_id(stem) or whole_number(stem), row) for row, stem in enumerate(stems))

    @cached_property
    def _uploads(self) -> dict[str, list[int]]:
        return _grouped((_uploaded(file), row) for row, file in enumerate(self.files) if _is_upload(file))

    @cached_property
    def _originals(self) -> dict[str, list[int]]:
        return _grouped((_uploaded(file), row) for row, file in enumerate(self.files) if not _is_upload(file))

    @cached_property
    def _folders(self) -> set[str]:
        return {folded(folder) for file in self.files for folder in file.split("/")[:-1]}


def id_key(id: object) -> int | str:
    """Equal for the spellings of one id."""
    number = whole_number(id)
    return str(id) if number is None else number


def _is_upload(name: str) -> bool:
    return bool(_UPLOAD.match(name.rpartition("/")[2]))


def _uploaded(name: str) -> str:
    """Equal for a file's name and the one that Label Studio gives it, which also loses spaces and brackets."""
    base = name.rpartition("/")[2]
    original = base[9:] if _UPLOAD.match(base) else base
    return re.sub(r"[^-\w.]", "", folded(original).replace(" ", "_"))


def _endings(path: str) -> list[str]:
    """`a/b/c`, `b/c`, `c`."""
    endings = [path[-LONGEST_NAME:]]
    while "/" in endings[-1]:
        endings.append(endings[-1].partition("/")[2])
    return endings


def _grouped(pairs: Iterable[tuple[Any, int]]) -> dict[Any, list[int]]:
    groups = defaultdict(list)
    for key, row in pairs:
        groups[key].append(row)
    return dict(groups)
