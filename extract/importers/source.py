"""What every layout of imported features provides, and the checks that they share."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from ...core import limits
from ...core.errors import CapError, require

REMEDY = "Fetch or export these features again."


@dataclass(frozen=True)
class Regions:
    """One image's regions, in the source's order. There may be none."""

    features: np.ndarray  # [n, channels] float32
    boxes: np.ndarray | None = None  # [n, 4] float32, x1 y1 x2 y2
    scores: np.ndarray | None = None  # [n] float32
    labels: np.ndarray | None = None  # [n] int64, in the source's own numbering of classes


class FeatureSource(ABC):
    """Random access to features by image id. Opening checks every image's shape; reading checks its values."""

    layout: ClassVar[str]

    def __init__(self, path: Path) -> None:
        self.path = path
        self.channels = 0
        self._counts: dict[str, int] = {}
        self._scan()
        require(self.channels, f"{path}: holds no features. {REMEDY}")

    @staticmethod
    @abstractmethod
    def recognises(path: Path) -> bool: ...

    @abstractmethod
    def _fingerprint(self) -> str: ...

    @abstractmethod
    def _scan(self) -> None:
        """Calls `_add` for every image."""

    @abstractmethod
    def _read(self, key: str) -> Regions: ...

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, whatever the path and dates."""
        return self._fingerprint()

    def keys(self) -> list[str]:
        return list(self._counts)

    def count(self, key: str) -> int:
        """How many boxes an image has."""
        require(key in self._counts, f"{self.path}: has no features for image {key}. Check that it is the right file.")
        return self._counts[key]

    def read(self, key: str) -> Regions:
        self.count(key)
        return self._read(key)

    def close(self) -> None:  # noqa: B027
        """Most layouts keep no file open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _add(self, where: object, key: str, count: int, channels: int) -> None:
        check_size(where, count, channels)
        if count:
            require(channels, f"{where}: has boxes but no features. {REMEDY}")
            self.channels = self.channels or channels
            require(
                channels == self.channels,
                f"{where}: has {channels:,} channels, but earlier images have {self.channels:,}. "
                "Import one model's features at a time.",
            )
        self._counts[key] = count


def check_size(where: object, count: int, channels: int) -> None:
    for number, most, what in ((count, limits.MAX_BOXES, "boxes"), (channels, limits.MAX_CHANNELS, "channels")):
        require(0 <= number <= most, f"{where}: has {number:,} {what}; the limit is {most:,}. {REMEDY}")


def check_table(where: object, shape: tuple[int, ...] | None, dtype: np.dtype) -> tuple[int, int]:
    """The rows and columns of an array, once its description shows that it is safe to load."""
    require(dtype.kind in "fiu", f"{where}: holds {dtype}, not numbers. Pickled objects are never loaded. {REMEDY}")
    if shape is None or len(shape) != 2:
        raise CapError(f"{where}: has the shape {shape}, not one row for each box. {REMEDY}")
    check_size(where, *shape)
    return shape


def floats(where: object, values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A finite float32 copy of `values`, which must have this shape."""
    fits = values.shape == shape or len(values) == shape[0] == 0
    require(fits, f"{where}: has the shape {values.shape}, where {shape} is due. {REMEDY}")
    with np.errstate(all="ignore"):
        values = np.array(values, np.float32, order="C").reshape(shape)
    require(np.isfinite(values).all(), f"{where}: holds values that are not finite. {REMEDY}")
    return values


@contextmanager
def reading(where: object, *damage: type[Exception]) -> Generator[None]:
    """Words an OSError, or one of the errors that a library raises on damaged content, for the user."""
    try:
        yield
    except (OSError, *damage) as error:
        raise CapError(f"{where}: cannot be read ({getattr(error, 'strerror', None) or error}). {REMEDY}") from error
