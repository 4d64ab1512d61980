"""ImageCaptioning.pytorch's folders: `NAME_att/<id>.npz` with the key `feat` or `z`, and `NAME_box/<id>.npy`."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...core import limits
from ...core.console import Progress
from ...core.errors import require, short_list
from ...core.files import digest
from .source import REMEDY, FeatureSource, check_table, floats, reading

_ARRAYS = ("feat", "z")  # the second in its published test features
_MAX_BYTES = 8 * limits.MAX_BOXES * limits.MAX_CHANNELS + 4096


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
                table, crc = self._load(key)
                self._add(self.path / f"{key}.npz", key, *table.shape)
                self._crcs[key] = [crc, *(zlib.crc32(boxes.tobytes()) for boxes in self._boxes(key).values())]
                progress.advance()

    def _load(self, key: str) -> tuple[np.ndarray, int]:
        """The image's features, one row for each region, and their checksum."""
        path = self.path / f"{key}.npz"
        with reading(path), zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            found = [name for name in _ARRAYS if name in names]
            require(found, f"{path}: has no array `feat` (it has {short_list(names)}). Save the features as that.")
            entry = archive.getinfo(f"{found[0]}.npy")
            require(entry.file_size <= _MAX_BYTES, f"{path}: unpacks to more than the limit allows. {REMEDY}")
            values = np.load(archive.open(entry))
        table = values.reshape(-1, values.shape[2]) if values.ndim == 3 else values  # a grid's cells count as regions
        check_table(path, table.shape, table.dtype)
        return table, entry.CRC

    def _read(self, key: str) -> dict[str, np.ndarray]:
        features = floats(self.path / f"{key}.npz", self._load(key)[0], (self.counts[key], self.channels))
        return {"features": features, **self._boxes(key)}

    def _boxes(self, key: str) -> dict[str, np.ndarray]:
        if self._box_folder is None:
            return {}
        path = self._box_folder / f"{key}.npy"
        with reading(path):
            return {"boxes": floats(path, np.load(path, mmap_mode="r"), (self.counts[key], 4))}


def _keys(folder: Path) -> Iterator[str]:
    return (name.removesuffix(".npz") for name in os.listdir(folder) if name.endswith(".npz") and name[0] != ".")


def _box_folder(folder: Path) -> Path | None:
    """The sibling of the folder as named or, if that is a link, of its target."""
    for place in (folder.absolute(), folder.resolve()):
        sibling = place.parent / (place.name.removesuffix("_att") + "_box")
        if sibling.is_dir():
            return sibling
    return None
