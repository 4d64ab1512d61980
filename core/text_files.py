"""Text and JSON files, however they were saved."""

import codecs
import io
import json
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from . import limits
from .console import size
from .errors import CapError, require, short_list

# With more code pages allowed, chardet misreads ordinary French. So those only ever stop a command.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_CODE_PAGES = [*(f"cp{number}" for number in range(1250, 1259)), "cp874", "cp932", "cp949", "gb18030", "big5"]
_WESTERN = "Windows-1252"  # what chardet calls all text that is not Unicode
_CLEARLY_LIKELIER = 2  # times chardet's confidence in Windows-1252
_BLOCK = 64 << 20


class WrongCodePage(CapError):
    """Text that is neither Unicode nor, by the look of it, Windows-1252."""


def encoding_of(data: bytes, code_page: str | None = None) -> str:
    """Unicode shows itself. Other text is taken to be in `code_page`, or else Windows-1252."""
    if _is_ascii(data):
        return code_page or "utf-8"
    import chardet

    encoding = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
    return code_page if code_page and encoding in (_WESTERN, None) else encoding or "utf-8"


def check_western(path: Path, words: bytes, remedy: str) -> str:
    """Stops if these accented words are clearly in another code page. Otherwise says how they were read."""
    import chardet

    guesses = chardet.detect_all(words, ignore_threshold=True, include_encodings=_CODE_PAGES)
    western = next((guess["confidence"] for guess in guesses if guess["encoding"] == _WESTERN), 0)
    likeliest = guesses[0]["encoding"] or _WESTERN
    samples = sorted(dict.fromkeys(words.split()), key=lambda word: sum(byte > 127 for byte in word))[-3:]
    as_western = short_list(word.decode(_WESTERN, "replace")[:40] for word in samples)
    differs = words.decode(likeliest, "replace") != words.decode(_WESTERN, "replace")
    if differs and guesses[0]["confidence"] > _CLEARLY_LIKELIER * western:
        as_likeliest = short_list(word.decode(likeliest, "replace")[:40] for word in samples)
        raise WrongCodePage(
            f"{path}: is not Unicode. Give --encoding {codecs.lookup(likeliest).name} if its words are {as_likeliest}, "
            f"or --encoding cp1252 if they are {as_western}. Or save it as UTF-8."
        )
    return f"read as {_WESTERN}, with words such as {as_western}. Misspelt? {remedy}"


class TextFile:
    """A file that can be read several times, even if it is a pipe."""

    remedy = "Save it as UTF-8."

    def __init__(self, path: Path, code_page: str | None = None, *, check: bool = True) -> None:
        """Without `check`, it is for the caller to judge the `western_words`."""
        self.path = Path(path)
        self.code_page = code_page
        self.encoding: str | None = None  # once it has been read as text
        self.western_words = b""  # the accented ones, if it is read as Windows-1252 for want of a code page
        self.warning: str | None = None  # that the encoding may be another
        self._check = check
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

    def detect_encoding(self) -> str:
        most = limits.MAX_ANNOTATION_BYTES
        with self.open() as file:
            require(file.seek(0, io.SEEK_END) <= most, f"{self.path}: over the limit of {size(most)}. Divide it.")
            file.seek(0)
            data = file.read(_BLOCK)
            while _is_ascii(data) and (block := file.read(_BLOCK)):  # ASCII tells nothing
                data = block
        self.encoding = encoding_of(data, self.code_page)
        if self.encoding == _WESTERN and not self.code_page:
            self.western_words = _accented_words(data)
        if self.western_words and self._check:
            self.warning = check_western(self.path, self.western_words, self.remedy)
        return self.encoding

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number. Whatever ended it in the file, it ends with `\\n`."""
        return self._lines(self.encoding or self.detect_encoding())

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
                if self.western_words:
                    check_western(self.path, self.western_words, self.remedy)
                raise WrongCodePage(f"{self.path}, line {number}: not {encoding} text. {self.remedy}") from None

    def text(self) -> str:
        return "".join(line for _, line in self.lines())

    def error(self, where: str, problem: str) -> CapError:
        return CapError(f"{self.path}, {where}: {problem}")


def _is_ascii(data: bytes) -> bool:
    return data.isascii() and b"\0" not in data  # UTF-16 has NULs


def _accented_words(data: bytes) -> bytes:
    """Only these tell code pages apart. Among headers and file names, chardet would judge those instead."""
    words = re.finditer(rb"(?<![\x40-\xff])[\x40-\x7f]*+[\x80-\xff][\x40-\xff]*", data)
    return b" ".join(match[0][:200] for match in islice(words, 2000) if len(match[0]) > 1)


def read_text(path: Path) -> str:
    return TextFile(path, check=False).text()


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
            f"{error.colno}). Fix it, or fetch the file again if it was cut short."
        ) from None
    except ValueError as error:
        raise CapError(f"{path}: not valid JSON ({str(error).split(':')[0]}). Is it the right file?") from None
    except MemoryError:
        raise CapError(f"{path}: too large for this machine's memory. Divide it into several files.") from None
    except RecursionError:
        pass
    raise CapError(f"{path}: JSON nested over the limit of {limits.MAX_JSON_DEPTH} levels. Is it the right file?")


def _depth(value: Any) -> int:
    depth = 0
    level = [value]
    while containers := [item for item in level if type(item) in (dict, list)]:
        depth += 1
        level = [child for item in containers for child in (item.values() if type(item) is dict else item)]
    return depth
