"""The captions of the most similar training images, as in SmallCap (Ramos et al., 2023), but found image to image."""

import math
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

NEIGHBOURS = 4  # captions for an image
LONGEST = 16  # the tokens kept of each
_MAX_IMAGES = 30_000  # evenly spaced, which bounds a run's size and the search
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
        def read_means(rows: np.ndarray) -> Tensor:
            return torch.from_numpy(store.read(sets["grid"].name, "global", rows)).float()

        rows = store.captioned_rows("train")
        rows = rows[:: math.ceil(len(rows) / _MAX_IMAGES)]
        typical = [_choose_most_typical([tokenizer.encode(text) for text in store.captions(row)]) for row in rows]
        tokens = torch.tensor([(ids + [END] * LONGEST)[:LONGEST] for ids in typical], dtype=torch.int32)
        means = read_means(rows)
        centre = means.mean(dim=0)
        fitted = cls(centre, F.normalize(means - centre).half(), tokens)
        # An image may not retrieve from its own group, whose captions are as good as its own.
        groups = np.asarray(store.groups)
        retrieved = []
        for block in np.split(np.arange(len(store)), range(_BLOCK, len(store), _BLOCK)):
            same_group = torch.from_numpy(groups[block, None] == groups[rows])
            retrieved.append(fitted(read_means(block), same_group))
        return fitted, torch.cat(retrieved).numpy()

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


def _choose_most_typical(captions: Sequence[list[int]]) -> list[int]:
    """The caption that shares the most tokens with the image's others, by Jaccard's index."""
    bags = [set(ids) for ids in captions]
    shared = [sum(len(bag & other) / max(len(bag | other), 1) for other in bags) for bag in bags]
    return captions[int(np.argmax(shared))]
