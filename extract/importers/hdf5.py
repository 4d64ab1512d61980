"""meshed-memory-transformer's HDF5 file: `<id>_features`, `<id>_boxes` and `<id>_cls_prob`."""

import math
import zlib
from pathlib import Path
from typing import cast

import h5py
import numpy as np

from ...core.console import Progress
from ...core.errors import require
from ...core.files import digest
from .source import REMEDY, FeatureSource, check_table, floats, reading

_SAMPLES = 64  # images whose values enter the fingerprint: the published file is too large to hash


class Hdf5Source(FeatureSource):
    layout = "meshed-memory-transformer HDF5"

    @staticmethod
    def recognises(path: Path) -> bool:
        return path.is_file() and h5py.is_hdf5(path)

    def fingerprint(self) -> str:
        keys = sorted(self.counts)
        crc = 0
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
        with reading(self._where(f"image {key}")):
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
        dataset = cast(h5py.Dataset, self._file[name])
        rows, columns = check_table(self._where(name), dataset.shape, dataset.dtype)
        # HDF5 would silently give zeros for an array without data of its own.
        is_filled = dataset.id.get_storage_size() or not rows * columns
        require(is_filled, f"{self._where(name)}: was never filled in. {REMEDY}")
        return dataset
