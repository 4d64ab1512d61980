"""A file name, then a space or a colon, then the caption: what people type without a spreadsheet."""

import re

from ...core.text.files import read_text, split_lines
from ..entries import Columns, Part
from ..names import SUFFIX_PATTERN
from .sample import Sample

_LINE = re.compile(rf"\s*+([^\t,;|]{{1,1024}}?{SUFFIX_PATTERN})(?:\s*:|\s+-(?=\s)|\s|$)(.*)", re.DOTALL)


def recognises(sample: Sample, columns: Columns) -> bool:
    captions = [match[2] for match in map(_LINE.match, sample.lines) if match]
    return 2 * sum(bool(re.search(r"[^\W\d]{2}\s+[^\W\d]", caption)) for caption in captions) > len(sample.lines)


def read(part: Part, columns: Columns) -> None:
    for number, line in enumerate(split_lines(read_text(part.path)), 1):
        if match := _LINE.match(line):
            part.add(f"line {number}", match[1], [match[2].strip()])
        elif part.entries and line.strip():
            raise part.error(
                f"line {number}", "no file name before the caption. Join it to the line above, or add one."
            )
