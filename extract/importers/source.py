"""What every layout of imported features provides, and the checks that they share."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from ...core import limits
from ...core.errors import CapError, require
from ...vision.regions import Regions

REMEDY = "Fetch or export these features again."


class FeatureSource(ABC):
    """Random access to features by image id. Opening checks every image's shape; reading checks its values."""

    layout: ClassVar[str]

    def __init__(self, path: Path, stack: ExitStack) -> None:
        """`stack` closes what the source keeps open."""
        self.path = path
        self._stack = stack
        self.channels = 0
        self.counts: dict[str, int] = {}  # of each image's boxes
        self._scan()
        require(self.channels, f"{path}: holds no features. {REMEDY}")

    @staticmethod
    @abstractmethod
    def recognises(path: Path) -> bool: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the content, whatever the path and dates."""

    @abstractmethod
    def _scan(self) -> None:
        """Calls `_add` for every image."""

    @abstractmethod
    def _read(self, key: str) -> dict[str, np.ndarray]:
        """Those fields of `Regions` that the source has."""

    def read(self, key: str | None) -> Regions:
        """An image's regions in the source's order; none without a key. Absent boxes and scores are zero."""
        found = self._read(key) if key else {"features": np.zeros((0, self.channels), np.float32)}
        count = len(found["features"])
        absent = {"boxes": torch.zeros(count, 4), "scores": torch.zeros(count), "labels": torch.full((count,), -1)}
        return Regions(**absent | {name: torch.from_numpy(values) for name, values in found.items()})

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
        self.counts[key] = count


def check_size(where: object, count: int, channels: int) -> None:
    for number, most, what in ((count, limits.MAX_BOXES, "boxes"), (channels, limits.MAX_CHANNELS, "channels")):
        require(0 <= number <= most, f"{where}: has {number:,} {what}; the limit is {most:,}. {REMEDY}")


def check_table(where: object, shape: tuple[int, ...] | None, dtype: np.dtype) -> tuple[int, int]:
    """The rows and columns of an array, once its description shows that it is safe to load."""
    require(dtype.kind in "fiu", f"{where}: holds {dtype}, not numbers. {REMEDY}")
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
def reading(where: object) -> Generator[None]:
    """Words whatever zipfile, NumPy or h5py raise on a damaged file, which is nearly every kind of error."""
    try:
        yield
    except CapError:
        raise
    except Exception as error:
        raise CapError(f"{where}: cannot be read ({getattr(error, 'strerror', None) or error}). {REMEDY}") from error
