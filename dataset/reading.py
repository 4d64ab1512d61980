"""The one reader of annotations, references and predictions."""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ..core.errors import require
from .entries import Annotations, Columns, Item, Note, Part, Record
from .folders import below
from .formats import FORMATS, coco, karpathy, lists
from .merging import merge
from .names import split_in, split_of_folder, whole_number
from .parsing.checks import checked_caption, collect
from .parsing.columns import MissingColumn, plain
from .parsing.file import AnnotationFile, AnnotationFormat, Fit
from .settings import COLUMN_FLAGS, DEFAULTS, ReadSettings
from .splits import decide_splits

T = TypeVar("T")

_NO_PAIRS = 'holds no captions of images. Give objects such as {"image_id": 42, "caption": "a dog runs"}, or a table.'
_PREDICTED = re.compile("pred|hyp|generat|candidate|output")


def read_annotations(paths: Sequence[Path], settings: ReadSettings = DEFAULTS) -> Annotations:
    """Reads caption files and split lists, in any mix of formats, into one entry an image."""
    reader = Reader(settings)
    annotations = reader.annotations(paths)
    reader.finish()
    return annotations


def format_of(file: AnnotationFile) -> tuple[Fit, AnnotationFormat]:
    return max(((format.fit(file), format) for format in FORMATS), key=lambda pair: pair[0])


def as_list(part: Part, split: str | None) -> Part:
    return replace(part, entries=tuple(replace(entry, split=split) for entry in part.entries), is_list=True, hint=None)


class Reader:
    """Reads the files of one command. A column flag applies to those that have the column, and one of them must."""

    def __init__(self, settings: ReadSettings = DEFAULTS) -> None:
        self.settings = settings
        self._notices: list[str] = []
        self._lacking: dict[tuple[str, str], MissingColumn] = {}
        self._found: set[tuple[str, str]] = set()

    def annotations(self, paths: Sequence[Path]) -> Annotations:
        paths = list(dict.fromkeys(map(Path, paths)))
        require(paths, "No annotation file was named. Name at least one.")
        base = Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))
        parts = [self.part(path, base) for path in paths]
        annotations = decide_splits(parts, merge(parts))
        self._notices += annotations.notices
        return annotations

    def predictions(self, path: Path) -> list[tuple[int | str, str]]:
        """Each image's id or name with its caption, in the file's order, with any repeats and empty captions."""
        pairs = []
        for record in self.records(path, predictions=True):
            place = f"{path}, {record.where}"
            id = None if self.settings.image_column or record.id == record.name else whole_number(record.id)
            name = whole_number(record.name) if isinstance(record.name, float) else record.name
            named = isinstance(name, int | str | os.PathLike) and not isinstance(name, bool) and str(name).strip()
            require(named or id is not None, f"{place}: {record.name!r:.60} names no image. Give its id or file name.")
            image = id if id is not None else name if isinstance(name, int) else str(name)
            require(record.captions is not None, f"{path}: {_NO_PAIRS}")
            for caption in record.captions or [""]:
                require(caption is not None, f'{place}: no caption. Give one string, or "" for none.')
                pairs.append((image, checked_caption(caption, Path(path), record.where)))
        return pairs

    def records(self, path: Path, *, predictions: bool = False) -> list[Record]:
        """A file's records as it gives them, unchecked."""

        def read(file: AnnotationFile, format: AnnotationFormat, items: Iterator[Item]) -> list[Record]:
            mistaken = predictions and format in (coco, karpathy)
            require(not mistaken, f"{path}: these are annotations, not predictions. Give them as --references.")
            require(not predictions or format is not lists, f"{path}: {_NO_PAIRS}")
            records, notes = [], []
            for item in items:
                if isinstance(item, Record):
                    records.append(item)
                elif isinstance(item, Note):
                    notes.append(f"{file.path.name}: {item.text}")
                elif not file.settings.caption_column and any(_PREDICTED.search(plain(n)) for n in item.unused):
                    raise MissingColumn(path, [*item.captions, *item.unused], "caption_column")
            self._notices += notes + _warnings(file)
            return records

        return self._read(path, read, COLUMN_FLAGS)

    def part(self, path: Path, base: Path, *, searching: bool = False) -> Part:
        """Reads one file. Its name, and its folders below `base`, may say which split it holds.

        While `searching` a folder, the flags for names and captions choose the file, and it may turn out empty.
        """
        place = below(path, base) or path.name

        def read(file: AnnotationFile, format: AnnotationFormat, items: Iterator[Item]) -> Part:
            part = collect(path, format.NAME, items, posixpath.dirname(place))
            return replace(part, notices=(*part.notices, *_warnings(file)), encoding=file.encoding)

        part = self._read(path, read, ("split_column", "group_column") if searching else COLUMN_FLAGS)
        require(part.entries or searching, f"{path}: names no images with captions. Is it the right file?")
        if any(entry.split for entry in part.entries):
            return part
        if part.is_list:
            return as_list(part, split_in(path.stem))
        uncaptioned = not part.has_text and not part.is_review
        return replace(part, hint=split_in(path.stem) or split_of_folder(place) or ("test" if uncaptioned else None))

    def finish(self) -> list[str]:
        """Refuses a column flag that fitted no file. Returns what the user should know about the files."""
        for column, error in self._lacking.items():
            if column not in self._found:
                raise error
        return list(dict.fromkeys(self._notices))

    def _read(
        self,
        path: Path,
        use: Callable[[AnnotationFile, AnnotationFormat, Iterator[Item]], T],
        optional: Collection[str],
    ) -> T:
        """Leaves out, one by one, the names in the `optional` flags that this file has no column for."""
        file = AnnotationFile(path, self.settings)
        require(file.sample, f"{path}: the file is empty. Check that it was saved or downloaded whole.")
        errors: dict[str, MissingColumn] = {}
        while True:
            fit, format = format_of(file)
            require(fit, f"{path}: not text, JSON, xlsx, Parquet or tar. Unpack it, or save it as CSV or xlsx.")
            try:
                return use(file, format, self._items(file, format) if file.settings.column_flags else format.read(file))
            except MissingColumn as error:
                if (
                    error.name is None
                    or error.setting not in optional
                    or error.setting not in file.settings.column_flags
                ):
                    error = errors.get(error.setting, error)
                    error.args = (" ".join([str(error), *_warnings(file)]),)
                    raise error from None
                errors.setdefault(error.setting, error)
                self._lacking.setdefault((error.setting, error.name), error)
                names = file.settings.column_flags[error.setting].split(",")
                rest = [name for name in names if name != error.name] if error.name in names else []
                file.settings = file.settings.naming(**{error.setting: ",".join(rest) or None})

    def _items(self, file: AnnotationFile, format: AnnotationFormat) -> Iterator[Item]:
        """The format's items. One without columns cannot honour a column flag, though a split list need not."""
        flags, has_columns, has_captions = file.settings.column_flags, False, False
        for item in format.read(file):
            has_columns |= isinstance(item, Columns)
            has_captions |= isinstance(item, Record) and item.captions is not None
            yield item
        for setting, given in flags.items():
            if has_captions and not has_columns:
                raise MissingColumn(file.path, [], setting, given)
            if has_columns and (has_captions or setting != "caption_column"):
                self._found |= {(setting, name) for name in (given, *given.split(","))}


def _warnings(file: AnnotationFile) -> list[str]:
    return [f"{file.path.name} was {file.warning}"] if file.warning else []
