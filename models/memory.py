"""Encoded images, shared by the captions that are being written or scored for them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Memory:
    """What `Decoder.encode` gave, and which image each row (a caption, a beam or a token) belongs to.

    Every image has `per_image` places, and `places` says which of them the rows take. An image's features are
    therefore never copied for its rows, and rows that have finished can leave the batch.
    """

    tensors: dict[str, Tensor]  # each [images, ...]
    images: int
    per_image: int
    places: Tensor  # [rows]
    shown: dict[str, Tensor] = field(default_factory=dict)
    explaining: bool = False  # whether anyone will look at `shown`

    @classmethod
    def of(cls, tensors: dict[str, Tensor], per_image: int) -> Self:
        first = next(iter(tensors.values()))
        return cls(tensors, len(first), per_image, torch.arange(len(first) * per_image, device=first.device))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, name: str) -> Tensor:
        """[images, ...]"""
        return self.tensors[name]

    @cached_property
    def owner(self) -> Tensor:
        """[rows]: each row's image."""
        return self.places // self.per_image

    def rows(self, name: str) -> Tensor:
        """[rows, ...]: a copy for each row. For anything large, `group` the rows instead."""
        return self.tensors[name].index_select(0, self.owner)

    def group(self, values: Tensor) -> Tensor:
        """[rows, ...] to [images, per_image, ...], zero where there is no row."""
        spread = values.new_zeros(self.images * self.per_image, *values.shape[1:]).index_copy(0, self.places, values)
        return spread.unflatten(0, (self.images, self.per_image))

    def ungroup(self, values: Tensor) -> Tensor:
        """[images, per_image, ...] to [rows, ...]."""
        return values.flatten(0, 1).index_select(0, self.places)

    def select(self, rows: Tensor | slice) -> Self:
        return replace(self, places=self.places[rows])

    def show(self, name: str, values: Tensor) -> None:
        """Offers [rows, ...] of `patches`, `objects`, `concepts` or `gate` to `cap caption --explain`."""
        self.shown[name] = values.detach()
