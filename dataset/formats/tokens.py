"""Flickr's token files: `photo.jpg#0`, a tab, a caption."""

import re

from ...core.text.files import read_text, split_lines
from ..entries import Columns, Part
from .sample import Sample

_LINE = re.compile(r'\s*+"?([^\t]{1,1024}?)#\d+"?(?:[\t,;]|\s|$)(.*)', re.DOTALL)
# Flickr8k's ExpertAnnotations.txt has a caption's key in its second column; captions may mention `#1` too.
_KEY = re.compile(r"[^\t,;|#]*\.\w+|[^\s,;|#]+")
_KEY_LAST = re.compile(r'\.\w{3,4}#\d+"?\s*$')
_TITLE_LINES = 5


def recognises(sample: Sample, columns: Columns) -> bool:
    keyed = [bool((match := _LINE.match(line)) and _KEY.fullmatch(match[1])) for line in sample.lines]
    first = keyed.index(True) if any(keyed[: _TITLE_LINES + 1]) else None
    return first is not None and 2 * sum(keyed) > len(keyed) - first and not _is_table(sample.lines[:first])


def _is_table(titles: list[str]) -> bool:
    return any(re.search(r"\.\w{3,4}[\t,;| ]", line) for line in titles)


def is_reversed(sample: Sample) -> bool:
    return 2 * sum(bool(_KEY_LAST.search(line)) for line in sample.lines) > len(sample.lines)


def read(part: Part, columns: Columns) -> None:
    lines = split_lines(read_text(part.path))
    more_columns = all(line.count("\t") > 1 for line in lines if _LINE.match(line))
    for number, line in enumerate(lines, 1):
        if match := _LINE.match(line):
            caption = (match[2].partition("\t")[0] if more_columns else match[2]).strip()
            # Flickr's own captions have quotation marks too. A spreadsheet adds them to all cells, or for a reason.
            if re.fullmatch(r'"(?:[^"]|"")*+"', caption) and (line[0] == '"' or re.search(r'[\t,;"]', caption[1:-1])):
                caption = caption[1:-1].replace('""', '"')
            part.add(f"line {number}", match[1], [caption])
        elif part.entries and line.strip(" \t,;"):
            raise part.error(f"line {number}", "not `photo.jpg#0`, a tab and a caption. Mend or remove the line.")
