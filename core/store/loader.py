"""Batches of features, read ahead of the trainer."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..device import stream_for
from ..prefetch import cores, prefetched
from . import FeatureStore
from .index import FeatureSet

# A field of `Features`: the kind of set and the array that it is read from.
SOURCES = {
    "grid": ("grid", "grid"),
    "mean": ("grid", "global"),
    "objects": ("objects", "objects"),
    "count": ("objects", "count"),
}
_BYTES_AHEAD = 512e6


@dataclass(frozen=True)
class Features:
    """What a decoder sees of some images. What it did not ask for is None."""

    grid: Tensor | None = None  # [images, cells, channels]
    mean: Tensor | None = None  # [images, channels]: the global feature
    objects: Tensor | None = None  # [images, objects, channels], zero past `count`
    count: Tensor | None = None  # [images]
    concepts: Tensor | None = None  # [images, concepts]: numbers of concept words
    pixels: Tensor | None = None  # [images, 3, height, width], when the backbone is tuned
    retrieved: Tensor | None = None  # [images, captions, tokens]: of similar training images, padded with 0
    context: Tensor | None = None  # what `Decoder.encode_context` makes of the images' columns

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    def __len__(self) -> int:
        return len(next(iter(self.tensors().values())))

    def select(self, images: slice) -> Self:
        return replace(self, **{name: tensor[images] for name, tensor in self.tensors().items()})

    def to(self, device: torch.device) -> Self:
        return replace(self, **{name: to_device(tensor, device) for name, tensor in self.tensors().items()})


def to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Copies to the device; on CUDA, without waiting for it."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


# A row's image, for a backbone that is tuned: cropped at random if a generator is given, else whole.
Pixels = Callable[[int, np.random.Generator | None], Tensor]
# The `context` of some rows.
RowContext = Callable[[np.ndarray], Tensor]


class _Buffer(NamedTuple):
    rows: np.ndarray  # ascending
    tensors: dict[str, Tensor]


class Loader:
    """Reads any rows of a store, in threads. Its memory is a few batches or buffers, however large the store."""

    def __init__(
        self,
        store: FeatureStore,
        sets: Mapping[str, FeatureSet],
        fields: Iterable[str],
        device: torch.device,
        *,
        pixels: Pixels | None = None,
        derived: Mapping[str, np.ndarray] | None = None,
        context: RowContext | None = None,
    ) -> None:
        """`sets` gives a set for each kind, and `fields` the fields of `Features` to fill.

        `pixels` takes the place of the grid, and `derived` holds some fields' values for all of the store's rows.
        """
        self.store = store
        self.device = device
        self.pixels = pixels
        self.derived = derived or {}
        self.context = context
        skipped = [*self.derived, *(("grid", "mean") if pixels else ())]
        self.sources = {name: (sets[SOURCES[name][0]], SOURCES[name][1]) for name in fields if name not in skipped}
        store.check(list({features.name: features for features, _ in self.sources.values()}.values()))
        layouts = [features.arrays[array] for features, array in self.sources.values()]
        self.bytes_per_image = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layouts)
        self._kept: dict[str, Tensor] = {}  # on the device, for the rows that are `_held`
        self._held = np.zeros(len(store), bool)

    def keep_on_device(self) -> bool:
        """From now on reads each row only once, if a third of a GPU's free memory holds them all."""
        if 0 < 3 * self.bytes_per_image * len(self.store) <= _free_memory(self.device):
            self._kept = self._allocate(len(self.store), device=self.device)
        return bool(self._kept)

    def batches(
        self,
        batches: Iterable[np.ndarray],
        *,
        crop_seed: int | None = None,
        buffer: int = 0,
        context: RowContext | None = None,
    ) -> Generator[Features]:
        """Yields each batch of rows on the device. With `crop_seed`, images are cropped at random.

        With `buffer`, the batches of that many images are read together, in the store's order. `context` takes the
        place of the loader's own.
        """
        fill = partial(self._fill, crop_seed=crop_seed, context=context or self.context)
        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return
        batches = itertools.chain([first], batches)
        threads = 1 if self.device.type == "cpu" else min(8, cores())
        ahead = min(threads + 1, max(1, int(_BYTES_AHEAD / max(1, len(first) * self.bytes_per_image))))
        buffered = self._buffered(batches, buffer) if buffer and not self._kept else ((rows, None) for rows in batches)
        jobs = ((rows, self._room_for(rows), held) for rows, held in buffered)
        copier = stream_for(self.device, "copying") if self.device.type == "cuda" else None
        with closing(buffered), closing(prefetched(fill, jobs, threads=threads, ahead=ahead)) as filled:
            for rows, features in filled:
                features = self._copied(features, copier)
                yield self._with_kept(rows, features) if self._kept else features

    def _buffered(self, batches: Iterator[np.ndarray], size: int) -> Generator[tuple[np.ndarray, _Buffer | None]]:
        """Each batch with a buffer that holds it. The next buffer is read meanwhile."""

        def groups() -> Iterator[list[np.ndarray]]:
            for first in batches:
                yield [first, *itertools.islice(batches, math.ceil(size / max(1, len(first))) - 1)]

        def read(group: list[np.ndarray]) -> tuple[list[np.ndarray], _Buffer]:
            rows = np.unique(np.concatenate(group))
            tensors = self._allocate(len(rows))
            self._read(rows, tensors)
            return group, _Buffer(rows, tensors)

        with closing(prefetched(read, groups(), threads=1, ahead=1)) as buffers:
            for group, buffer in buffers:
                yield from ((rows, buffer) for rows in group)

    def _room_for(self, rows: np.ndarray) -> dict[str, Tensor]:
        if self._kept and self._held[rows].all():
            return {}
        return self._allocate(len(rows), pin_memory=self.device.type == "cuda")

    def _allocate(self, images: int, **where: Any) -> dict[str, Tensor]:
        tensors = {}
        for name, (features, array) in self.sources.items():
            shape, dtype = features.arrays[array]
            tensors[name] = torch.empty((images, *shape), dtype=torch.from_numpy(np.empty(0, dtype)).dtype, **where)
        return tensors

    def _read(self, rows: np.ndarray, tensors: dict[str, Tensor]) -> None:
        outs: dict[str, dict[str, np.ndarray]] = {}
        for name, tensor in tensors.items():
            features, array = self.sources[name]
            outs.setdefault(features.name, {})[array] = tensor.numpy()
        for name, arrays in outs.items():
            self.store.read_into(name, arrays, rows)

    def _fill(
        self,
        job: tuple[np.ndarray, dict[str, Tensor], _Buffer | None],
        crop_seed: int | None,
        context: RowContext | None,
    ) -> tuple[np.ndarray, Features]:
        rows, tensors, buffer = job
        if buffer is None:
            self._read(rows, tensors)
        else:
            places = np.searchsorted(buffer.rows, rows)
            for name, tensor in tensors.items():
                buffer.tensors[name].numpy().take(places, axis=0, out=tensor.numpy(), mode="clip")
        tensors |= {name: torch.from_numpy(values[rows]) for name, values in self.derived.items()}
        if self.pixels and len(rows):
            randoms = [None if crop_seed is None else np.random.default_rng([crop_seed, row]) for row in rows]
            tensors["pixels"] = torch.stack(list(map(self.pixels, rows, randoms)))
        if context and len(rows):
            tensors["context"] = context(rows)
        return rows, Features(**tensors)

    def _copied(self, features: Features, copier: torch.cuda.Stream | None) -> Features:
        if copier is None:
            return features.to(self.device)
        # On a stream of its own, the copy overlaps with the step before.
        with torch.cuda.stream(copier):
            features = features.to(self.device)
        torch.cuda.current_stream(self.device).wait_stream(copier)
        for tensor in features.tensors().values():
            tensor.record_stream(torch.cuda.current_stream(self.device))
        return features

    def _with_kept(self, rows: np.ndarray, features: Features) -> Features:
        """Keeps the arrays of `features`, or if they were not read, fills them in."""
        places = to_device(rows.astype(np.int64), self.device)
        read = features.tensors()
        if self._kept.keys().isdisjoint(read):
            return replace(features, **{name: kept.index_select(0, places) for name, kept in self._kept.items()})
        for name, kept in self._kept.items():
            kept.index_copy_(0, places, read[name])
        self._held[rows] = True
        return features


def _free_memory(device: torch.device) -> int:
    """Of a GPU that has its own, if its driver can tell."""
    if device.type == "cuda":
        with suppress(RuntimeError):
            return torch.cuda.mem_get_info(device)[0]
    return 0
