"""What one cell of a table, or one value of a record, holds."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ...core import limits
from ..names import SUFFIX_PATTERN, is_image, without_query

Row = Mapping[str, Any]

_PROSE = re.compile(r"[^\W\d],?\s+[^\W\d]|[\u0e00-\ud7ff]{4}")  # two words, or four characters of an unspaced script
_SENTENCE = re.compile(r"[^\W\d]\S{0,40}\s+\S{1,40}\s+[^\W\d]|[\u0e00-\ud7ff]{4}")
_TEXT_KEYS = ("raw", "caption", "text", "sentence")
# A list as Python or NumPy print it.
_PRINTED = re.compile(r"""(?s)(?:array\()?([\[({][\s\[{]*(?:np\.str_\()?["'].*?[\])}])(?:,\s*dtype=.*\))?""")
_LITERAL = re.compile(r"""(?s)('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(\s+(?=["']))?|np\.str_""")
_SEPARATOR = re.compile(r"[,;|\s]")
_NAME_END = re.compile(rf"({SUFFIX_PATTERN}(?:\?[^\s,;|]{{0,200}})?)(?: {{0,3}}[,;|\n]\s*|\s+(?=https?://))")


class JoinedWords(str):
    """A caption that the file gave as a list of its words."""


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_prose(text: str) -> bool:
    return bool(_PROSE.search(text))


def is_sentence(text: str) -> bool:
    """Three words or more, which a header's cell rarely has."""
    return bool(_SENTENCE.search(text))


def names_an_image(cell: Any) -> bool:
    """Whether the cell holds an image's file name or address, or several."""
    return is_image(without_query(str(names_in(cell)[0]).strip()))


def captions_in(value: Any) -> list[Any]:
    """One caption, or the several of a list, however a program wrote that list. What is not text is left as it is."""
    if isinstance(value, str):
        listed = _printed_list(value) if value.endswith(("]", ")", "}")) else None
        return [value] if listed is None else captions_in(listed)
    if isinstance(value, dict):
        key = next((key for key in _TEXT_KEYS if key in value), None)
        return captions_in(value[key]) if key else [value]
    if isinstance(value, list) and _are_words(value):
        return [JoinedWords(" ".join(value))]
    if isinstance(value, list | tuple):
        return [caption for item in value for caption in captions_in(item)]
    return [value]


def names_in(value: Any) -> list[Any]:
    """One image's name, or those of several views: in a list, or in one cell as a shop writes a gallery."""
    if isinstance(value, dict):  # Hugging Face's `Image`, or OpenAI's `image_url`
        return [value.get("path") or value.get("url")] if "path" in value or "url" in value else [value]
    if isinstance(value, list):
        return [item if isinstance(item, list) else names_in(item)[0] for item in value] or [None]
    if not isinstance(value, str):
        return [value]
    if value.endswith("]"):
        return _printed_list(value) or [value]
    if not _SEPARATOR.search(value):
        return [value]
    names = [name for name in _NAME_END.sub("\\1\0", value.strip()).split("\0") if name]
    return names if names and all(is_image(without_query(name)) for name in names) else [value]


def flatten(row: Row) -> Row:
    """Adds each nested value under its path, such as `doc.file_name`. A list of objects gives a list for each key."""
    nested: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            nested |= {f"{key}.{name}": inner for name, inner in flatten(value).items()}
        elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            for item in value:
                for name, inner in flatten(item).items():
                    nested.setdefault(f"{key}.{name}", []).append(inner)
    return {**row, **nested, **row} if nested else row


def _are_words(items: list[Any]) -> bool:
    """Whether a list is one tokenized caption. In a script without spaces, a whole caption has none either."""
    if len(items) < 2 or not all(isinstance(item, str) and len(item.split()) == 1 for item in items):
        return False
    return 2 * sum(map(is_prose, items)) < len(items)


def _printed_list(cell: str) -> list[Any] | None:
    match = _PRINTED.fullmatch(cell) if len(cell) <= 10 * limits.MAX_CAPTION_CHARACTERS else None
    if not match:
        return None
    # NumPy prints no commas, and Python would take the strings for one.
    python = _LITERAL.sub(lambda found: (found[1] or "") + ("," if found[2] else ""), match[1])
    for parse, text in ((json.loads, match[1]), (ast.literal_eval, python)):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = parse(text)
            items = sorted(value) if isinstance(value, set) else [value] if isinstance(value, dict) else list(value)
            if not isinstance(value, str) and all(isinstance(caption, str) for caption in captions_in(items)):
                return items
    return None
