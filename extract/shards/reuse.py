"""Features that need no computing: those that the store or a part has in other shards, and those in the cache."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...core.store import FeatureStore
from ...core.store.feature_cache import FeatureCache
from ...core.store.index import FeatureSet, Index
from ...core.store.shards import ShardReader
from .writer import Arrays


class KnownFeatures:
    """One set's features, by image checksum. Damaged shards must have been removed."""

    def __init__(self, path: Path, old: Index | None, features: FeatureSet) -> None:
        self._name = features.name
        self._cache = FeatureCache(features.provenance)
        self._store = old and FeatureStore(path, _index=old)
        self._rows: dict[str, int] = {}
        self._spare_rows: dict[str, tuple[ShardReader, int]] = {}
        if self._store and features.name in self._store.sets:
            shards = self._store.sets[features.name].shards
            exist = [(self._store.folder / shard.name).exists() for shard in shards]
            rows = np.flatnonzero(np.repeat(exist, [shard.rows for shard in shards])).tolist()
            self._rows = {self._store.index.checksums[row]: row for row in rows}

    def add_spare_shards(self, shards: Mapping[Path, Sequence[str]]) -> None:
        """Takes shards that no index names, each with the checksums of the images that were planned for it."""
        for path, checksums in shards.items():
            reader = ShardReader(path)
            written = [checksum for place, checksum in enumerate(checksums) if place not in reader.skipped]
            self._spare_rows |= {checksum: (reader, row) for row, checksum in enumerate(written)}

    def in_store(self, checksum: str) -> bool:
        return checksum in self._rows or checksum in self._spare_rows

    def get(self, checksum: str) -> Arrays | None:
        if checksum in self._spare_rows:
            return _read_row(*self._spare_rows[checksum])
        if not self._store or checksum not in self._rows:
            return self._cache.get(checksum)
        layouts = self._store.sets[self._name].arrays
        arrays = {name: np.empty((1, *shape), dtype) for name, (shape, dtype) in layouts.items()}
        self._store.read_into(self._name, arrays, [self._rows[checksum]])
        return {name: values[0] for name, values in arrays.items()}


def _read_row(reader: ShardReader, row: int) -> Arrays:
    arrays = {name: np.empty((1, *layout.shape), layout.dtype) for name, layout in reader.arrays.items()}
    reader.read(np.array([row]), arrays, np.array([0]))
    return {name: values[0] for name, values in arrays.items()}
