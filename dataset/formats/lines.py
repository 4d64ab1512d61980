"""A name and a caption on each line: Flickr's `photo.jpg#0`, a tab, a caption; or plain `photo.jpg A caption.`"""

import re
from collections.abc import Iterator

from ...core.errors import require
from ..entries import Record
from ..names import SUFFIX_PATTERN
from ..parsing.file import AnnotationFile, Fit

NAME: str = "lines of a name and a caption"
_TOKEN = re.compile(r'\s*+"?([^\t]{1,1024}?)#\d+"?(?:[\t,;]|\s|$)(.*)')
# Flickr8k's ExpertAnnotations.txt has a caption's key in its second column; captions may mention `#1` too.
_KEY = re.compile(r"[^\t,;|#]*\.\w+|[^\s,;|#]+")
_KEY_LAST = re.compile(r'\.\w{3,4}#\d+"?\s*$')
_PLAIN = re.compile(rf"\s*+([^\t,;|]{{1,1024}}?{SUFFIX_PATTERN})(?: *:| +-(?=\s)|[^\S\t]|$)(?![ ]*[\t,;|])(.*)")
_TITLE_LINES = 5


def fit(file: AnnotationFile) -> Fit:
    if _has_tokens(file.first_lines):
        return Fit.YES
    captions = [match[2] for match in map(_PLAIN.match, file.first_lines) if match]
    if 2 * sum(bool(re.search(r"[^\W\d]{2}\s+[^\W\d]", caption)) for caption in captions) > len(file.first_lines):
        return Fit.MAYBE
    return Fit.NEAR if _is_reversed(file.first_lines) else Fit.NO


def read(file: AnnotationFile) -> Iterator[Record]:
    swap = f"{file.path}: has `photo.jpg#0` after each caption. Swap the columns, so that it comes first."
    tokens, begun = _has_tokens(file.first_lines), False
    require(tokens or not _is_reversed(file.first_lines), swap)
    more_columns = tokens and all(line.count("\t") > 1 for line in file.first_lines if _TOKEN.match(line))
    for number, line in file.lines():
        if match := (_TOKEN if tokens else _PLAIN).match(line):
            caption = (match[2].partition("\t")[0] if more_columns else match[2]).strip()
            # Flickr's own captions have quotation marks too. A spreadsheet adds them to all cells, or for a reason.
            if re.fullmatch(r'"(?:[^"]|"")*+"', caption) and (line[0] == '"' or re.search(r'[\t,;"]', caption[1:-1])):
                caption = caption[1:-1].replace('""', '"')
            begun = True
            yield Record(f"line {number}", match[1], [caption])
        elif begun and line.strip(" \t\n,;"):
            name = "photo.jpg#0" if tokens else "photo.jpg"
            raise file.error(f"line {number}", f"not `{name}` and a caption. Join it to the line above, or remove it.")


def _has_tokens(lines: list[str]) -> bool:
    keyed = [bool((match := _TOKEN.match(line)) and _KEY.fullmatch(match[1])) for line in lines]
    if not any(keyed[: _TITLE_LINES + 1]):
        return False
    titles = lines[: keyed.index(True)]
    is_table = any(re.search(r"\.\w{3,4}[\t,;| ]", line) for line in titles)
    return 2 * sum(keyed) > len(lines) - len(titles) and not is_table


def _is_reversed(lines: list[str]) -> bool:
    return 2 * sum(bool(_KEY_LAST.search(line)) for line in lines) > len(lines)
