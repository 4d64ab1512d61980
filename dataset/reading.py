"""The one reader of annotations, references and predictions."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ..core.errors import CapError, require, shell_command, short_list
from .entries import Annotations, Columns, Item, Note, Part, Record
from .folders import below
from .formats import FORMATS, coco, karpathy, lists
from .merging import caption_key, merge
from .names import split_of_file, split_of_folder, whole_number
from .parsing.cells import captions_in
from .parsing.checks import checked_caption, collect
from .parsing.columns import MissingColumn, caption_columns, find_column
from .parsing.file import AnnotationFile, AnnotationFormat, Fit
from .settings import COLUMN_FLAGS, DEFAULTS, ReadSettings
from .splits import decide_splits

T = TypeVar("T")

_NO_PAIRS = 'holds no captions of images. Give objects such as {"image_id": 42, "caption": "a dog runs"}, or a table.'
_CHOOSING_FLAGS = ("image_column", "caption_column")


def read_annotations(paths: Sequence[Path], settings: ReadSettings = DEFAULTS) -> Annotations:
    """Reads caption files and split lists, in any mix of formats, into one entry for each image."""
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
        self._lacking: dict[tuple[str, str], MissingColumn] = {}  # by flag and name
        self._found: set[tuple[str, str]] = set()
        self._read_sidecars = False
        self._predicted: dict[str, set[str]] = {}  # the predictions that each column gave

    def annotations(self, paths: Sequence[Path]) -> Annotations:
        paths = list(dict.fromkeys(map(Path, paths)))
        require(paths, "No annotation file was named. Name at least one.")
        base = Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))
        parts = [self._without_predictions(self.part(path, base), base) for path in paths]
        annotations = decide_splits(parts, merge(parts))
        self._notices += annotations.notices
        return annotations

    def predictions(self, path: Path) -> list[tuple[int | str, str]]:
        """Each image's id or name with its caption, in the file's order, with any repeats and empty captions."""
        pairs = []
        for record in self.records(path, predictions=True):
            place = f"{path}, {record.where}"
            image = self._predicted_image(record, place)
            require(record.captions is not None, f"{path}: {_NO_PAIRS}")
            for caption in record.captions or [""]:
                require(caption is not None, f'{place}: no caption. Give one string, or "" for none.')
                text = checked_caption(caption, Path(path), record.where)
                pairs.append((image, text))
                if record.chosen and self.settings.caption_column:
                    self._predicted.setdefault(record.chosen.captions[0], set()).add(caption_key(text))
        return pairs

    def records(self, path: Path, *, predictions: bool = False) -> list[Record]:
        """A file's records as it gives them, unchecked."""

        def read(file: AnnotationFile, format: AnnotationFormat) -> list[Record]:
            is_annotations = format in (coco, karpathy)
            require(
                not (predictions and is_annotations),
                f"{path}: these are annotations, not predictions. Give them as --references.",
            )
            require(not (predictions and format is lists), f"{path}: {_NO_PAIRS}")
            items = list(self._checking_flags(path, file.settings, format.read(file)))
            records = [item for item in items if isinstance(item, Record)]
            self._notices += [f"{file.path.name}: {item.text}" for item in items if isinstance(item, Note)]
            self._notices += _encoding_notices(file)
            return _with_one_column(file, records) if predictions else records

        return self._read_file(path, self.settings, read, COLUMN_FLAGS)

    def part(self, path: Path, base: Path, *, searching: bool = False) -> Part:
        """Reads one file. Its name, and its folders below `base`, may say which split it holds.

        While `searching` a folder, the flags for names and captions choose the file, and it may turn out empty.
        """
        return self._part(path, base, self.settings, searching)

    def part_of_folder(self, folder: Path, format: str, read: Callable[[ReadSettings], Iterator[Item]]) -> Part:
        """Reads captions that are in no one file, such as sidecars."""

        def attempt(settings: ReadSettings) -> Part:
            return collect(folder, format, self._checking_flags(folder, settings, read(settings)))

        self._read_sidecars = True
        return self._leaving_out_flags(self.settings.without("image_column"), attempt, ("split_column", "group_column"))

    def finish(self) -> list[str]:
        """Refuses a flag that fitted no file. Returns what the user should know about the files."""
        for column, error in self._lacking.items():
            if column not in self._found:
                raise error
        require(
            self._read_sidecars or not self.settings.sidecar_captions,
            "--sidecar-captions: no text files beside images were read. Leave the flag out.",
        )
        return list(dict.fromkeys(self._notices))

    def _part(self, path: Path, base: Path, settings: ReadSettings, searching: bool) -> Part:
        place = below(path, base) or path.name

        def read(file: AnnotationFile, format: AnnotationFormat) -> Part:
            items = self._checking_flags(path, file.settings, format.read(file))
            part = collect(path, format.NAME, items, posixpath.dirname(place))
            return replace(part, notices=(*part.notices, *_encoding_notices(file)), encoding=file.encoding)

        optional = [name for name in COLUMN_FLAGS if not (searching and name in _CHOOSING_FLAGS)]
        part = self._read_file(path, settings, read, optional)
        self._read_sidecars |= path.suffix.lower() == ".tar"
        require(part.entries or searching, f"{path}: names no images with captions. Is it the right file?")
        if any(entry.split for entry in part.entries):
            return part
        if part.is_list:
            return as_list(part, split_of_file(path))
        is_for_a_test_server = not part.has_text and not part.is_review
        hint = split_of_file(path) or split_of_folder(place) or ("test" if is_for_a_test_server else None)
        return replace(part, hint=hint)

    def _without_predictions(self, part: Part, base: Path) -> Part:
        """A file of references may hold the predictions too. The flag that named their column does not apply to it."""
        if not part.columns or self._predicted.keys().isdisjoint(part.columns.captions):
            return part
        given = {caption_key(text) for entry in part.entries for text in entry.captions + entry.machine_captions}
        shared = [name for name in part.columns.captions if name in self._predicted]
        predicted = [name for name in shared if self._predicted[name] - {""} <= given]
        others = [name for name in part.columns.captions if name not in predicted]
        if not predicted or not (others or part.columns.unused):
            return part
        is_clear = len(part.columns.unused) == 1 and caption_columns(part.columns.unused, DEFAULTS)
        if not others and not is_clear:
            example = shell_command("--caption-column", f"{predicted[0]},{part.columns.unused[0]}")
            raise CapError(
                f"{part.path}: the column {predicted[0]} holds the predictions. Name the references' column after it, "
                f"as in {example}. It may be {short_list(part.columns.unused)}."
            )
        columns = ",".join(others or part.columns.unused)
        self._notices.append(f"{part.path.name}: took the references from {columns}.")
        return self._part(part.path, base, self.settings.naming(caption_column=columns), searching=False)

    def _predicted_image(self, record: Record, place: str) -> int | str:
        id = None if self.settings.image_column or record.id == record.name else whole_number(record.id)
        if id is not None:
            return id
        name = whole_number(record.name) if isinstance(record.name, float) else record.name
        is_name = isinstance(name, int | str | os.PathLike) and not isinstance(name, bool) and str(name).strip()
        require(is_name, f"{place}: {record.name!r:.60} names no image. Give its id or file name.")
        return name if isinstance(name, int) else str(name)

    def _read_file(
        self,
        path: Path,
        settings: ReadSettings,
        read: Callable[[AnnotationFile, AnnotationFormat], T],
        optional: Collection[str],
    ) -> T:
        file = AnnotationFile(path, settings)
        require(file.sample, f"{path}: the file is empty. Check that it was saved or downloaded whole.")
        require(not file.sample.startswith("```"), f"{path}: starts with a Markdown fence. Remove the ``` lines.")
        if file.is_text or file.is_json:
            file.detect_encoding()  # a wrong code page comes before any complaint about its garbled headers

        def attempt(settings: ReadSettings) -> T:
            file.settings = settings
            fit, format = format_of(file)
            require(fit, f"{path}: not text, JSON, xlsx, Parquet or tar. Unpack it, or save it as CSV or xlsx.")
            return read(file, format)

        return self._leaving_out_flags(settings, attempt, optional)

    def _leaving_out_flags(
        self, settings: ReadSettings, attempt: Callable[[ReadSettings], T], optional: Collection[str]
    ) -> T:
        """Tries again and again, each time without a name in the `optional` flags that has no column here."""
        first_errors: dict[str, MissingColumn] = {}
        while True:
            try:
                return attempt(settings)
            except MissingColumn as error:
                given = settings.column_flags.get(error.setting)
                if error.name is None or error.setting not in optional or not given:
                    raise self._with_both_columns(first_errors.get(error.setting, error)) from None
                first_errors.setdefault(error.setting, error)
                self._lacking.setdefault((error.setting, error.name), error)
                names = given.split(",")
                rest = [name for name in names if name != error.name] if error.name in names else []
                settings = settings.naming(**{error.setting: ",".join(rest) or None})

    def _with_both_columns(self, error: MissingColumn) -> MissingColumn:
        """Where another file needs the flag as it is, the remedy is to add to it."""
        if error.name and error.setting == "caption_column" and (error.setting, error.name) in self._found:
            error.args = (f"{error} Add this file's column to the flag, after a comma.",)
        return error

    def _checking_flags(self, path: Path, settings: ReadSettings, items: Iterator[Item]) -> Iterator[Item]:
        """Passes a format's items on. One without columns cannot honour a column flag, though a split list need not."""
        has_columns = False
        has_captions = False
        for item in items:
            has_columns |= isinstance(item, Columns)
            has_captions |= isinstance(item, Record) and item.captions is not None
            yield item
        for setting, given in settings.column_flags.items():
            if has_captions and not has_columns:
                raise MissingColumn(path, [], setting, given)
            if has_columns and (has_captions or setting != "caption_column"):
                self._found |= {(setting, name) for name in (given, *given.split(","))}


def _with_one_column(file: AnnotationFile, records: list[Record]) -> list[Record]:
    """Predictions are one column. Any second one of sentences may as well be the model's, whatever their names."""
    columns = records[0].chosen if records else None
    if not columns or not columns.captions or columns.review:
        return records
    if not file.settings.caption_column:
        rivals = [name for name in columns.unused if not _holds_runners_up(name, records[0])]
        if rivals or len(columns.captions) > 1:
            raise MissingColumn(file.path, [*columns.captions, *rivals], "caption_column")
        return records
    first = find_column(columns.captions, file.settings.caption_column.split(",")[0])
    if len(columns.captions) == 1 or not first:
        return records
    chosen = columns._replace(captions=(first,))  # the flag's further names are the references'
    return [record._replace(captions=captions_in((record.row or {}).get(first)), chosen=chosen) for record in records]


def _holds_runners_up(column: str, record: Record) -> bool:
    row = record.row or {}
    is_scored = "captions.score" in row
    return column == "captions" and (is_scored or captions_in(row.get(column))[:1] == record.captions)


def _encoding_notices(file: AnnotationFile) -> list[str]:
    return [f"{file.path.name} was {file.warning}"] if file.warning else []
