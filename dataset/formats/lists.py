"""A split's file names or ids, one a line or as a JSON list. The list's own name, or its folder's, says which."""

import re
from collections.abc import Iterator

from ...core.errors import CapError
from ..entries import Record
from ..names import SUFFIX_PATTERN, split_named, split_of_file
from ..parsing.cells import is_prose
from ..parsing.columns import caption_columns, image_column
from ..parsing.file import AnnotationFile, Fit
from ..settings import DEFAULTS

NAME: str = "a split list"
_IMAGE = re.compile(rf'(?:^|[\t,;|])\s*"?([^\t,;|"]{{1,1024}}?{SUFFIX_PATTERN})(?![^\s,;|"])')


def fit(file: AnnotationFile) -> Fit:
    if file.is_json:
        is_list = bool(re.match(r'\[\s*[\d"]', file.sample)) and not file.keys
        only_names = True
    else:
        lines = file.first_lines[1:] if _has_header(file) else file.first_lines
        rests = [_IMAGE.sub("", line, count=1) if _IMAGE.search(line) else _rest(line) for line in lines]
        is_list = lines and not any(map(is_prose, rests))
        is_list = is_list and not caption_columns(_words(file.first_lines[0]), file.settings)
        only_names = not any(map(_words, rests))
    if is_list and _split(file):
        return Fit.YES
    if is_list and not _has_header(file) and _ends_in_splits(file):
        return Fit.MAYBE
    return Fit.NEAR if is_list and only_names else Fit.NO


def read(file: AnnotationFile) -> Iterator[Record]:
    split = _split(file)
    header = file.first_lines[0].strip() if _has_header(file) else None
    remedy = "If it lists a split, put train, val or test in its name."
    if not split and not _ends_in_splits(file):
        raise CapError(f"{file.path}: holds names but no captions. {remedy}")
    if file.is_json:
        yield from (Record(f"item {number}", name, None, split=split) for number, name in enumerate(file.json(), 1))
        return
    for number, line in file.lines():
        words = _words(line)
        if words and line.strip() != header:
            own = split or words.pop()
            # A line may have a number or a label beside the name. The alias is tried where the names fit nothing.
            match = _IMAGE.search(line)
            name = match[1] if match else min(words, key=str.isdecimal, default="")
            alias = name.partition(" ")[2] if match else _words(line)[0]
            yield Record(f"line {number}", name, None, split=own, alias=alias)


def _split(file: AnnotationFile) -> str | None:
    # `train/classes.txt` is no list of images.
    in_folder = split_named(file.path.parent.name) if re.search(SUFFIX_PATTERN, file.sample) else None
    return split_of_file(file.path) or in_folder


def _ends_in_splits(file: AnnotationFile) -> bool:
    """Whether each line is a name and a split: `photo.jpg train`."""
    lines = [words for words in map(_words, file.first_lines) if words]
    return bool(lines) and "split" in file.path.stem.lower() and all(split_named(words[-1]) for words in lines)


def _has_header(file: AnnotationFile) -> bool:
    first = "".join(file.first_lines[:1])
    return bool(image_column(_words(first), [], DEFAULTS)) and not _IMAGE.search(first)


def _words(line: str) -> list[str]:
    return re.findall(r'[^\s,;|"]+', line)


def _rest(line: str) -> str:
    """What follows the first word."""
    return re.sub(r"^\s*[^\s,;|]+", "", line).replace("\t", ",")
