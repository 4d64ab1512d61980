"""What training and captioning ask of a derived input."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from torch import Tensor, nn

from ...core.store import FeatureStore
from ...core.store.index import FeatureSet
from ...text.tokenizers import Tokenizer


class DerivedInput(nn.Module, ABC):
    """It is fitted on the training split alone, and saved with the run as `<its name>.safetensors`."""

    stored: ClassVar[bool] = False  # whether `cap extract` fits it, into a feature set whose kind is its name

    @classmethod
    @abstractmethod
    def fit(cls, store: FeatureStore, sets: Mapping[str, FeatureSet], tokenizer: Tokenizer) -> tuple[Self, np.ndarray]:
        """Also returns its value for each row of the store. No value may depend on that image's own captions."""

    @abstractmethod
    def forward(self, mean: Tensor) -> Tensor:
        """Its values for new images, from their global features."""

    @abstractmethod
    def to_bytes(self) -> bytes: ...

    @classmethod
    @abstractmethod
    def load(cls, path: Path, count: int) -> Self:
        """`count` is how many values its feature set has for an image, if it is stored."""

    def shapes(self, tokenizer: Tokenizer) -> dict[str, Tensor]:
        """The fields of `Shapes` that a decoder needs in order to read the values."""
        return {}

    def labels(self, values: Tensor) -> list[str]:
        """One image's values, in words."""
        return []
