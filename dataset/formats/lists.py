"""A split's file names or ids, one a line or as a JSON list. The list's own name says which split."""

import re
from collections.abc import Iterator

from ...core.errors import require
from ..entries import Record
from ..names import is_photograph, split_in
from ..parsing.file import AnnotationFile, Fit

NAME: str = "a split list"
_HEADERS = ("image", "images", "file", "filename", "file_name", "id", "image_id", "name")


def fit(file: AnnotationFile) -> Fit:
    names = [_name(line) for line in file.first_lines]
    fits = names and all(not re.search(r"[\t,;|]", name) and (is_photograph(name) or " " not in name) for name in names)
    if fits or (file.is_json and re.match(r'\[\s*[\d"]', file.sample) and not file.keys):
        return Fit.YES if split_in(file.path.stem) else Fit.NEAR
    return Fit.NO


def read(file: AnnotationFile) -> Iterator[Record]:
    split = split_in(file.path.stem)
    require(
        split, f"{file.path}: holds names but no captions. If it lists a split, put train, val or test in its name."
    )
    if file.is_json:
        yield from (Record(f"item {number}", name, None, split=split) for number, name in enumerate(file.json(), 1))
        return
    for number, line in file.lines():
        if _name(line) and _name(line).lower() not in _HEADERS:
            yield Record(f"line {number}", _name(line), None, split=split)


def _name(line: str) -> str:
    return line.strip().strip('\t,;"')
