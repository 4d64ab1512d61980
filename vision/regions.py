"""An image's object regions, whether a detector found them here or they were imported."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Regions(NamedTuple):
    features: Tensor  # [regions, channels]
    boxes: Tensor  # [regions, 4]: x1 y1 x2 y2
    scores: Tensor
    labels: Tensor

    def best(self, most: int) -> "Regions":
        """The `most` best scored. If there are no more than that, they keep their order."""
        kept = self.scores.argsort(descending=True, stable=True)[:most] if len(self.scores) > most else slice(None)
        return Regions(*(values[kept] for values in self))


def pad_regions(images: Sequence[Regions], most: int) -> dict[str, Tensor]:
    """The store's arrays, on the CPU, for images that have at most `most` regions each."""
    shape = (len(images), most)
    device = images[0].features.device
    arrays = {
        "objects": torch.zeros(*shape, images[0].features.shape[1], device=device),
        "boxes": torch.zeros(*shape, 4, device=device),
        "scores": torch.zeros(shape, device=device),
        "labels": torch.full(shape, -1, dtype=torch.int32, device=device),
    }
    for row, regions in enumerate(images):
        for array, values in zip(arrays.values(), regions, strict=True):
            array[row, : len(values)] = values
    counts = torch.tensor([len(regions.scores) for regions in images], dtype=torch.int32)
    return {name: array.cpu() for name, array in arrays.items()} | {"count": counts}
