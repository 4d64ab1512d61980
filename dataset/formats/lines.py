"""A name and a caption on each line: Flickr's `photo.jpg#0`, a tab, a caption; or plain `photo.jpg A caption.`"""

import re
from collections.abc import Iterator

from ...core.errors import CapError
from ..entries import Columns, Item, Record
from ..names import SUFFIX_PATTERN
from ..parsing.cells import is_prose, is_sentence
from ..parsing.columns import MissingColumn
from ..parsing.file import AnnotationFile, Fit

NAME: str = "lines of a name and a caption"
# `photo.jpg#0`, or with a language, `photo.jpg#zhc#0`.
_TOKEN = re.compile(r'\s*+"?(?P<name>[^\t]{1,1024}?)(?:#(?P<tag>[^\W\d][\w-]*))?#\d+"?(?:[\t,;]|\s|$)(?P<text>.*)')
_NAMED = re.compile(
    rf"\s*+(?P<name>[^\t,;|]{{1,1024}}?{SUFFIX_PATTERN})(?: *:| +-(?=\s)|[^\S\t]|$)(?! *[\t,;|])(?P<text>.*)"
)
_BARE = re.compile(r"\s*+(?P<name>[^\s,;|]{1,1024}?)(?::| -)?[^\S\t](?P<text>.*)")  # a name without its extension
# Flickr8k's ExpertAnnotations.txt has a caption's key in its second column; captions may mention `#1` too.
_KEY = re.compile(r"[^\t,;|#]*\.\w+|[^\s,;|#]+")
_KEY_LAST = re.compile(r'\.\w{3,4}#\d+"?\s*$')
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_TITLE_LINES = 5


def fit(file: AnnotationFile) -> Fit:
    pattern = _pattern(file.first_lines)
    if pattern is None:
        return Fit.MAYBE if _is_reversed(file.first_lines) else Fit.NO
    return Fit.YES if pattern is _TOKEN else Fit.MAYBE


def read(file: AnnotationFile) -> Iterator[Item]:
    pattern = _pattern(file.first_lines)
    wanted = file.settings.caption_column
    if pattern is None:
        raise CapError(f"{file.path}: has `photo.jpg#0` after each caption. Swap the columns, so that it comes first.")
    more_columns = all(line.count("\t") > 1 for line in file.first_lines if pattern.match(line))
    tags: dict[str | None, None] = {}
    for number, line in file.lines():
        if match := pattern.match(line):
            tag = match["tag"] if pattern is _TOKEN else None
            if wanted and tag == wanted and tag not in tags:
                yield Columns("", (wanted,))
            tags[tag] = None
            caption = (match["text"].partition("\t")[0] if more_columns else match["text"]).strip()
            # Flickr's own captions have quotation marks too. A spreadsheet adds them to all cells, or for a reason.
            if _QUOTED.fullmatch(caption) and (line[0] == '"' or re.search(r'[\t,;"]', caption[1:-1])):
                caption = caption[1:-1].replace('""', '"')
            if not wanted or tag == wanted:
                yield Record(f"line {number}", match["name"], [caption])
        elif tags and line.strip(" \t\n,;"):
            name = "photo.jpg#0" if pattern is _TOKEN else "photo.jpg"
            raise file.error(f"line {number}", f"not `{name}` and a caption. Join it to the line above, or remove it.")
    languages = list(filter(None, tags))
    if (wanted and wanted not in tags) or (not wanted and len(languages) > 1):
        raise MissingColumn(file.path, languages, "caption_column", wanted)


def _pattern(lines: list[str]) -> re.Pattern[str] | None:
    if _has_tokens(lines):
        return _TOKEN
    named = [match["text"] for match in map(_NAMED.match, lines) if match]
    if 2 * sum(map(is_prose, named)) > len(lines):
        return _NAMED
    bare = [match["text"] for match in map(_BARE.match, lines) if match and "\t" not in match[0]]
    fits = len(bare) == len(lines) and 2 * sum(map(is_sentence, bare)) > len(lines)
    return _BARE if fits and not re.search(SUFFIX_PATTERN, lines[0]) else None


def _has_tokens(lines: list[str]) -> bool:
    keyed = [bool((match := _TOKEN.match(line)) and _KEY.fullmatch(match["name"])) for line in lines]
    if not any(keyed[: _TITLE_LINES + 1]):
        return False
    titles = lines[: keyed.index(True)]
    is_table = any(re.search(r"\.\w{3,4}[\t,;| ]", line) for line in titles)
    return 2 * sum(keyed) > len(lines) - len(titles) and not is_table


def _is_reversed(lines: list[str]) -> bool:
    return 2 * sum(bool(_KEY_LAST.search(line)) for line in lines) > len(lines)
