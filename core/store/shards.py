"""One shard: the arrays of one feature set for a run of images."""

import io
import json
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from ..errors import CapError
from ..files import checksum, rename, scratch_file, sync
from . import codecs

CHUNKED = ("grid", "objects", "embeddings")  # one chunk an image; the other arrays are small and contiguous
_CHECKSUM_LENGTH = 16


def damaged(path: Path, cause: str, command: str | None = None) -> CapError:
    """`command` is the one that fixes the store, where that is known."""
    usual = "Run the command that made the store again, as `cap extract --verify` or `cap import --verify`."
    return CapError(f"{path}: {cause}. " + (f"`{command}` writes just this file again." if command else usual))


def publish(partial: Path, stem: Path, suffix: str) -> Path:
    """Gives a finished file its name, which carries its checksum: one rename records both."""
    sync(partial)
    path = stem.with_name(f"{stem.name}-{checksum(partial)[:_CHECKSUM_LENGTH]}{suffix}")
    if not (path.exists() and is_intact(path)):
        rename(partial, path)
    return path


def is_intact(path: Path) -> bool:
    return checksum(path)[:_CHECKSUM_LENGTH] == path.stem.rpartition("-")[2]


class _ForgivingFile(io.FileIO):
    """Keeps a failed write to itself. HDF5 cannot close a file after one, and crashes the process at exit."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        total = len(rest)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return total

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure


class ShardWriter:
    """Takes the images' arrays in any order. `path` is set once the shard is whole."""

    path: Path

    def __init__(self, raw: _ForgivingFile, file: h5py.File, capacity: int, compression: str) -> None:
        self.skipped: dict[int, str] = {}  # why the image at this place in the plan has no row
        self._raw = raw
        self._file = file
        self._capacity = capacity
        self._compression = compression
        self._arrays: dict[str, Any] = {}
        self._rows = 0

    def put(self, rows: Sequence[int], arrays: Mapping[str, np.ndarray]) -> None:
        """Takes arrays of [len(rows), ...]."""
        self._rows = max(self._rows, max(rows) + 1)
        for name, batch in sorted(arrays.items()):  # so that equal features give equal bytes
            if name not in self._arrays:
                self._arrays[name] = self._create(name, batch[0])
            if name not in CHUNKED:
                self._arrays[name][list(rows)] = batch
                continue
            for row, values in zip(rows, batch, strict=True):
                packed = codecs.compress(values, self._compression)
                unfiltered = packed is None and self._compression != "none"
                corner = (row,) + (0,) * values.ndim
                self._arrays[name].id.write_direct_chunk(corner, packed or values.tobytes(), int(unfiltered))
                self._raw.raise_failure()

    def _create(self, name: str, values: np.ndarray) -> Any:
        shape = (self._capacity, *values.shape)
        if name not in CHUNKED:
            return np.zeros(shape, values.dtype)
        options = codecs.dataset_options(self._compression)
        return self._file.create_dataset(name, shape, values.dtype, chunks=(1, *values.shape), **options)

    def _finish(self) -> None:
        for name, array in self._arrays.items():
            if name in CHUNKED:
                array.resize(self._rows, axis=0)
            else:
                self._file[name] = array[: self._rows]
        self._file.attrs["skipped"] = json.dumps(sorted(self.skipped.items()))


@contextmanager
def writing_shard(stem: Path, capacity: int, compression: str) -> Generator[ShardWriter]:
    """Writes `<stem>-<checksum>.h5`, of at most `capacity` images, or nothing at all."""
    with scratch_file(stem) as partial:
        with _ForgivingFile(partial, "w+") as raw:
            with h5py.File(raw, "w") as file:
                writer = ShardWriter(raw, file, capacity, compression)
                yield writer
                writer._finish()
            raw.raise_failure()
        writer.path = publish(partial, stem, ".h5")


@dataclass(frozen=True)
class ArrayLayout:
    """Where one array's rows lie in a shard's file."""

    shape: tuple[int, ...]  # of one image
    dtype: str
    filter: int
    extents: np.ndarray  # [images, 3]: offset, bytes, whether filtered


class ShardReader:
    """Reads rows with plain file reads. It keeps no file open, so threads, forks and open-file limits do not matter."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(path), open(path, "rb") as raw, h5py.File(raw, "r") as file:
            self.skipped: dict[int, str] = dict(json.loads(str(file.attrs["skipped"])))
            self.arrays = {name: _layout(dataset) for name, dataset in file.items()}
        self.rows = max((len(array.extents) for array in self.arrays.values()), default=0)

    def read(self, rows: np.ndarray, outs: Mapping[str, np.ndarray], places: np.ndarray) -> None:
        """Puts each of this shard's `rows` at its place in the arrays `outs`."""
        with _reading(self.path), open(self.path, "rb") as file:
            for name, out in outs.items():
                flat = out.reshape(len(out), -1).view(np.uint8)
                for row, place in zip(rows, places, strict=True):
                    _read_row(file, self.arrays[name], row, flat[place])


@contextmanager
def _reading(path: Path) -> Generator[None]:
    try:
        yield
    except (OSError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = "this shard cannot be read" if path.exists() else "this shard is missing"
        raise damaged(path, cause) from error


def _read_row(file: BinaryIO, array: ArrayLayout, row: int, out: np.ndarray) -> None:
    offset, size, filtered = array.extents[row].tolist()
    file.seek(offset)
    if filtered:
        codecs.decompress(file.read(min(size, out.size)), array.filter, out)
    elif file.readinto(out.data) != out.size:  # pyright: ignore[reportAttributeAccessIssue]
        raise ValueError("the file is cut short")


def _layout(dataset: h5py.Dataset) -> ArrayLayout:
    properties = dataset.id.get_create_plist()
    code = properties.get_filter(0)[0] if properties.get_nfilters() else 0
    extents = np.full((len(dataset), 3), -1, np.int64)
    if dataset.chunks:

        def note(chunk: Any) -> None:
            extents[chunk.chunk_offset[0]] = chunk.byte_offset, chunk.size, bool(code) and not chunk.filter_mask

        dataset.id.chunk_iter(note)
    else:
        size = dataset.nbytes // len(dataset)
        extents[:] = 0, size, 0
        extents[:, 0] = dataset.id.get_offset() + size * np.arange(len(dataset))
    return ArrayLayout(dataset.shape[1:], dataset.dtype.str, code, extents)
