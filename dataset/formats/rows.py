"""Rows of cells to entries, for text tables and workbooks alike."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from ...core import limits
from ...core.errors import CapError
from ..entries import Columns, Part
from ..names import is_photograph, split_named
from .columns import Roles, caption_columns, image_columns, no_column, plain, roles_of

FIRST_ROWS = 60  # those in which the header is looked for, and by which columns are judged
_SPREADSHEET_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NULL!", "#NUM!"}


@dataclass(frozen=True)
class Layout:
    header: list[str]  # empty names where the table has none
    start: int  # how many rows, the header included, come before the first record
    image: int
    captions: tuple[int, ...]  # empty where several columns might be meant


def named_layout(rows: Sequence[list[str]], columns: Columns) -> Layout | None:
    """Finds a header, below any title, that names both the file names and the captions."""
    for index, row in enumerate(rows):
        if any(is_photograph(cell.strip()) for cell in row):
            break
        captions = caption_columns(row, columns)
        images = [column for column in image_columns(row, columns) if column not in captions]
        if captions:
            # Under a header such as `name,picture,caption`, the cells show which column is meant.
            filled = [] if columns.image else _photograph_columns(rows[index + 1 :])
            images = [column for column in images if column in filled] or filled or images
            if images and images[0] not in captions and images[0] < len(row):
                return Layout(row, index + 1, images[0], captions)
    return None


def guessed_layout(rows: Sequence[list[str]], columns: Columns) -> Layout | None:
    """Tells the columns by their cells, where there is no header or one in other words."""
    start = next((index for index, row in enumerate(rows) if _photograph_columns([row])), None)
    if start is None:
        return None
    body = rows[start:]
    image = _photograph_columns(body[:1])[0]
    header = rows[start - 1] if start and sum(bool(cell.strip()) for cell in rows[start - 1]) > 1 else []
    if columns.image:
        image = next(iter(image_columns(header, columns)), None)
    widths = [len(header)] if header else [max(_width(row), 2) for row in body]
    prose = tuple(column for column in range(min(max(widths), 100)) if column != image and _is_prose(body, column))
    if image is None or columns.caption or not prose:
        return None
    return Layout(header or [""] * max(min(widths), prose[0] + 1), start, image, prose if len(prose) == 1 else ())


def _width(row: list[str]) -> int:
    """The number of cells, less those that read as the rest of a sentence after its comma."""
    return len(row) - sum(" " in before.strip() and cell.startswith(" ") for before, cell in pairwise(row))


def _photograph_columns(rows: Sequence[list[str]]) -> list[int]:
    names = [column for row in rows for column, cell in enumerate(row[:100]) if is_photograph(cell.strip())]
    return [column for column in sorted(set(names)) if 2 * names.count(column) > len(rows)]


def _is_prose(rows: Sequence[list[str]], column: int) -> bool:
    cells = [row[column].strip() for row in rows if column < len(row) and row[column].strip()]
    # Two words, or four characters of a script that is written without spaces.
    prose = [cell for cell in cells if re.search(r"[^\W\d],?\s+[^\W\d]|[\u0e00-\ud7ff]{4}", cell)]
    return 2 * len(prose) > len(cells)


def no_layout(place: object, rows: Sequence[list[str]], columns: Columns) -> CapError:
    """Says which column is missing, in the row that looks most like a header."""
    header = max(rows[:10], key=lambda row: (bool(image_columns(row, columns)), min(sum(map(bool, row)), 2)))
    if image_columns(header, columns) or (not columns.image and _photograph_columns(rows[1:])):
        return no_column(place, header, "--caption-column", columns.caption)
    return no_column(place, header, "--image-column", columns.image)


def add_rows(
    part: Part,
    layout: Layout,
    rows: Iterable[tuple[str, list[str]]],
    columns: Columns,
    delimiter: str | None = None,
    split: str | None = None,
) -> None:
    """Adds each (place, cells) below the header. With a `delimiter`, captions that it cut apart are joined again."""
    if not layout.captions and not any(layout.header):
        raise CapError(f"{part.path}: several columns of text, and no header. Add a first row such as `image,caption`.")
    if not layout.captions:
        raise no_column(part.path, layout.header, "--caption-column", None)
    roles = roles_of(part.path, layout.header, layout.image, layout.captions, columns)
    width = max((index + 1 for index, name in enumerate(layout.header) if name.strip()), default=len(layout.header))
    width = max(width, roles.image + 1)
    counter = next((index for index, name in enumerate(layout.header) if plain(name).endswith("number")), None)
    for where, cells in rows:
        if cells == layout.header:
            continue
        if delimiter and len(cells) != width:
            cells = _mended(part, where, cells, roles, width, len(layout.header), delimiter)
        cells = [cell.strip() for cell in cells] + [""] * (width - len(cells))
        if re.fullmatch(r"\d(?:[.,]\d+)?E\+\d+", cells[roles.image]):
            problem = (
                f"a spreadsheet rounded the name to {cells[roles.image]}. Format the column as text and retype it."
            )
            raise part.error(where, problem)
        captions = [caption for index in roles.captions if cells[index] for caption in _captions(cells[index])]
        if not captions and counter is not None:
            # Kaggle's Flickr30k table lacks the delimiter between one caption and its number.
            captions = re.findall(r"(?s)^\d+\s+(.+)", cells[counter])
        if not captions and not cells[roles.image]:
            continue
        id, own, group = (None if index is None else cells[index] for index in (roles.id, roles.split, roles.group))
        if not any(layout.header):
            own = next((cell for cell in cells if cell.isalpha() and split_named(cell)), None)
        part.add(where, cells[roles.image], captions or [""], id=id, split=own or split, group=group)


def _mended(
    part: Part, where: str, cells: list[str], roles: Roles, width: int, padded: int, delimiter: str
) -> list[str]:
    """A row with more or fewer cells than the header."""
    caption = roles.captions[-1]
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    if len(cells) == 1 and not is_photograph(cells[0].strip()):
        raise part.error(
            where, f"no {delimiter!r} between a file name and a caption. Join it to the line above, or remove it."
        )
    surplus = len(cells) - width
    if surplus <= 0 or (len(cells) <= padded and not cells[width].startswith(" ")):
        return cells
    known = {roles.image, roles.split, roles.id}
    others = [cell for index, cell in enumerate(cells[:caption]) if index not in known]
    others += [cell for index, cell in enumerate(cells[caption + surplus + 1 :], caption + 1) if index not in known]
    if len(roles.captions) > 1 or any(" " in cell.strip() for cell in others):
        raise part.error(
            where, f"{len(cells)} cells under {width} columns. Put text that holds {delimiter!r} in quotation marks."
        )
    return [*cells[:caption], delimiter.join(cells[caption : caption + surplus + 1]), *cells[caption + surplus + 1 :]]


def _captions(cell: str) -> list[str]:
    """One caption, or the several of a list that pandas or Hugging Face wrote into a cell."""
    if cell.startswith(('["', "['")) and cell.endswith("]") and len(cell) <= 10 * limits.MAX_CAPTION_CHARACTERS:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                value = parse(cell)
                if isinstance(value, list) and all(isinstance(item, str) for item in value):
                    return value
    return ["" if cell in _SPREADSHEET_ERRORS else cell]
