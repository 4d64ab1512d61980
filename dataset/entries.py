"""What annotations are read into. Nothing here changes once it is made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class Record(NamedTuple):
    """What a format yields: values as the file gives them, unchecked. One photograph may have several records."""

    where: str  # its place in the file, for messages: `line 3`
    name: Any  # a file name or id as written; a `PurePath` is a real path from the file's own folder
    captions: Sequence[Any] | None  # None in a split list, which only says where a photograph belongs
    id: Any = None
    split: Any = None
    group: Any = None
    alias: Any = None  # another id that the file gives, such as Karpathy's `imgid`; stores do not keep it
    row: Mapping[str, Any] | None = None  # every column, where the format has columns


class Note(NamedTuple):
    """What a format yields to tell the user something about the file."""

    text: str


class Columns(NamedTuple):
    """What a format yields, before its records, to say which columns or keys they come from."""

    image: str
    captions: tuple[str, ...]
    id: str = ""
    alias: str = ""
    split: str = ""
    group: str = ""
    unused: tuple[str, ...] = ()  # other columns of text
    like_split: str = ""  # a column that holds only train, val and test, whatever its name


Item = Record | Note | Columns


@dataclass(frozen=True, slots=True)
class Entry:
    """One photograph with its captions as written."""

    file: str
    id: int | None = None
    split: str | None = None
    captions: tuple[str, ...] = ()
    group: str | None = None
    written: str = field(default="", compare=False)  # the name as annotated: no move of a folder changes it
    alias: int | str | None = field(default=None, compare=False)

    def placed(self, file: str, split: str | None) -> "Entry":
        """A copy. `dataclasses.replace` is too slow for a million entries."""
        return Entry(file, self.id, split, self.captions, self.group, self.written, self.alias)

    @property
    def key(self) -> int | str | None:
        """The id by which predictions and split lists may name the photograph."""
        return self.alias if self.id is None else self.id


@dataclass(frozen=True)
class Part:
    """What one file says."""

    path: Path
    format: str
    entries: tuple[Entry, ...]
    notices: tuple[str, ...] = ()
    is_list: bool = False
    hint: str | None = None  # the split that the file's own name suggests
    columns: Columns | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Skipped:
    """An annotated photograph that cannot be used."""

    file: str
    reason: str
    split: str | None = None


@dataclass(frozen=True)
class Annotations:
    entries: list[Entry]
    karpathy: bool  # whether the split is Karpathy's
    notices: list[str]
    split_from: list[str]  # what gave the split, in words


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
