"""What all backbones share: squash the photograph, normalise, run the family's network, pool to a grid."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from ...core.errors import require
from ...core.store.loader import to_device
from ...core.store.provenance import Provenance
from ...native.int8 import FLOAT_TYPES
from ..fast.attention import fast_attention
from ..fast.folding import accelerate
from ..networks import Network, Normalise, choose_batch_size, resize


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """What a family hands over: a float32 network on the CPU, and the preprocessing that travels with it."""

    body: nn.Module  # normalised [images, 3, size, size] to [images, channels, side, side]
    weights: str  # their hash
    size: int
    mean: Sequence[float]
    std: Sequence[float]
    interpolation: str
    licence: str
    save: Callable[[Path], None]
    prepare: Callable[[Image.Image], Tensor] | None = None  # instead of squashing with `interpolation`
    may_pool: bool = True
    pooled_body: nn.Module | None = None  # like `body`, but it also returns the model's own [images, channels]
    shape: tuple[int, int] | None = None  # the side and channels of the output, if known without running it
    details: dict[str, Any] = field(default_factory=dict)  # for the provenance


@dataclass(frozen=True)
class Shape:
    """A network's output before pooling, and its cost, known without its weights."""

    side: int
    channels: int
    gflop: float
    exact: bool = True


class GridNetwork(nn.Module):
    """uint8 [images, 3, size, size] to float32 [images, cells, channels]."""

    def __init__(self, body: nn.Module, normalise: Normalise, grid: int | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.body, self.normalise, self.grid, self.dtype = body, normalise, grid, dtype

    def forward(self, pixels: Tensor) -> Any:
        return self.arrays(pixels)["grid"]

    def arrays(self, pixels: Tensor) -> dict[str, Tensor]:
        output = self.body(self.normalise(pixels).to(self.dtype))
        maps, pooled = (output, None) if isinstance(output, Tensor) else output
        maps = maps.float()
        if self.grid not in (None, maps.shape[-1]):
            # MPS pools only by whole factors.
            maps = F.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, self.grid).to(maps.device)
        grid = maps.flatten(2).transpose(1, 2).contiguous()
        return {"grid": grid, "global": grid.mean(1) if pooled is None else pooled.float()}


class _WithGlobal(GridNetwork):
    forward = GridNetwork.arrays


class Backbone(Network):
    """Gives `grid` [images, cells, channels], row by row over the whole photograph, and `global`.

    `global` is the grid's mean or, if `pooled` is asked for and the model has one, its own pooled embedding.
    """

    def __init__(
        self,
        model: str,
        pretrained: Pretrained,
        *,
        grid: int | None,
        pooled: bool = False,
        device: torch.device,
        precision: str,
    ) -> None:
        self._pretrained, self._precision, size = pretrained, precision, pretrained.size
        self.device, self.licence, self.label_names, self.save = device, pretrained.licence, [], pretrained.save
        self.batch_size = choose_batch_size(device, size * size)
        self._body = pretrained.pooled_body if pooled and pretrained.pooled_body else pretrained.body
        normalise = Normalise(pretrained.mean, pretrained.std).to(device)
        self._fast = GridNetwork(accelerate(self._body, device, precision), normalise, None, FLOAT_TYPES[precision])
        side, channels = pretrained.shape or self._measured_shape()
        self._fast.grid = grid = choose_grid(model, grid, side)
        require(pretrained.may_pool or grid == side, f"--grid {grid}: {model} needs all its tokens. Leave it out.")
        self.provenance = Provenance(
            kind="grid",
            model=model,
            weights=pretrained.weights,
            precision=precision,
            size=size,
            grid=grid,
            cells=grid * grid,
            channels=channels,
            details={
                "resize": "squash",
                "interpolation": pretrained.interpolation,
                "mean": [float(value) for value in pretrained.mean],
                "std": [float(value) for value in pretrained.std],
                **({} if self._body is pretrained.body else {"global": "pooled"}),
                **pretrained.details,
            },
        )

    def prepare(self, image: Image.Image) -> Tensor:
        if self._pretrained.prepare:
            return self._pretrained.prepare(image)
        return resize(image, self._pretrained.size, self._pretrained.size, self._pretrained.interpolation)

    @torch.no_grad()
    def extract(self, pixels: Tensor, sizes: Sequence[tuple[int, int]]) -> dict[str, Tensor]:
        with fast_attention(self.device, self._precision):
            arrays = self._fast.arrays(to_device(pixels, self.device))
        return {name: values.cpu() for name, values in arrays.items()}

    def plain(self) -> nn.Module:
        normalise = Normalise(self._pretrained.mean, self._pretrained.std)
        return _WithGlobal(self._body, normalise, self.provenance.grid, torch.float32).eval()

    def trainable(self) -> nn.Module:
        """A new, unfolded float32 copy on the device, in eval mode: uint8 pixels to the grid, with gradients."""
        body = copy.deepcopy(self._pretrained.body).requires_grad_(True)
        normalise = Normalise(self._pretrained.mean, self._pretrained.std)
        return GridNetwork(body, normalise, self.provenance.grid, torch.float32).to(self.device).eval()

    def _measured_shape(self) -> tuple[int, int]:
        size = self._pretrained.size
        _, cells, channels = self.extract(torch.zeros(1, 3, size, size, dtype=torch.uint8), [])["grid"].shape
        return math.isqrt(cells), channels


def choose_grid(model: str, grid: int | None, side: int) -> int:
    require(
        grid is None or grid <= side,
        f"--grid {grid}: {model} gives only {side}×{side} cells at this size. Lower --grid or raise --image-size.",
    )
    return grid or side


def check_patches(model: str, size: int, patch: int, native: int | None = None) -> None:
    """A vision transformer drops the pixels past its last whole patch. Some were trained so, at `native` size."""
    nearest = max(round(size / patch), 3) * patch
    require(
        size % patch == 0 or size == native,
        f"--image-size {size}: {model} needs a multiple of {patch}, such as {nearest}.",
    )


def tokens_to_maps(tokens: Tensor, side: int) -> Tensor:
    """[images, tokens, channels] to [images, channels, side, side]. Class and register tokens come first, and go."""
    return tokens[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
