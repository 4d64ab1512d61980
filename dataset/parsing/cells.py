"""What one cell of a table, or one value of a record, holds."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...core import limits

Row = Mapping[str, Any]

_PROSE = re.compile(r"[^\W\d],?\s+[^\W\d]|[\u0e00-\ud7ff]{4}")  # two words, or four characters of an unspaced script
_SENTENCE = re.compile(r"[^\W\d]\S{0,40}\s+\S{1,40}\s+[^\W\d]|[\u0e00-\ud7ff]{4}")
_TEXT_KEYS = ("raw", "caption", "text", "sentence")
# A list as Python, NumPy or R print it.
_PRINTED = re.compile(r"""(?s)(?:array\(|c(?=\())?([\[({][\s\[{]*(?:np\.str_\()?["'].*?[\])}])(?:,\s*dtype=.*\))?""")
_LITERAL = re.compile(r"""(?s)('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(\s+(?=["']))?|np\.str_""")


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def cell_text(value: Any) -> str:
    """A value as a table would show it. Objects and bytes show nothing."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list):
        return ", ".join(filter(None, map(cell_text, value)))
    is_empty = value is None or value != value or isinstance(value, dict | bytes)  # pandas writes an empty cell as NaN
    return "" if is_empty else str(value)


def is_prose(text: str) -> bool:
    return bool(_PROSE.search(text))


def is_sentence(text: str) -> bool:
    """Three words or more, which a header's cell rarely has."""
    return bool(_SENTENCE.search(text))


def captions_in(value: Any) -> list[Any]:
    """One caption, or the several of a list, however a program wrote that list. What is not text is left as it is."""
    if isinstance(value, str):
        listed = _printed_list(value) if value.endswith(("]", ")", "}")) else None
        return [value] if listed is None else listed
    if isinstance(value, dict):
        key = next((key for key in _TEXT_KEYS if key in value), None)
        return captions_in(value[key]) if key else [value]
    if isinstance(value, list | tuple):
        return [caption for item in value for caption in captions_in(item)]
    return [value]


def names_in(value: Any) -> list[Any]:
    """One image's name, or those of several views."""
    if isinstance(value, dict) and "path" in value:  # Hugging Face's `Image`
        return [value["path"]]
    if isinstance(value, str) and value.endswith("]"):
        return _printed_list(value) or [value]
    return value if isinstance(value, list) and value else [value]


def _printed_list(cell: str) -> list[str] | None:
    match = _PRINTED.fullmatch(cell) if len(cell) <= 10 * limits.MAX_CAPTION_CHARACTERS else None
    if not match:
        return None
    # NumPy prints no commas, and Python would take the strings for one.
    python = _LITERAL.sub(lambda found: (found[1] or "") + ("," if found[2] else ""), match[1])
    for parse, text in ((json.loads, match[1]), (ast.literal_eval, python)):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = parse(text)
            captions = captions_in(sorted(value) if isinstance(value, set) else value)
            if not isinstance(value, str) and all(isinstance(caption, str) for caption in captions):
                return captions
    return None
