"""Batches of features, read ahead of the trainer."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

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


# A row's photograph, for a backbone that is tuned: cropped at random if a generator is given, else whole.
Pixels = Callable[[int, np.random.Generator | None], Tensor]


class Loader:
    """Reads any rows of a store, in threads. Its memory is a few batches, however large the store."""

    def __init__(
        self,
        store: FeatureStore,
        sets: Mapping[str, FeatureSet],
        fields: Iterable[str],
        device: torch.device,
        *,
        pixels: Pixels | None = None,
        derived: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """`sets` gives a set for each kind, and `fields` the fields of `Features` to fill.

        `pixels` takes the place of the grid, and `derived` holds some fields' values for all of the store's rows.
        """
        self.store, self.device, self.pixels, self.derived = store, device, pixels, derived or {}
        skipped = [*self.derived, *(("grid", "mean") if pixels else ())]
        self.sources = {name: (sets[SOURCES[name][0]], SOURCES[name][1]) for name in fields if name not in skipped}
        store.check(list({features.name: features for features, _ in self.sources.values()}.values()))

    def batches(self, batches: Iterable[np.ndarray], *, crop_seed: int | None = None) -> Generator[Features]:
        """Yields each batch of rows on the device. With `crop_seed`, photographs are cropped at random."""
        threads = 1 if self.device.type == "cpu" else min(8, cores())
        copier = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        jobs = ((rows, self._allocate(len(rows)), crop_seed) for rows in batches)
        for features in prefetched(lambda job: self._fill(*job), jobs, threads=threads, ahead=threads + 1):
            if copier is None:
                yield features.to(self.device)
                continue
            # On a stream of its own, the copy overlaps with the step before.
            with torch.cuda.stream(copier):
                features = features.to(self.device)
            torch.cuda.current_stream(self.device).wait_stream(copier)
            for tensor in features.tensors().values():
                tensor.record_stream(torch.cuda.current_stream(self.device))
            yield features

    def _allocate(self, images: int) -> dict[str, Tensor]:
        tensors = {}
        for name, (features, array) in self.sources.items():
            shape, dtype = features.arrays[array]
            kind = torch.from_numpy(np.empty(0, dtype)).dtype
            tensors[name] = torch.empty((images, *shape), dtype=kind, pin_memory=self.device.type == "cuda")
        return tensors

    def _fill(self, rows: np.ndarray, tensors: dict[str, Tensor], crop_seed: int | None) -> Features:
        outs: dict[str, dict[str, np.ndarray]] = {}
        for name, (features, array) in self.sources.items():
            outs.setdefault(features.name, {})[array] = tensors[name].numpy()
        for name, arrays in outs.items():
            self.store.read_into(name, arrays, rows)
        tensors |= {name: torch.from_numpy(values[rows]) for name, values in self.derived.items()}
        if self.pixels and len(rows):
            randoms = [None if crop_seed is None else np.random.default_rng([crop_seed, row]) for row in rows]
            tensors["pixels"] = torch.stack(list(map(self.pixels, rows, randoms)))
        return Features(**tensors)
