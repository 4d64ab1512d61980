"""A set of images, known by their content alone, such as those that a run trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..files import digest
from .index import CHECKSUM_LENGTH
from .near_duplicates import SIGNATURE_BYTES, find_copies
from .reader import FeatureStore, Rows


@dataclass(frozen=True, eq=False)
class ImageSet:
    checksums: np.ndarray  # uint8 [images, CHECKSUM_LENGTH / 2]
    signatures: np.ndarray  # uint8 [images, SIGNATURE_BYTES]

    @classmethod
    def of(cls, store: FeatureStore, rows: Rows) -> Self:
        rows = np.asarray(rows, np.int64)
        return cls._distinct(_checksums(store, rows), store.index.signatures[rows])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(np.asarray(arrays["checksums"]), np.asarray(arrays["signatures"]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"checksums": self.checksums, "signatures": self.signatures}

    def __len__(self) -> int:
        return len(self.checksums)

    def __or__(self, other: "ImageSet") -> Self:
        checksums = np.concatenate([self.checksums, other.checksums])
        return self._distinct(checksums, np.concatenate([self.signatures, other.signatures]))

    def contains(self, store: FeatureStore, rows: Rows) -> np.ndarray:
        """For each row, whether the set has its image, or a re-saved or resized copy of it."""
        rows = np.asarray(rows, np.int64)
        known = set(map(bytes, self.checksums))
        found = np.array([bytes(checksum) in known for checksum in _checksums(store, rows)], bool)
        # Equal signatures are searched once, or a crowd of them would hide its neighbours.
        asked, places = np.unique(store.index.signatures[rows], axis=0, return_inverse=True)
        pairs = find_copies(np.concatenate([asked, self.signatures]))
        across = pairs[(pairs[:, 0] < len(asked)) & (pairs[:, 1] >= len(asked))]
        return found | np.isin(places.reshape(-1), across[:, 0])

    @classmethod
    def _distinct(cls, checksums: np.ndarray, signatures: np.ndarray) -> Self:
        known_first = np.argsort(~signatures.reshape(-1, SIGNATURE_BYTES).any(axis=1), kind="stable")
        distinct, places = np.unique(checksums[known_first], axis=0, return_index=True)
        return cls(distinct, signatures[known_first][places])


def _checksums(store: FeatureStore, rows: np.ndarray) -> np.ndarray:
    """A store of imported features has never seen its images, so there the file's name stands in."""
    index = store.index
    texts = [index.checksums[row] or digest(index.files[row], CHECKSUM_LENGTH) for row in rows]
    return np.frombuffer(bytes.fromhex("".join(texts)), np.uint8).reshape(len(rows), CHECKSUM_LENGTH // 2)
