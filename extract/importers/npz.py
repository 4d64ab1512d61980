"""ImageCaptioning.pytorch's folders: `NAME_att/<id>.npz` with the key `feat`, and `NAME_box/<id>.npy`."""

import io
import os
import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ...core.console import Progress
from ...core.errors import require, some
from ...core.files import digest
from ...dataset.download.archives import ZIP_ERRORS, ZIP_METHODS
from .source import REMEDY, FeatureSource, Regions, check_table, floats, reading

_MEMBER = "feat.npy"
_HEADER_BYTES = 1024  # a table's header takes 128
_DAMAGE = (*ZIP_ERRORS, SyntaxError, TokenError, TypeError)


class _Header(NamedTuple):
    shape: tuple[int, int]
    by_columns: bool
    dtype: np.dtype


class NpzSource(FeatureSource):
    layout = "ImageCaptioning.pytorch folder"

    @staticmethod
    def recognises(path: Path) -> bool:
        return path.is_dir() and any(_keys(path))

    def _fingerprint(self) -> str:
        return digest(self._crcs, 16)

    def _scan(self) -> None:
        self._box_folder = _box_folder(self.path)
        self._crcs: dict[str, list[int]] = {}
        keys = sorted(_keys(self.path))
        with Progress(f"Indexing {self.path.name}", len(keys)) as progress:
            for key in keys:
                path = self.path / f"{key}.npz"
                with _member(path) as (file, entry):
                    self._add(path, key, *_header(path, file, entry.file_size).shape)
                boxes = self._boxes(key)
                self._crcs[key] = [entry.CRC] if boxes is None else [entry.CRC, zlib.crc32(boxes.tobytes())]
                progress.advance()

    def _read(self, key: str) -> Regions:
        path = self.path / f"{key}.npz"
        with _member(path) as (file, entry):
            features = _load(path, file, entry.file_size)
        return Regions(floats(path, features, (self._counts[key], self.channels)), self._boxes(key))

    def _boxes(self, key: str) -> np.ndarray | None:
        if self._box_folder is None:
            return None
        path = self._box_folder / f"{key}.npy"
        with reading(path, *_DAMAGE), open(path, "rb") as file:
            return floats(path, _load(path, file, path.stat().st_size), (self._counts[key], 4))


def _keys(folder: Path) -> Iterator[str]:
    return (name.removesuffix(".npz") for name in os.listdir(folder) if name.endswith(".npz") and name[0] != ".")


def _box_folder(folder: Path) -> Path | None:
    """The sibling of the folder as named or, if that is a link, of its target."""
    for place in (folder.absolute(), folder.resolve()):
        sibling = place.parent / (place.name.removesuffix("_att") + "_box")
        if sibling.is_dir():
            return sibling
    return None


@contextmanager
def _member(path: Path) -> Generator[tuple[IO[bytes], zipfile.ZipInfo]]:
    with reading(path, *_DAMAGE), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        found = some(name.removesuffix(".npy") for name in names) or "none"
        require(_MEMBER in names, f"{path}: has no array `feat` (it has {found}). Save the features under that key.")
        entry = archive.getinfo(_MEMBER)
        require(entry.compress_type in ZIP_METHODS, f"{path}: is not packed as NumPy packs. {REMEDY}")
        with archive.open(entry) as file:
            yield file, entry


def _header(path: Path, file: IO[bytes], length: int) -> _Header:
    """Checks an .npy stream of `length` bytes and leaves it at its data. np.load would allocate first."""
    head = io.BytesIO(file.read(_HEADER_BYTES))
    parse = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # NumPy warns of each file written under Python 2
        shape, by_columns, dtype = parse(head)
    rows, columns = check_table(path, shape, dtype)
    require(
        length == head.tell() + rows * columns * dtype.itemsize,
        f"{path}: its length does not fit its shape, {shape}. {REMEDY}",
    )
    file.seek(head.tell())
    return _Header((rows, columns), by_columns, dtype)


def _load(path: Path, file: IO[bytes], length: int) -> np.ndarray:
    header = _header(path, file, length)
    values = np.frombuffer(file.read(length), header.dtype)
    return values.reshape(header.shape, order="F" if header.by_columns else "C")
