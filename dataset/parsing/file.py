"""A file that may hold annotations, with the little of it that tells its format."""

import io
import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from ...core.text_files import TextFile, encoding_of, parse_json
from ..entries import Item
from ..settings import ReadSettings

_WINDOW = 1 << 16
_JSON = re.compile(r"""\{\s*["'}]|\[\s*(?:[\[{\]"]|\d+\s*[,\]]|\d+\.|$)""")


class Fit(IntEnum):
    NO = 0
    NEAR = 1  # reading it will mostly show what it lacks
    MAYBE = 2  # in a folder, it is passed over if reading it fails or other files have the captions
    YES = 3


class AnnotationFormat(Protocol):
    """A module of `dataset/formats/`."""

    NAME: str

    def fit(self, file: "AnnotationFile") -> Fit:
        """How well the file's start fits. It is called for every file of a folder, so it reads no further."""
        ...

    def read(self, file: "AnnotationFile") -> Iterator[Item]: ...


class AnnotationFile(TextFile):
    remedy = "Name the code page with --encoding, such as cp1250 or cp1254, or save the file as UTF-8."

    def __init__(self, path: Path, settings: ReadSettings) -> None:
        super().__init__(path, settings.encoding)
        self.settings = settings
        with self.open() as file:
            self.head = file.read(_WINDOW)
            file.seek(max(file.seek(0, io.SEEK_END) // 4 * 4 - _WINDOW, len(self.head)))
            tail = file.read()
        sample = (self.head + tail).decode(encoding_of(self.head, self.code_page), "replace")
        sample = re.sub(r"\r\n?", "\n", sample).lstrip("\ufeff").lstrip().rstrip("\x00\x1a")
        self.sample = sample  # the file's start and its end
        self.is_json = bool(_JSON.match(sample))
        self.is_text = bool(sample) and not self.is_json and not re.search(r"[\x01-\x08]|\A[^\n]*\x00", sample[:4096])

    @cached_property
    def keys(self) -> list[str]:
        """The keys of the sample's JSON objects, at any depth."""
        keys = dict.fromkeys(re.findall(r'[{,]\s*"([^"\n]{1,256})"\s*:', self.sample if self.is_json else ""))
        return [re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), key) for key in keys]

    def has(self, *keys: str) -> bool:
        """Whether any of these keys was seen."""
        return any(key in self.keys for key in keys)

    @cached_property
    def first_lines(self) -> list[str]:
        """The first lines of a text file that are not blank."""
        return [line for line in self.sample.split("\n") if line.strip()][:100] if self.is_text else []

    def json(self, **hooks: Any) -> Any:
        return parse_json(self.text(), self.path, **hooks)

    def objects(self, value: Any, what: str) -> list[dict[str, Any]]:
        """`value`, which has to be a list of objects."""
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            raise self.error(what, "missing, or not a list of objects. Is it the right file?")
        return value
