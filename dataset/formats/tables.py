"""Text tables with commas, tabs, semicolons or pipes between their cells: Kaggle's, Hugging Face's, anyone's."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from ...core.errors import CapError
from ...core.text.files import read_text
from ..entries import Columns, Part
from ..names import SUFFIX_PATTERN
from .rows import FIRST_ROWS, Layout, add_rows, guessed_layout, named_layout, no_layout
from .sample import Sample

_DELIMITERS = "\t,;|"
_FIRST_CHARACTERS = 1 << 16


def recognises(sample: Sample, columns: Columns) -> bool:
    return sample.is_text and _layout(sample.start, columns, named_layout) is not None


def guesses(sample: Sample, columns: Columns) -> bool:
    return sample.is_text and _layout(sample.start, columns, guessed_layout) is not None


def read(part: Part, columns: Columns) -> None:
    text = read_text(part.path)
    start = text[:_FIRST_CHARACTERS]
    found = _layout(start, columns, named_layout) or _layout(start, columns, guessed_layout)
    if found is None:
        rows = _first_rows(start, max(_DELIMITERS, key=start[:2000].count))
        if all(len(row) < 2 for row in rows):
            raise CapError(
                f"{part.path}: no captions found. A table needs a column of file names and a column of captions; "
                "docs/datasets.md lists the other formats."
            )
        raise no_layout(part.path, rows, columns)
    delimiter, layout = found
    add_rows(part, layout, islice(_rows(text, delimiter), layout.start, None), columns, delimiter)


def _layout(
    start: str, columns: Columns, find: Callable[[Sequence[list[str]], Columns], Layout | None]
) -> tuple[str, Layout] | None:
    found = [
        (delimiter, find(_first_rows(start, delimiter), columns)) for delimiter in _DELIMITERS if delimiter in start
    ]
    return min(
        ((delimiter, layout) for delimiter, layout in found if layout), key=lambda pair: pair[1].start, default=None
    )


def _first_rows(start: str, delimiter: str) -> list[list[str]]:
    return [cells for _, cells in islice(_rows(start, delimiter), FIRST_ROWS)]


def _rows(text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Yields each row that is not blank, with its line.

    The csv module takes any opening quotation mark for quoting, and so swallows the rows after a caption that merely
    starts with one. Here a cell is quoted only if the marks close at its end and enclose no other row.
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n") + "\n"
    mark = re.escape(delimiter)
    quoted = re.compile(rf' *+"((?:[^"]++|"")*+)" *+(?=[{mark}\n])')
    bare = re.compile(rf"[^{mark}\n]*+")
    other_row = re.compile(rf"{SUFFIX_PATTERN} *{mark}")
    position, number = 0, 1
    while position < len(text):
        start, end = position, text.index("\n", position)
        line = text[start:end]
        if '"' not in line:
            cells, position = line.split(delimiter), end + 1
        else:
            cells = []
            while position == start or text[position - 1] != "\n":
                match = quoted.match(text, position)
                if match and not ("\n" in match[1] and other_row.search(match[1])):
                    cells.append(match[1].replace('""', '"'))
                elif match := bare.match(text, position):
                    cells.append(match[0])
                position = match.end() + 1 if match else len(text)
            if len(cells) == 1 and delimiter in cells[0]:  # a spreadsheet took the whole line for one cell
                cells = cells[0].split(delimiter)
        if any(map(str.strip, cells)):
            yield f"line {number}", cells
        number += text.count("\n", start, position)
