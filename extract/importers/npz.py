"""ImageCaptioning.pytorch's folders: `NAME_att/<id>.npz` with the key `feat` or `z`, and `NAME_box/<id>.npy`."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from ...core.console import Progress
from ...core.errors import require, short_list
from ...core.files import digest
from .source import REMEDY, FeatureSource, check_table, floats, reading

_ARRAYS = ("feat", "z")  # the second in its published test features
# What zipfile and NumPy raise on damaged files.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, SyntaxError, TokenError, TypeError)


class NpzSource(FeatureSource):
    layout = "ImageCaptioning.pytorch folder"

    @staticmethod
    def recognises(path: Path) -> bool:
        return path.is_dir() and any(_keys(path))

    def fingerprint(self) -> str:
        return digest(self._crcs, 16)

    def _scan(self) -> None:
        self._box_folder = _box_folder(self.path)
        self._crcs: dict[str, list[int]] = {}
        keys = sorted(_keys(self.path))
        with Progress(f"Indexing {self.path.name}", len(keys)) as progress:
            for key in keys:
                self._index(key)
                progress.advance()

    def _index(self, key: str) -> None:
        """Reads the array's header alone, so that its size is checked before anything is unpacked."""
        path = self.path / f"{key}.npz"
        with reading(path, *_DAMAGE), zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            entry = archive.infolist()[names.index(_array_name(path, names))]
            with archive.open(entry) as file:
                npy.read_magic(file)
                shape, _, dtype = npy.read_array_header_1_0(file)
                length = file.tell() + math.prod(shape) * dtype.itemsize
        table = (shape[0] * shape[1], shape[2]) if len(shape) == 3 else shape  # a grid's cells count as regions
        self._add(path, key, *check_table(path, table, dtype))
        require(entry.file_size == length, f"{path}: its length does not fit its shape, {shape}. {REMEDY}")
        self._crcs[key] = [entry.CRC, *(zlib.crc32(boxes.tobytes()) for boxes in self._boxes(key).values())]

    def _read(self, key: str) -> dict[str, np.ndarray]:
        path = self.path / f"{key}.npz"
        with reading(path, *_DAMAGE), np.load(path) as archive:
            values = archive[_array_name(path, archive.files)]
            table = values.reshape(-1, values.shape[2]) if values.ndim == 3 else values
        return {"features": floats(path, table, (self.counts[key], self.channels)), **self._boxes(key)}

    def _boxes(self, key: str) -> dict[str, np.ndarray]:
        if self._box_folder is None:
            return {}
        path = self._box_folder / f"{key}.npy"
        with reading(path, *_DAMAGE):
            return {"boxes": floats(path, np.load(path, mmap_mode="r"), (self.counts[key], 4))}


def _array_name(path: Path, names: list[str]) -> str:
    found = [name for name in _ARRAYS if name in names]
    require(
        found, f"{path}: has no array `feat` (it has {short_list(names) or 'none'}). Save the features under that key."
    )
    return found[0]


def _keys(folder: Path) -> Iterator[str]:
    return (name.removesuffix(".npz") for name in os.listdir(folder) if name.endswith(".npz") and name[0] != ".")


def _box_folder(folder: Path) -> Path | None:
    """The sibling of the folder as named or, if that is a link, of its target."""
    for place in (folder.absolute(), folder.resolve()):
        sibling = place.parent / (place.name.removesuffix("_att") + "_box")
        if sibling.is_dir():
            return sibling
    return None
