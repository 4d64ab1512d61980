"""Excel workbooks: every visible sheet that has file names and captions."""

import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from ...core.console import size
from ...core.errors import CapError, require
from ...core.text.files import opened, require_size
from ..entries import Columns, Part
from ..names import split_named
from .rows import FIRST_ROWS, add_rows, guessed_layout, named_layout, no_layout
from .sample import Sample

# openpyxl keeps several times a sheet's size in memory, and takes about a second for every 5 MB.
_MOST_XML = 256 << 20
_MOST_PACKING = 100  # real sheets pack ten- to thirtyfold
_MOST_ROWS, _MOST_COLUMNS = 1 << 20, 256


def recognises(sample: Sample, columns: Columns) -> bool:
    if not sample.start.startswith("PK\x03\x04") or ".xml" not in sample.start:
        return False
    try:
        with zipfile.ZipFile(sample.path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return sample.path.suffix.lower() in (".xlsx", ".xlsm")  # damaged: reading will say so


def read(part: Part, columns: Columns) -> None:
    unread: list[tuple[str, list[list[str]]]] = []
    with opened(part.path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions that openpyxl would not save
        sheets = _sheets(part.path, file)
        for title, rows in sheets:
            first = list(islice(rows, FIRST_ROWS))
            cells = [row for _, row in first]
            if layout := named_layout(cells, columns) or guessed_layout(cells, columns):
                split = split_named(title) if len(sheets) > 1 else None
                add_rows(part, layout, chain(first[layout.start :], rows), columns, split=split)
            elif first:
                unread.append((title, cells))
    if unread and not part.entries:
        raise no_layout(f"{part.path}, sheet {unread[0][0]}", unread[0][1], columns)
    part.notices += [f"{part.path.name}: sheet {title} has no file names with captions." for title, _ in unread]


def _sheets(path: Path, file: BinaryIO) -> list[tuple[str, Iterator[tuple[str, list[str]]]]]:
    import openpyxl

    try:
        _check_size(path, file)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        return [(sheet.title, _rows(path, sheet)) for sheet in book.worksheets if sheet.sheet_state == "visible"]
    except CapError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise _damaged(path) from error


def _check_size(path: Path, file: BinaryIO) -> None:
    require_size(path, path.stat().st_size)
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if not member.filename.startswith("xl/media/")]
    unpacked, packed = sum(member.file_size for member in members), sum(member.compress_size for member in members)
    require(
        unpacked <= min(_MOST_XML, max(_MOST_PACKING * packed, 16 << 20)),
        f"{path}: unpacks to {size(unpacked)}, over the limit for a workbook ({size(_MOST_XML)}, and "
        f"{_MOST_PACKING} times its own size). Save it as CSV.",
    )


def _rows(path: Path, sheet: Any) -> Iterator[tuple[str, list[str]]]:
    try:
        sheet.reset_dimensions()  # some programs declare a wrong extent, and openpyxl would stop there
        for number, values in enumerate(islice(sheet.iter_rows(values_only=True), _MOST_ROWS), 1):
            cells = [_text(value) for value in values[:_MOST_COLUMNS]]
            if any(map(str.strip, cells)):
                yield f"sheet {sheet.title}, row {number}", cells
    except Exception as error:
        raise _damaged(path) from error


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).replace("_x000D_", "")  # Excel's spelling of a carriage return


def _damaged(path: Path) -> CapError:
    return CapError(f"{path}: the workbook is damaged. Open it and save it again, as xlsx or CSV.")
