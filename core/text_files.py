"""Text and JSON files, however they were saved."""

import io
import json
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from . import limits
from .console import size
from .errors import CapError, require, short_list

# With more code pages allowed, chardet misreads ordinary French.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_WESTERN = "Windows-1252"  # what chardet calls all text that is not Unicode, and ASCII
_BLOCK = 64 << 20


def detect_encoding(data: bytes, code_page: str | None = None) -> str:
    """Unicode shows itself. Other text is taken to be in `code_page`, or else Windows-1252."""
    import chardet

    encoding = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS)["encoding"]
    return code_page if code_page and encoding in (_WESTERN, None) else encoding or "utf-8"


class TextFile:
    """A file that can be read several times, even if it is a pipe."""

    remedy = "Save it as UTF-8."

    def __init__(self, path: Path, code_page: str | None = None) -> None:
        self.path, self.code_page = Path(path), code_page
        self.encoding: str | None = None  # once it has been read as text
        self.warning: str | None = None  # that the encoding may be another
        self._piped: bytes | None = None

    @contextmanager
    def open(self) -> Generator[BinaryIO]:
        require(not self.path.is_dir(), f"{self.path}: is a folder. Name a file in it.")
        try:
            if self._piped is None and not self.path.is_file():
                with open(self.path, "rb") as pipe:
                    self._piped = pipe.read(limits.MAX_PACKED_BYTES)
                    require(not pipe.read(1), f"{self.path}: too long for a pipe. Save it as a file.")
            with open(self.path, "rb") if self._piped is None else io.BytesIO(self._piped) as file:
                yield file
        except FileNotFoundError:
            raise CapError(f"{self.path}: no such file. Check the path.") from None
        except OSError as error:
            raise CapError(f"{self.path}: cannot be read ({error.strerror}). Check its permissions.") from error

    def _detect(self) -> str:
        most = limits.MAX_ANNOTATION_BYTES
        with self.open() as file:
            require(file.seek(0, io.SEEK_END) <= most, f"{self.path}: over the limit of {size(most)}. Divide it.")
            file.seek(0)
            data = file.read(_BLOCK)
            while data.isascii() and b"\0" not in data and (block := file.read(_BLOCK)):  # ASCII tells nothing
                data = block
        self.encoding = detect_encoding(data, self.code_page)
        if self.encoding == _WESTERN and data.isascii():
            self.encoding = "utf-8"
        elif self.encoding == _WESTERN and not self.code_page:
            self.warning = f"read as {_WESTERN}, with words such as {_accented_words(data)}. Misspelt? {self.remedy}"
        return self.encoding

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number. Whatever ended it in the file, it ends with `\\n`."""
        return self._lines(self.encoding or self._detect())

    def _lines(self, encoding: str) -> Iterator[tuple[int, str]]:
        number = 0
        with self.open() as file:
            try:
                for number, line in enumerate(io.TextIOWrapper(file, encoding), 1):
                    line = line.lstrip("\ufeff").rstrip("\x00\x1a")
                    if "\x00" in line:
                        raise self.error(f"line {number}", "a NUL character, so this is not text or is damaged.")
                    yield number, line
            except UnicodeDecodeError as error:
                number += error.object.count(b"\n", 0, error.start) + 1
                raise self.error(f"line {number}", f"not {encoding} text. {self.remedy}") from None

    def text(self) -> str:
        return "".join(line for _, line in self.lines())

    def error(self, where: str, problem: str) -> CapError:
        return CapError(f"{self.path}, {where}: {problem}")


def _accented_words(data: bytes) -> str:
    """The words that best show a wrong code page: those with the most accents, from where accents begin."""
    first = re.search(rb"[\x80-\xff]", data)
    start = max(first.start() - 40, 0) if first else 0
    words = dict.fromkeys(re.findall(rb"[A-Za-z\x80-\xff]{1,40}", data[start : start + 100_000]))
    accents = {word: len(re.findall(rb"[\x80-\xff]", word)) for word in words if not word.isascii()}
    return short_list(word.decode(_WESTERN, "replace") for word in sorted(accents, key=accents.__getitem__)[-3:])


def read_text(path: Path) -> str:
    return TextFile(path).text()


def parse_json(text: str, path: Path, line: int = 1, **hooks: Any) -> Any:
    """Parses `text`, which starts at `line` of `path`. `hooks` are those of `json.loads`."""
    require(text and not text.isspace(), f"{path}: the file is empty. Check that it was saved or downloaded whole.")
    try:
        value = json.loads(text, strict=False, **hooks)
        if text.count("[") + text.count("{") <= limits.MAX_JSON_DEPTH or _depth(value) <= limits.MAX_JSON_DEPTH:
            return value
    except json.JSONDecodeError as error:
        raise CapError(
            f"{path}, line {line + error.lineno - 1}: not valid JSON ({error.msg.removesuffix(' at')} at column "
            f"{error.colno}). Mend it, or fetch the file again if it was cut short."
        ) from None
    except ValueError as error:
        raise CapError(f"{path}: not valid JSON ({str(error).split(':')[0]}). Is it the right file?") from None
    except MemoryError:
        raise CapError(f"{path}: too large for this machine's memory. Divide it into several files.") from None
    except RecursionError:
        pass
    raise CapError(f"{path}: JSON nested over the limit of {limits.MAX_JSON_DEPTH} levels. Is it the right file?")


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)]:
        depth, level = depth + 1, [child for children in level for child in children]
    return depth
