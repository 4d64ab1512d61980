"""Excel workbooks: every visible sheet that has file names and captions."""

import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ...core.console import size
from ...core.errors import CapError, require
from ..entries import Item, Note, Record
from ..names import split_named
from ..parsing.file import AnnotationFile, Fit
from ..parsing.rows import FIRST_ROWS, find_layout, read_rows

NAME: str = "a workbook"
# openpyxl keeps several times a sheet's size in memory, and takes about a second for every 5 MB.
_MOST_XML = 256 << 20
_MOST_PACKING = 100  # real sheets pack ten- to thirtyfold
_MOST_ROWS = 1 << 20
_MOST_COLUMNS = 256


def fit(file: AnnotationFile) -> Fit:
    return Fit.MAYBE if file.head.startswith(b"PK\x03\x04") and "xl/work" in file.sample else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    sheets = _sheets(file)
    layouts = {
        title: find_layout([row for _, row in rows[:FIRST_ROWS]], file.settings) for title, rows in sheets.items()
    }
    titles = [title for title in sheets if sheets[title]]
    usable = [title for title in titles if layouts[title].fit > Fit.NEAR] or titles[:1]
    for title in titles:
        if title not in usable:
            yield Note(f"sheet {title} has no file names with captions.")
            continue
        split = split_named(title) if len(sheets) > 1 else None
        for item in read_rows(f"{file.path}, sheet {title}", layouts[title], sheets[title]):
            if isinstance(item, Record):
                item = item._replace(where=f"sheet {title}, {item.where}", split=item.split or split)
            yield item


def _sheets(file: AnnotationFile) -> dict[str, list[tuple[int, list[str]]]]:
    import openpyxl

    with file.open() as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions that openpyxl would not save
        try:
            members = zipfile.ZipFile(stream).infolist()
            members = [member for member in members if not member.filename.startswith("xl/media/")]
            unpacked = sum(member.file_size for member in members)
            packed = sum(member.compress_size for member in members)
            require(
                unpacked <= min(_MOST_XML, max(_MOST_PACKING * packed, 16 << 20)),
                f"{file.path}: unpacks to {size(unpacked)}, over the limit for a workbook ({size(_MOST_XML)}, and "
                f"{_MOST_PACKING} times its own size). Save it as CSV.",
            )
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            return {sheet.title: list(_rows(sheet)) for sheet in book.worksheets if sheet.sheet_state == "visible"}
        except CapError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
            raise CapError(f"{file.path}: the workbook is damaged. Save it again, as xlsx or CSV.") from error


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs declare a wrong extent, and openpyxl would stop there
    for number, values in enumerate(islice(sheet.iter_rows(values_only=True), _MOST_ROWS), 1):
        cells = [_text(value) for value in values[:_MOST_COLUMNS]]
        if any(map(str.strip, cells)):
            yield number, cells


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).replace("_x000D_", "")  # Excel's spelling of a carriage return
