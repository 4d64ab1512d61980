"""A backbone with the store's images, for training it together with a decoder."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.errors import require
from ..core.store import FeatureStore
from ..core.store.provenance import Provenance
from ..dataset.packed import image_exists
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
        self._store = store
        self._folder = images
        require(
            images or store.index.sources[0].root,
            f"{store.path}: has no images, and a tuned backbone reads them. Name their folder with --images.",
        )
        first = store.image_path(0, images)
        require(
            image_exists(first),
            f"{first}: not there, and a tuned backbone reads the images. Name their folder with --images.",
        )
        network = load_network(provenance, weights=Path(weights) if weights else None, device=device)
        assert isinstance(network, Backbone)
        self.network = network
        self._size = provenance.size
        self._interpolation = provenance.details["interpolation"]

    def pixels(self, row: int, random: np.random.Generator | None) -> Tensor:
        """uint8 [3, size, size]: the whole image or, with `random`, a crop of an enlarged one."""
        image = load_image(self._store.image_path(row, self._folder))
        if random is None:
            return self.network.prepare(image)
        side = round(self._size * ENLARGED)
        top, left = random.integers(side - self._size + 1, size=2)
        enlarged = resize(image, side, side, self._interpolation)
        return enlarged[:, top : top + self._size, left : left + self._size]
