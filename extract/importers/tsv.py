"""bottom-up-attention's TSV: a line for each image, with its arrays as base64 of float32."""

import binascii
import codecs
import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core import limits
from ...core.console import Progress, size
from ...core.errors import CapError, require
from ...core.files import PARTIAL, digest
from .source import REMEDY, FeatureSource, Regions, check_size, floats, reading

_COLUMNS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
_NEEDED = (b"imageid", b"numboxes", b"boxes", b"features")  # titles, without case and separators
_USUAL_ORDER = (0, 3, 4, 5)
_NAME = re.compile(r"\.tsv(\.\d+)?$", re.IGNORECASE)  # the published training set is in .tsv.0 and .tsv.1
_CONTENT = re.compile(rb"^[^\t\n]{1,999}(\t[\d.]{1,20}){3}\t(b')?[A-Za-z0-9+/]{20}", re.MULTILINE)
_MEGABYTE = 1_000_000


class _Line(NamedTuple):
    file: Path
    number: int
    start: int
    length: int
    order: tuple[int, ...]  # where the needed columns are
    crc: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}"


class _Row(NamedTuple):
    key: str
    rows: int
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

    def _fingerprint(self) -> str:
        return digest(sorted((key, line.crc) for key, line in self._lines.items()), 16)

    def _scan(self) -> None:
        self._lines: dict[str, _Line] = {}
        parts, done = _parts(self.path), 0
        total = sum(part.stat().st_size for part in parts)
        with Progress(f"Indexing {self.path.name}", total // _MEGABYTE, "MB") as progress:
            for part in parts:
                order = _USUAL_ORDER
                for number, start, text in _lines(part):
                    done += len(text)
                    progress.advance(done // _MEGABYTE - progress.done)
                    if not text.isspace():
                        titled = _titled_order(text)
                        order = titled or order
                        if not titled:
                            self._index(_Line(part, number, start, len(text), order, 0), text)

    def _index(self, line: _Line, text: bytes) -> None:
        try:
            row = _parse(line, text)
            boxes, features = _decoded_length(row.boxes), _decoded_length(row.features)
            require(
                boxes == 16 * row.rows,
                f"{line}: the base64 of `boxes` has the wrong length for {row.rows} boxes of float32. {REMEDY}",
            )
            channels = features // (4 * row.rows) if row.rows else 0
            require(
                features == 4 * row.rows * channels,
                f"{line}: the base64 of `features` has the wrong length for {row.rows} rows of float32. {REMEDY}",
            )
            self._add(line, row.key, row.rows, channels)
        except CapError as error:
            if line.number == 1 or text.endswith(b"\n"):
                raise
            raise CapError(f"{line}: the file is cut short within this line. {REMEDY}") from error
        line = line._replace(crc=row.crc)
        first = self._lines.setdefault(row.key, line)
        require(
            first.crc == line.crc,
            f"{line}: image {row.key} is also in {first}, with other content. Remove one of the two.",
        )

    def _read(self, key: str) -> Regions:
        line, count = self._lines[key], self._counts[key]
        with reading(line), open(line.file, "rb") as file:
            file.seek(line.start)
            row = _parse(line, file.read(line.length))
        require(row.crc == line.crc, f"{line}: changed while it was being read. Run the command again.")
        return Regions(
            _decode(f"{line}, `features`", row.features, (count, self.channels)),
            _decode(f"{line}, `boxes`", row.boxes, (count, 4)),
        )


def _parts(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if _is_table(path) else []
    files = sorted(path.iterdir())
    return [file for file in files if not file.name.startswith(".") and file.suffix != PARTIAL and _is_table(file)]


def _is_table(path: Path) -> bool:
    """The name counts too, so that a damaged part is reported rather than passed over."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return bool(_NAME.search(path.name) or _CONTENT.search(file.read(1 << 16)))


def _lines(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Each line with its number and offset."""
    longest = limits.MAX_BOXES * (limits.MAX_CHANNELS + 4) * 16 // 3 + 4096
    with reading(path), open(path, "rb", buffering=1 << 20) as file:
        mark = file.read(3)
        require(
            mark[:2] not in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
            f"{path}: is in UTF-16. Save it as UTF-8, or use the original file.",
        )
        start = file.seek(3 if mark == codecs.BOM_UTF8 else 0)
        for number in itertools.count(1):
            if not (text := file.readline(longest + 1)):
                return
            require(len(text) <= longest, f"{path}, line {number}: does not end within {size(longest)}. {REMEDY}")
            yield number, start, text
            start += len(text)


def _titled_order(text: bytes) -> tuple[int, ...] | None:
    if len(text) > 1000 or b"\r" in text.rstrip():
        return None
    titles = [re.sub(rb"[^a-z]", b"", title) for title in text.lower().split(b"\t")]
    return tuple(map(titles.index, _NEEDED)) if set(_NEEDED) <= set(titles) else None


def _parse(line: _Line, text: bytes) -> _Row:
    text = text.rstrip(b"\r\n")
    require(b"\r" not in text, f"{line}: has a carriage return within it. End lines with LF or CRLF.")
    due = max(line.order) + 1
    fields = text.split(b"\t", due)
    require(
        len(fields) >= due,
        f"{line}: has {len(fields)} of the tab-separated columns {', '.join(_COLUMNS)}. Mend or remove the line.",
    )
    key, count, boxes, features = (_unwrap(fields[column]) for column in line.order)
    require(0 < len(key) < 1000, f"{line}: `image_id` is empty or endless. {REMEDY}")
    require(
        count.isdigit() and len(count) < 20,
        f"{line}: `num_boxes` is {count[:20].decode(errors='replace')!r}, not a whole number. "
        f"The columns must be {', '.join(_COLUMNS)}, or have those titles.",
    )
    check_size(line, int(count), 0)
    try:
        return _Row(key.decode(), int(count), boxes, features)
    except UnicodeDecodeError:
        raise CapError(f"{line}: `image_id` is not UTF-8. Save the file as UTF-8.") from None


def _unwrap(field: bytes) -> bytes:
    """Drops a CSV writer's quotes, and the b'' that Python 3 puts round bytes."""
    field = field.strip(b' "')
    return field[2:-1] if field.startswith(b"b'") and field.endswith(b"'") else field


def _decoded_length(text: bytes) -> int:
    return -1 if len(text) % 4 else len(text) // 4 * 3 - text[-2:].count(b"=")


def _decode(where: str, text: bytes, shape: tuple[int, int]) -> np.ndarray:
    with reading(where, ValueError):
        return floats(where, np.frombuffer(binascii.a2b_base64(text, strict_mode=True), "<f4").reshape(shape), shape)
