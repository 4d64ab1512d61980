"""What annotations are read into, and the checks that every format shares."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core import limits
from ..core.errors import CapError, some
from .names import coco_id, split_named, tidy

_WORD = re.compile(r"[^\W_]")
_BROKEN = re.compile(r"[\x00\ud800-\udfff]")  # JSON can spell these, but neither UTF-8 nor HDF5 can hold them
_LONGEST_NAME = 1024


@dataclass(slots=True)
class Entry:
    """One photograph with its captions as written."""

    file: str
    id: int | None = None
    split: str | None = None
    captions: list[str] = field(default_factory=list)
    group: str | None = None


@dataclass(frozen=True)
class Columns:
    """Names the columns of a table, or the keys of JSON records, where they are not obvious."""

    image: str | None = None
    caption: str | None = None
    split: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class Skipped:
    """An annotated photograph that cannot be used."""

    file: str
    reason: str
    split: str | None = None


@dataclass
class Annotations:
    entries: list[Entry]
    karpathy: bool = False
    notices: list[str] = field(default_factory=list)


class Part:
    """What one file says. A format's reader fills it through `add`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: list[Entry] = []
        self.notices: list[str] = []
        self.karpathy = False
        self.lists: str | None = None  # the split, where the file is a list of that split's images
        self.hint: str | None = None  # the split that the file's own name suggests
        self._wordless: list[str] = []
        self._seen: dict[tuple[Any, ...], Entry] = {}

    def error(self, where: str, problem: str) -> CapError:
        return CapError(f"{self.path}, {where}: {problem}")

    def add(
        self, where: str, name: Any, captions: Iterable[Any], *, id: Any = None, split: Any = None, group: Any = None
    ) -> None:
        """Takes values as the file gives them; `where` is their place in it, for messages."""
        key = (name, id, split, group)
        try:
            entry = self._seen.get(key)
        except TypeError:
            raise self.error(where, "a name, id, split or group is a list or an object. Give one value.") from None
        if entry is None:
            entry = self._seen[key] = self._entry(where, *key)
            self.entries.append(entry)
        for caption in captions:
            if not isinstance(caption, str):
                if caption is not None and caption == caption:  # pandas writes an empty cell as NaN
                    raise self.error(where, f"the caption {caption!r:.40} is not text. Put it in quotes or remove it.")
                self._wordless.append(where)
            elif not _WORD.search(caption):
                self._wordless.append(where)
            elif len(caption) > limits.MAX_CAPTION_CHARACTERS:
                raise self.error(
                    where,
                    f"a caption of {len(caption):,} characters, over the limit of "
                    f"{limits.MAX_CAPTION_CHARACTERS:,}. Shorten it, or look for a stray quotation mark.",
                )
            else:
                entry.captions.append(caption if caption.isprintable() else _BROKEN.sub("\ufffd", caption))

    def finish(self) -> "Part":
        if self._wordless:
            self.notices.append(
                f"{self.path.name}: dropped {counted(len(self._wordless), 'caption')} without words "
                f"({some(self._wordless, 3)})."
            )
        self._seen.clear()
        return self

    def _entry(self, where: str, name: Any, id: Any, split: Any, group: Any) -> Entry:
        file = tidy(_text(name))
        if not file:
            raise self.error(where, "no file name. Fill it in or remove the record.")
        if len(file) > _LONGEST_NAME or _BROKEN.search(file) or "\n" in file:
            raise self.error(where, f"{file!r:.60} cannot be a file name. Look for a stray quotation mark.")
        split = _text(split)
        if split and not split_named(split):
            raise self.error(where, f"unknown split {split!r:.40}. Write train, val or test.")
        id = whole_number(id)
        return Entry(
            file, coco_id(file) if id is None else id, split_named(split) if split else None, [], _text(group) or None
        )


def _text(value: Any) -> str:
    return "" if value is None or value != value else str(value).strip()


def whole_number(value: Any) -> int | None:
    """42 for `42`, `42.0` and `"42"`; None for anything else, or past 64 bits."""
    if type(value) is int:
        return value if 0 <= value < 1 << 63 else None
    match = re.fullmatch(r"(\d{1,18})(?:\.0+)?", _text(value))
    return int(match[1]) if match else None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
