"""The captions of the most similar training images, as in SmallCap (Ramos et al., 2023), but found image to image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from ...core.errors import CapError
from ...core.store import FeatureStore
from ...core.store.index import FeatureSet
from ...text.tokenizers import END, Tokenizer
from .base import DerivedInput

NEIGHBOURS, LONGEST = 4, 16  # captions for an image, and the tokens kept of each
_MOST_IMAGES = 30_000  # evenly spaced, which bounds a run's size and the search
_BLOCK = 1024  # images


class Retrieved(DerivedInput):
    """[images, NEIGHBOURS, LONGEST] of tokens, padded with END: each neighbour's most typical caption."""

    centre: Tensor  # [channels]
    keys: Tensor  # [images, channels], of unit length
    tokens: Tensor  # [images, LONGEST]

    def __init__(self, centre: Tensor, keys: Tensor, tokens: Tensor) -> None:
        super().__init__()
        for name, tensor in {"centre": centre, "keys": keys, "tokens": tokens}.items():
            self.register_buffer(name, tensor)

    @classmethod
    def fit(cls, store: FeatureStore, sets: Mapping[str, FeatureSet], tokenizer: Tokenizer) -> tuple[Self, np.ndarray]:
        def means(rows: np.ndarray) -> Tensor:
            return torch.from_numpy(store.read(sets["grid"].name, "global", rows)).float()

        rows = store.captioned_rows("train")
        rows = rows[:: -(-len(rows) // _MOST_IMAGES)]
        typical = [_most_typical([tokenizer.encode(text) for text in store.captions(row)]) for row in rows]
        tokens = torch.tensor([(ids + [END] * LONGEST)[:LONGEST] for ids in typical], dtype=torch.int32)
        own = means(rows)
        fitted = cls(own.mean(dim=0), F.normalize(own - own.mean(dim=0)).half(), tokens)
        # A photograph that the store has twice is its own neighbour under either name.
        photographs = np.unique(store.index.checksums, return_inverse=True)[1]
        blocks = np.split(np.arange(len(store)), range(_BLOCK, len(store), _BLOCK))
        found = [fitted(means(block), torch.tensor(photographs[block, None] == photographs[rows])) for block in blocks]
        return fitted, torch.cat(found).numpy()

    def forward(self, mean: Tensor, hidden: Tensor | None = None) -> Tensor:
        """`hidden`, [images, keys], marks the training images that each may not retrieve."""
        with torch.autocast(mean.device.type, enabled=False):
            similarity = F.normalize(mean.float() - self.centre) @ self.keys.float().T
        if hidden is not None:
            similarity = similarity.masked_fill(hidden, -torch.inf)
        nearest = F.pad(similarity, (0, NEIGHBOURS), value=-torch.inf).topk(NEIGHBOURS)
        found = self.tokens[nearest.indices.clamp(max=len(self.tokens) - 1)]
        return found.masked_fill(nearest.values.isinf()[..., None], END)

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({name: tensor.cpu() for name, tensor in self.state_dict().items()})

    @classmethod
    def load(cls, path: Path, count: int) -> Self:
        try:
            return cls(**safetensors.torch.load(path.read_bytes()))
        except (OSError, safetensors.SafetensorError, TypeError) as error:
            raise CapError(f"{path}: the retrieved captions cannot be read ({error}). Restore the file.") from error


def _most_typical(captions: Sequence[list[int]]) -> list[int]:
    """The caption that shares the most tokens with the image's others, by Jaccard's index."""
    bags = [set(ids) for ids in captions]
    shared = [sum(len(bag & other) / max(len(bag | other), 1) for other in bags) for bag in bags]
    return captions[int(np.argmax(shared))]
