"""Text and JSON files, however they were saved."""

import codecs
import json
import re
from collections.abc import Callable, Generator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

from .. import limits
from ..console import size
from ..errors import CapError, require

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_WINDOW, _WINDOWS = 1 << 16, 8
_RESAVE = "Save the file as UTF-8."
# Runs of Cyrillic, Chinese or Japanese in their own code pages, and Mac Roman's accents.
_NOT_WESTERN = re.compile(rb"[\xa1-\xff]{4}|(?:[\x81-\x9f][\x40-\xfc]){4}|[a-z][\x87-\x8a\x8e\x9f]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


@contextmanager
def opened(path: Path) -> Generator[BinaryIO]:
    try:
        require(not path.is_dir(), f"{path}: is a folder. Name a file in it.")
        with open(path, "rb") as file:
            yield file
    except FileNotFoundError:
        raise CapError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise CapError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.") from error


def require_size(path: Path, count: int) -> None:
    most = limits.MAX_ANNOTATION_BYTES
    require(count <= most, f"{path}: over the limit of {size(most)} of annotations a file. Divide it into several.")


def read_text(path: Path) -> str:
    """Decodes UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, or Windows-1252."""
    path = Path(path)
    with opened(path) as file:
        require_size(path, path.stat().st_size)
        # A pipe has no size to check first.
        content = file.read() if path.is_file() else file.read(limits.MAX_ANNOTATION_BYTES + 1)
    require_size(path, len(content))
    encoding = _declared_encoding(content)
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        text = None if encoding else _western(content)
        if text is None:
            line = content[: error.start].decode(encoding or "utf-8", "replace").count("\n") + 1
            raise CapError(f"{path}, line {line}: not {(encoding or 'utf-8').upper()} text. {_RESAVE}") from None
    text = text.lstrip("\ufeff").rstrip("\x00\x1a")
    if "\x00" in text:
        line = text.count("\n", 0, text.index("\x00")) + 1
        raise CapError(f"{path}, line {line}: a NUL character, so this is not text or is damaged. {_RESAVE}")
    return text


def _declared_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of every ASCII character.
    even, odd = content[0:4096:2].count(0), content[1:4096:2].count(0)
    if max(even, odd) > min(len(content), 4096) / 20 and max(even, odd) > 3 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _western(content: bytes) -> str | None:
    """Windows-1252 decodes nearly anything, so damaged UTF-8 and other scripts' code pages are ruled out first."""
    lenient = content.decode(errors="replace")
    beyond_ascii = len(lenient) - len(lenient.encode("ascii", "ignore"))
    if beyond_ascii >= 2 * lenient.count("\ufffd") or _NOT_WESTERN.search(content):
        return None
    try:
        return content.decode("cp1252")
    except UnicodeDecodeError:
        return None


def read_sample(path: Path) -> list[str]:
    """A small file whole; of a large one its start, its end and some pieces between. Enough to tell the format."""
    with opened(path) as file:
        length = path.stat().st_size
        if length <= _WINDOW * _WINDOWS:
            pieces = [file.read(length)]
        else:
            pieces = []
            for index in range(_WINDOWS):
                file.seek((length - _WINDOW) * index // (_WINDOWS - 1) // 4 * 4)
                pieces.append(file.read(_WINDOW))
    encoding = _declared_encoding(pieces[0])
    if not encoding and "\ufffd" in pieces[0].decode(errors="replace")[:-1] and _western(pieces[0]):
        encoding = "cp1252"
    return [piece.decode(encoding or "utf-8", "replace").lstrip("\ufeff") for piece in pieces]


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    return parse_json(read_text(path), path, object_hook=object_hook)


def parse_json(text: str, path: Path, line: int = 1, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Parses `text`, which starts at `line` of `path`."""
    require(text and not text.isspace(), f"{path}: the file is empty. Check that it was saved or downloaded whole.")
    if _too_deep(text):
        raise CapError(f"{path}: JSON nested over the limit of {limits.MAX_JSON_DEPTH} levels. Is it the right file?")
    try:
        return json.loads(text, strict=False, object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise CapError(
            f"{path}, line {line + error.lineno - 1}: not valid JSON ({error.msg.removesuffix(' at')} at column "
            f"{error.colno}). Mend it, or fetch the file again if it was cut short."
        ) from None
    except MemoryError:
        raise CapError(f"{path}: too large for this machine's memory. Divide it into several files.") from None
    except (ValueError, RecursionError) as error:
        raise CapError(f"{path}: not valid JSON ({str(error).split(':')[0]}). Is it the right file?") from None


def _too_deep(text: str) -> bool:
    """Counts brackets outside strings, at the speed of bytes' own methods."""
    if text.count("[") + text.count("{") <= limits.MAX_JSON_DEPTH:
        return False
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = re.sub(rb'"[^"]*"?', b"", marks)
    return any(map(limits.MAX_JSON_DEPTH.__lt__, accumulate(map(_STEPS.__getitem__, brackets))))


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, leaves alone the Unicode separators that captions may hold."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
