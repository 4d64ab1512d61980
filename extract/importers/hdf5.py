"""meshed-memory-transformer's HDF5 file: `<id>_features`, `<id>_boxes` and `<id>_cls_prob`."""

import math
import zlib
from pathlib import Path

import h5py
import numpy as np

from ...core import limits
from ...core.console import Progress
from ...core.errors import CapError, require
from ...core.files import digest
from .source import REMEDY, FeatureSource, check_table, floats, reading

DAMAGE = (KeyError, ValueError, RuntimeError, TypeError, OverflowError)  # h5py's names for HDF5's errors
_SAMPLES = 64  # images whose values enter the fingerprint: the published file is too large to hash


class Hdf5Source(FeatureSource):
    layout = "meshed-memory-transformer HDF5"

    @staticmethod
    def recognises(path: Path) -> bool:
        return path.is_file() and h5py.is_hdf5(path)

    def fingerprint(self) -> str:
        keys, crc = sorted(self.counts), 0
        for key in keys[:: math.ceil(len(keys) / _SAMPLES)]:
            for values in self._read(key).values():
                crc = zlib.crc32(values.tobytes(), crc)
        return digest([self.counts, crc], 16)

    def _scan(self) -> None:
        self._file = self._stack.enter_context(h5py.File(self.path, "r"))
        names = [name for name in self._file if isinstance(name, str) and name.endswith("_features")]
        require(names, f"{self.path}: has no arrays named <id>_features. Give meshed-memory-transformer's file.")
        with Progress(f"Indexing {self.path.name}", len(names)) as progress:
            for name in names:
                self._add(self._where(name), name.removesuffix("_features"), *self._dataset(name).shape)
                progress.advance()

    def _read(self, key: str) -> dict[str, np.ndarray]:
        count = self.counts[key]
        with reading(self._where(f"image {key}"), *DAMAGE):
            found = {"features": self._load(f"{key}_features", count, self.channels)}
            if f"{key}_boxes" in self._file:
                found["boxes"] = self._load(f"{key}_boxes", count, 4)
            if f"{key}_cls_prob" in self._file:
                classes = self._load(f"{key}_cls_prob", count)[:, 1:]  # class 0 is the background
                require(classes.shape[1], f"{self._where(f'{key}_cls_prob')}: has only the background. {REMEDY}")
                found |= {"scores": classes.max(axis=1), "labels": classes.argmax(axis=1).astype(np.int64) + 1}
        return found

    def _where(self, name: str) -> str:
        return f"{self.path}, {name}"

    def _load(self, name: str, rows: int, columns: int | None = None) -> np.ndarray:
        dataset = self._dataset(name)
        return floats(self._where(name), dataset[()], (rows, columns or dataset.shape[1]))

    def _dataset(self, name: str) -> h5py.Dataset:
        where = self._where(name)
        # HDF5 has three ways of reading other files, and a soft link can lead through one of them.
        elsewhere = f"{where}: is a link to data elsewhere, which is not followed. Copy the data into the file."
        require(isinstance(self._file.get(name, getlink=True), h5py.HardLink), elsewhere)
        dataset = self._file[name]
        if not isinstance(dataset, h5py.Dataset):
            raise CapError(f"{where}: is not an array. {REMEDY}")
        require(not dataset.is_virtual and not dataset.external, elsewhere)
        rows, columns = check_table(where, dataset.shape, dataset.dtype)
        chunk = math.prod(dataset.chunks or ())  # inflated whole, however little of it the array uses
        require(chunk <= limits.MAX_BOXES * limits.MAX_CHANNELS, f"{where}: has chunks past the limit. {REMEDY}")
        require(dataset.id.get_storage_size() or not rows * columns, f"{where}: was never filled in. {REMEDY}")
        return dataset
