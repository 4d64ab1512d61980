"""A split's file names or ids, one a line or as a JSON list. The list's own name, or its folder's, says which split."""

import re
from collections.abc import Iterator

from ...core.errors import require
from ..entries import Record
from ..names import SUFFIX_PATTERN, split_in, split_named
from ..parsing.cells import is_prose
from ..parsing.columns import caption_columns, image_column
from ..parsing.file import AnnotationFile, Fit
from ..settings import DEFAULTS

NAME: str = "a split list"
_PHOTOGRAPH = re.compile(rf'(?:^|[\t,;|])\s*"?([^\t,;|"]{{1,1024}}?{SUFFIX_PATTERN})(?![^\s,;|"])')


def fit(file: AnnotationFile) -> Fit:
    if file.is_json:
        fits = re.match(r'\[\s*[\d"]', file.sample) and not file.keys
    else:
        lines = file.first_lines
        rests = (_PHOTOGRAPH.sub("", line, count=1) if _PHOTOGRAPH.search(line) else _rest(line) for line in lines)
        header = _words(lines[0]) if lines else []
        fits = lines and not any(map(is_prose, rests)) and not caption_columns(header, file.settings)
        fits = fits and (_split(file) or all(len(_words(_PHOTOGRAPH.sub("x", line))) == 1 for line in lines))
    return Fit.NO if not fits else Fit.YES if _split(file) else Fit.NEAR


def read(file: AnnotationFile) -> Iterator[Record]:
    split = _split(file)
    remedy = "If it lists a split, put train, val or test in its name."
    require(split, f"{file.path}: holds names but no captions. {remedy}")
    if file.is_json:
        yield from (Record(f"item {number}", name, None, split=split) for number, name in enumerate(file.json(), 1))
        return
    header = file.first_lines[0]
    is_header = image_column(_words(header), [], DEFAULTS) and not _PHOTOGRAPH.search(header)
    for number, line in file.lines():
        words = _words(line)
        if words and not (is_header and line.strip() == header.strip()):
            # A line may have a number or a label beside the name. The alias is tried where the name fits nothing.
            name = match[1] if (match := _PHOTOGRAPH.search(line)) else min(words, key=str.isdecimal)
            alias = name.partition(" ")[2] if match else words[0]
            yield Record(f"line {number}", name, None, split=split, alias=alias)


def _split(file: AnnotationFile) -> str | None:
    return split_in(file.path.stem) or split_named(file.path.parent.name)


def _words(line: str) -> list[str]:
    return re.findall(r'[^\s,;|"]+', line)


def _rest(line: str) -> str:
    """What follows the first word."""
    return re.sub(r"^\s*[^\s,;|]+", "", line).replace("\t", ",")
