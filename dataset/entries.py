"""What annotations are read into. Nothing here changes once it is made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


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
    unused: tuple[str, ...] = ()  # other columns of sentences
    like_split: str = ""  # a column that holds only train, val and test, whatever its name
    review: Mapping[str, str] | None = None  # in a review file: `status` and the like, each with its name as written


class Record(NamedTuple):
    """What a format yields: values as the file gives them, unchecked. One image may have several records."""

    where: str  # its place in the file, for messages: `line 3`
    name: Any  # a file name or id as written; a `PurePath` is a real path from the file's own folder
    captions: Sequence[Any] | None  # None in a split list, which only says where an image belongs
    id: Any = None
    split: Any = None
    group: Any = None
    alias: Any = None  # another id that the file gives, such as Karpathy's `imgid`; stores do not keep it
    row: Mapping[str, Any] | None = None  # every column, where the format has columns
    status: str = ""  # in a review file or in one that a model wrote: accepted, edited, unchecked or removed
    chosen: Columns | None = None  # which columns of `row` the values above come from

    @property
    def columns(self) -> dict[str, str]:
        """The row's other columns as text: all but its image, captions and split, and a review's bookkeeping."""
        if not self.row or not self.chosen:
            return {}
        chosen = self.chosen
        taken = {chosen.image, *chosen.captions, chosen.split, *(chosen.review or {}).values()}
        return {
            name: cell_text(value)
            for name, value in self.row.items()
            if name not in taken and name.partition(".")[0] not in taken and not name.startswith("(")
            if not _is_nested(value)
        }


Item = Record | Note | Columns


class Review(NamedTuple):
    """What a review file says of an image's checked rows, besides their captions."""

    checked_at: float  # of the newest, in seconds since 1970; 0 if the file does not say
    shown: tuple[str, ...]  # the captions that the reviewer was given
    checksum: str = ""  # of the image that the reviewer saw, if the file says


@dataclass(frozen=True, slots=True)
class Entry:
    """One image with its captions."""

    file: str
    id: int | None = None
    split: str | None = None
    captions: tuple[str, ...] = ()  # only those that a person wrote or checked
    group: str | None = None
    written: str = field(default="", compare=False)  # the name as annotated: no move of a folder changes it
    alias: int | str | None = field(default=None, compare=False)
    machine_captions: tuple[str, ...] = ()  # a model's, which nobody has checked
    removed: bool = False  # whether a reviewer emptied the image's caption
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)  # the other columns of its row
    review: Review | None = field(default=None, compare=False)

    def placed(self, file: str, split: str | None) -> "Entry":
        """A copy. `dataclasses.replace` is too slow for a million entries."""
        return Entry(
            file,
            self.id,
            split,
            self.captions,
            self.group,
            self.written,
            self.alias,
            self.machine_captions,
            self.removed,
            self.columns,
            self.review,
        )

    @property
    def key(self) -> int | str | None:
        """The id by which predictions and split lists may name the image."""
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

    @property
    def is_review(self) -> bool:
        return bool(self.columns and self.columns.review)

    @property
    def has_text(self) -> bool:
        """Whether it says anything about captions: a person's, a model's, or that one was removed."""
        return any(entry.captions or entry.machine_captions or entry.removed for entry in self.entries)


@dataclass(frozen=True)
class Skipped:
    """An annotated image that cannot be used."""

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


def _is_nested(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict | bytes)


def cell_text(value: Any) -> str:
    """A value as a table would show it. Objects and bytes show nothing."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(cell_text, value)))
    is_empty = value is None or value != value or isinstance(value, dict | bytes)  # pandas writes an empty cell as NaN
    return "" if is_empty else str(value)
