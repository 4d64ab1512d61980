"""Rows of cells to records, for text tables and workbooks alike."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from ...core.errors import CapError
from ..entries import Columns, Record
from ..settings import ReadSettings
from .cells import Row, is_sentence, names_an_image, plain
from .columns import (
    caption_columns,
    choose_columns,
    image_column,
    is_question,
    lists_splits,
    prose_columns,
    records_of,
)
from .file import Fit

FIRST_ROWS = 60  # those in which the header is looked for, and by which columns are judged
_MOST_COLUMNS = 256
_SPREADSHEET_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NULL!", "#NUM!"}


@dataclass(frozen=True)
class Layout:
    fit: Fit
    start: int  # how many rows, the header included, come before the first record
    written: list[str]  # the header's cells; empty ones where the table has none
    header: list[str]  # a name of its own for each column
    rows: list[Row]  # the first few
    settings: ReadSettings
    only_prose: str = ""  # the column of captions, where only its cells tell it


def find_layout(rows: Sequence[list[str]], settings: ReadSettings) -> Layout:
    """Finds a header with the usual names, below any title. Failing that, tells the columns by their cells."""

    def layout(fit: Fit, start: int, cells: list[str]) -> Layout:
        names = [cell.strip() or f"column {place}" for place, cell in enumerate(cells[:_MOST_COLUMNS], 1)]
        header = [f"{name} {place + 1}" if name in names[:place] else name for place, name in enumerate(names)]
        return Layout(
            fit, start, cells, header, [dict(zip(header, row, strict=False)) for row in rows[start:]], settings
        )

    first = next((index for index, row in enumerate(rows) if any(map(names_an_image, row))), None)
    headers = [layout(Fit.YES, index + 1, row) for index, row in enumerate(rows[:first])]
    for option in headers:
        if caption_columns(option.header, settings) and image_column(option.header, option.rows, settings):
            return option
        if lists_splits(option.header, option.rows, settings):
            return option
    headers = [option for option in headers if sum(bool(cell.strip()) for cell in option.written) > 1]
    if first is None and all(map(_is_named_caption, rows[:3] or [[]])):  # names without extensions
        first = 0
        headers = []
        settings = settings.naming(image_column=settings.image_column or "column 1")
    if first is None:
        named = [option for option in headers[:10] if image_column(option.header, [], settings)]
        return replace((named or headers or [layout(Fit.NEAR, 0, [])])[0], fit=Fit.NEAR)
    # The first rows may lack an image, as a shop's first products do. They are as wide as the header above them.
    above = [option for option in headers if len(option.written) == len(rows[first]) and _is_header(option.written)]
    if above:
        guess = above[0]
    elif headers and headers[-1].start == first:
        guess = headers[-1]
    else:
        guess = layout(Fit.NEAR, first, [""] * max(min(map(_width, rows[first:])), _width(rows[first]), 2))
    image = image_column(guess.header, guess.rows, settings)
    prose = [name for name in prose_columns(guess.header, guess.rows) if name != image]
    if not image or not prose:
        return replace(guess, fit=Fit.NEAR)
    is_clear = len(prose) == 1 and not is_question(prose[0])
    return replace(guess, fit=Fit.MAYBE, only_prose=prose[0] if is_clear else "")


def _is_header(cells: list[str]) -> bool:
    return all(cell.strip() and not cell.strip()[0].isdigit() for cell in cells)


def _is_named_caption(row: list[str]) -> bool:
    return len(row) > 1 and len(row[0].split()) == 1 and any(map(is_sentence, row[1:]))


def _width(row: list[str]) -> int:
    """The number of cells, less those that read as the rest of a sentence after its comma."""
    return len(row) - sum(" " in before.strip() and cell.startswith(" ") for before, cell in pairwise(row))


def read_rows(
    place: object, layout: Layout, rows: Iterable[tuple[int, list[str]]], delimiter: str | None = None
) -> Iterator[Record | Columns]:
    """Takes all numbered rows. With a `delimiter`, captions that it cut apart are joined again."""
    columns = choose_columns(place, layout.header, layout.rows, layout.settings, default_captions=layout.only_prose)
    yield columns
    counter = next((name for name in layout.header if plain(name).endswith("number")), "")
    for number, cells in islice(rows, layout.start, None):
        where = f"line {number}" if delimiter else f"row {number}"
        if cells == layout.written:
            continue
        if delimiter:
            cells = _fit_to_header(f"{place}, {where}", cells, layout, columns, delimiter)
        row = dict.fromkeys(columns.captions, "") | dict(zip(layout.header, map(_typed, cells), strict=False))
        name = row.get(columns.image, "")
        if re.fullmatch(r"\d(?:[.,]\d+)?E\+\d+", name):
            problem = f"a spreadsheet rounded the name to {name}. Format the column as text and retype it."
            raise CapError(f"{place}, {where}: {problem}")
        for record in records_of(columns, where, row):
            captions = list(filter(None, record.captions or ()))
            # Kaggle's Flickr30k table lacks the delimiter between one caption and its number.
            captions = captions or re.findall(r"(?s)^\d+\s+(.+)", row.get(counter, ""))
            if captions or name:
                yield record._replace(captions=captions or [""]) if columns.captions else record


def _fit_to_header(place: str, cells: list[str], layout: Layout, columns: Columns, delimiter: str) -> list[str]:
    """A row with as many cells as the header, at most."""
    if len(cells) == 1 and not names_an_image(cells[0]):
        raise CapError(f"{place}: no {delimiter!r} between a file name and a caption. Join it to the line above.")
    header = layout.header
    width = len(header)
    has_header = any(layout.written)
    while has_header and not layout.written[width - 1].strip() and header[width - 1] != columns.image:
        width -= 1  # a spreadsheet pads the header to its longest row
    filled = len(cells)
    while filled > width and not cells[filled - 1].strip():
        filled -= 1
    cells = cells[:filled]
    if len(cells) <= width or (len(cells) <= len(header) and not cells[width].startswith(" ")):
        return cells
    start = header.index(columns.captions[-1]) if columns.captions else width
    end = start + len(cells) - width + 1
    mended = [*cells[:start], delimiter.join(cells[start:end]), *cells[end:]]
    known = (columns.image, columns.split, columns.id, *columns.captions)
    others = [cell for name, cell in zip(header, mended, strict=False) if name not in known]
    if len(columns.captions) > 1 or any(" " in cell.strip() for cell in others):
        raise CapError(f"{place}: {len(cells)} cells under {width} columns. Quote text that holds {delimiter!r}.")
    return mended


def _typed(cell: str) -> str:
    """A cell without what spreadsheets add: an error value, or the apostrophe that keeps text from being a formula."""
    cell = cell.strip()
    if cell.startswith("'") and cell[1:].lstrip().startswith(("=", "+", "-", "@")):
        return cell[1:].lstrip()
    return "" if cell in _SPREADSHEET_ERRORS else cell
