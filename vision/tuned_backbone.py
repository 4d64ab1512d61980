"""A backbone with the store's photographs, for training it together with a decoder."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.errors import require
from ..core.store import FeatureStore
from ..core.store.index import FeatureSet
from ..core.store.provenance import Provenance
from ..dataset.packed import photograph_exists
from .backbones import Backbone
from .images import load_image
from .networks import resize
from .recorded_network import load_network

ENLARGED = 299 / 224  # CNN+CNN crops 224 pixels out of 299


class StoreBackbone:
    def __init__(
        self,
        store: FeatureStore,
        provenance: Provenance,
        weights: str | Path | None,
        images: Path | None,
        device: torch.device,
    ) -> None:
        """`images` overrides the folder that the store remembers."""
        self._root, self._files = Path(images or store.index.photographs or ""), store.index.files
        require(
            photograph_exists(self._root / self._files[0]),
            f"{self._root / self._files[0]}: not there, and a tuned backbone reads the photographs. "
            "Name their folder with --images.",
        )
        network = load_network(provenance, weights=Path(weights) if weights else None, device=device)
        assert isinstance(network, Backbone)
        self.network, self._size, self._interpolation = network, provenance.size, provenance.details["interpolation"]

    def pixels(self, row: int, random: np.random.Generator | None) -> Tensor:
        side = self._size if random is None else round(self._size * ENLARGED)
        top, left = (0, 0) if random is None else random.integers(side - self._size + 1, size=2)
        whole = resize(load_image(self._root / self._files[row]), side, side, self._interpolation)
        return whole[:, top : top + self._size, left : left + self._size]


def tunable(
    *, weights: Path | None = None, images: Path | None = None
) -> Callable[[FeatureStore, FeatureSet, torch.device], StoreBackbone]:
    """What `cap.train.train` takes as `tune`. `weights` and `images` override the places that the store remembers."""
    return lambda store, grid, device: StoreBackbone(store, grid.provenance, weights or grid.origin, images, device)
