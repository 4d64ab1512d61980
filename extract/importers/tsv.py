"""bottom-up-attention's TSV: a line for each image, with its arrays as base64 of float32."""

import binascii
import codecs
import re
import string
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core import limits
from ...core.console import Progress, notice, size
from ...core.errors import CapError, require
from ...core.files import digest
from .source import REMEDY, FeatureSource, check_size, floats, reading

_TITLES = "image_id, image_w, image_h, num_boxes, boxes, features"
_NEEDED = (b"imageid", b"numboxes", b"boxes", b"features")  # titles, without case and separators
_USUAL_ORDER = (0, 3, 4, 5)
_NAME = re.compile(r"\.tsv(\.\d+)?$", re.IGNORECASE)  # the published training set is in .tsv.0 and .tsv.1
_BASE64 = f"{string.ascii_letters}{string.digits}+/=".encode()
_MEGABYTE = 1_000_000


class _Line(NamedTuple):
    file: Path
    number: int
    start: int
    order: tuple[int, ...]  # where the needed columns are

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}"


class _Row(NamedTuple):
    key: str
    shape: tuple[int, int]  # of the features
    boxes: bytes  # base64
    features: bytes

    @property
    def crc(self) -> int:
        return zlib.crc32(self.features, zlib.crc32(self.boxes))


class TsvSource(FeatureSource):
    layout = "bottom-up-attention TSV"

    @staticmethod
    def recognises(path: Path) -> bool:
        return bool(_parts(path))

    def _scan(self) -> None:
        self._lines: dict[str, _Line] = {}
        self._crcs: dict[str, int] = {}
        broken: list[tuple[str, _Line, str]] = []
        for part in _parts(self.path):
            for line, text in _lines(part):
                try:
                    row = _parse(line, text)
                    self._add(line, row.key, *row.shape)
                except CapError as error:
                    broken.append((_key(line, text), line, str(error)))
                else:
                    self._index(line, row)
        # The published test2014 file has three broken lines, whose images it also has whole.
        for key, line, fault in broken:
            require(key in self._lines, fault)
            notice(f"{line}: is broken, and is passed over. Image {key} is whole in {self._lines[key]}.")

    def _index(self, line: _Line, row: _Row) -> None:
        first = self._lines.setdefault(row.key, line)
        crc = row.crc
        require(
            self._crcs.setdefault(row.key, crc) == crc,
            f"{line}: image {row.key} is also in {first}, with other content. Remove one of the two.",
        )

    def fingerprint(self) -> str:
        return digest(sorted(self._crcs.items()), 16)

    def _read(self, key: str) -> dict[str, np.ndarray]:
        line = self._lines[key]
        count = self.counts[key]
        with reading(line), open(line.file, "rb") as file:
            file.seek(line.start)
            row = _parse(line, file.readline())
        return {
            "features": _decode(f"{line}, `features`", row.features, (count, self.channels)),
            "boxes": _decode(f"{line}, `boxes`", row.boxes, (count, 4)),
        }


def _parts(path: Path) -> list[Path]:
    if path.is_dir():
        return [file for file in sorted(path.iterdir()) if _NAME.search(file.name) and not file.name.startswith(".")]
    with open(path, "rb") as file:
        return [path] if _NAME.search(path.name) or b"\t" in file.read(1000) else []


def _lines(path: Path) -> Iterator[tuple[_Line, bytes]]:
    """The lines that are neither blank nor a row of titles."""
    longest = limits.MAX_BOXES * (limits.MAX_CHANNELS + 4) * 16 // 3 + 4096
    progress = Progress(f"Indexing {path.name}", path.stat().st_size // _MEGABYTE, "MB")
    order = _USUAL_ORDER
    with reading(path), open(path, "rb", buffering=1 << 20) as file, progress:
        for number, text in enumerate(iter(lambda: file.readline(longest + 1), b""), 1):
            line = _Line(path, number, file.tell() - len(text), order)
            require(len(text) <= longest, f"{line}: does not end within {size(longest)}. {REMEDY}")
            require(b"\r" not in text.rstrip(), f"{line}: has a carriage return within it. Save it as UTF-8, with LF.")
            titles = re.sub(rb"[^a-z\t]", b"", text[:1000].lower()).split(b"\t")
            if set(_NEEDED) <= set(titles):
                order = tuple(map(titles.index, _NEEDED))
            elif not text.isspace():
                yield line, text
            progress.advance(file.tell() // _MEGABYTE - progress.done)


def _parse(line: _Line, text: bytes) -> _Row:
    whole = text.endswith(b"\n") or line.number == 1
    where = f"{line}:" if whole else f"{line}: the file is cut short within this line:"
    fields = text.removeprefix(codecs.BOM_UTF8).split(b"\t")
    require(
        len(fields) > max(line.order),
        f"{where} has {len(fields)} of the tab-separated columns {_TITLES}. Fix or remove the line.",
    )
    key, count, boxes, features = (_unwrap(fields[column]) for column in line.order)
    require(0 < len(key) < 1000, f"{where} `image_id` is empty or endless. {REMEDY}")
    require(
        count.isdigit() and len(count) < 20,
        f"{where} `num_boxes` is no whole number. The columns must be {_TITLES}, or have those titles.",
    )
    rows = int(count)
    check_size(line, rows, 0)
    channels = _decoded_length(features) // (4 * rows) if rows else 0
    for name, coded, width in (("boxes", boxes, 4), ("features", features, channels)):
        require(
            _decoded_length(coded) == 4 * rows * width,
            f"{where} the base64 of `{name}` has the wrong length for {rows} rows of float32. {REMEDY}",
        )
        require(not coded.translate(None, _BASE64), f"{where} `{name}` is not base64. {REMEDY}")
    return _Row(key.decode(errors="replace"), (rows, channels), boxes, features)


def _key(line: _Line, text: bytes) -> str:
    """The image of a line that may be broken."""
    fields = text.removeprefix(codecs.BOM_UTF8).split(b"\t")[line.order[0] :]
    return _unwrap(fields[0])[:1000].decode(errors="replace") if fields else ""


def _unwrap(field: bytes) -> bytes:
    """Drops a CSV writer's quotes, and the b'' that Python 3 puts round bytes."""
    field = field.strip(b' "\r\n')
    return field[2:-1] if field.startswith(b"b'") and field.endswith(b"'") else field


def _decoded_length(text: bytes) -> int:
    return -1 if len(text) % 4 else len(text) // 4 * 3 - text[-2:].count(b"=")


def _decode(where: str, text: bytes, shape: tuple[int, int]) -> np.ndarray:
    with reading(where):
        return floats(where, np.frombuffer(binascii.a2b_base64(text, strict_mode=True), "<f4").reshape(shape), shape)
