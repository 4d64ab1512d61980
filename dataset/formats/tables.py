"""Text tables with commas, tabs, semicolons or pipes between their cells: Kaggle's, Hugging Face's, anyone's."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, tee

from ...core.errors import require
from ..entries import Item
from ..names import SUFFIX_PATTERN
from ..parsing.file import AnnotationFile, Fit
from ..parsing.rows import FIRST_ROWS, Layout, find_layout, read_rows

NAME: str = "a table"


def fit(file: AnnotationFile) -> Fit:
    return _layout(file)[1].fit if file.is_text else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    delimiter, layout = _layout(file)
    require(layout.header, f"{file.path}: no captions found. docs/datasets.md lists the formats that are read.")
    return read_rows(file.path, layout, _rows(file.lines(), delimiter), delimiter)


def _layout(file: AnnotationFile) -> tuple[str, Layout]:
    """The delimiter under which the first rows make most sense."""
    layouts = {}
    for delimiter in [mark for mark in "\t,;|" if mark in file.sample] or ",":
        rows = islice(_rows(enumerate(re.findall(".*\n?", file.sample)), delimiter), FIRST_ROWS)
        layouts[delimiter] = find_layout([cells for _, cells in rows], file.settings)
    return max(layouts.items(), key=lambda item: (item[1].fit, bool(item[1].header), -item[1].start))


def _rows(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line's number.

    In a table typed without quoting, a caption may merely start with a quotation mark. So a line is split as it stands
    unless its marks are valid CSV and enclose no other row.
    """
    mark = re.escape(delimiter)
    opening = re.compile(rf'(?:^|{mark}) *"')
    other_row = re.compile(rf"\n.*{SUFFIX_PATTERN} *{mark}")
    padding = re.compile(rf'(?<!")("(?:"")*) +(?={mark}|$)')  # after a closing mark
    lines = iter(lines)
    while numbered := next(lines, None):
        number, line = numbered
        cells = line.removesuffix("\n").split(delimiter)
        if opening.search(line):
            lines, ahead = tee(lines)
            texts = (padding.sub(r"\1", text) for _, text in chain([numbered], ahead))
            with suppress(csv.Error):
                quoted = next(csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True))
                if not any(map(other_row.search, quoted)):
                    # A spreadsheet may have taken the whole line for one cell.
                    cells = quoted[0].split(delimiter) if len(quoted) == 1 else quoted
                    lines = ahead
        if any(map(str.strip, cells)):
            yield number, cells
