"""What all backbones share: squash the image, normalise, run the family's network, pool to a grid."""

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


@dataclass(frozen=True)
class GridShape:
    """A network's output before pooling. Unless `exact`, it is a guess."""

    side: int
    channels: int
    exact: bool = True


@dataclass(frozen=True, kw_only=True)
class LoadedBackbone:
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
    shape: GridShape | None = None  # if it is known without running the network
    details: dict[str, Any] = field(default_factory=dict)  # for the provenance


class GridNetwork(nn.Module):
    """uint8 [images, 3, size, size] to float32 [images, cells, channels]."""

    def __init__(self, body: nn.Module, normalise: Normalise, grid: int | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.body = body
        self.normalise = normalise
        self.grid = grid
        self.dtype = dtype

    def forward(self, pixels: Tensor) -> Any:
        return self.compute_arrays(pixels)["grid"]

    def compute_arrays(self, pixels: Tensor) -> dict[str, Tensor]:
        output = self.body(self.normalise(pixels).to(self.dtype))
        maps, pooled = (output, None) if isinstance(output, Tensor) else output
        maps = maps.float()
        if self.grid not in (None, maps.shape[-1]):
            # MPS pools only by whole factors.
            maps = F.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, self.grid).to(maps.device)
        grid = maps.flatten(2).transpose(1, 2).contiguous()
        return {"grid": grid, "global": grid.mean(1) if pooled is None else pooled.float()}


class _GridAndGlobalNetwork(GridNetwork):
    forward = GridNetwork.compute_arrays


class Backbone(Network):
    """Gives `grid` [images, cells, channels], row by row over the whole image, and `global`.

    `global` is the grid's mean or, if `pooled` is asked for and the model has one, its own pooled embedding.
    """

    def __init__(
        self,
        model: str,
        loaded: LoadedBackbone,
        *,
        grid: int | None,
        pooled: bool = False,
        device: torch.device,
        precision: str,
    ) -> None:
        self._loaded = loaded
        self._precision = precision
        size = loaded.size
        self.device = device
        self.licence = loaded.licence
        self.label_names = []
        self.save = loaded.save
        self.batch_size = choose_batch_size(device, size * size)
        self._body = loaded.pooled_body if pooled and loaded.pooled_body else loaded.body
        normalise = Normalise(loaded.mean, loaded.std).to(device)
        self._fast = GridNetwork(accelerate(self._body, device, precision), normalise, None, FLOAT_TYPES[precision])
        shape = loaded.shape or self._measure_shape()
        grid = choose_grid(model, grid, shape.side)
        self._fast.grid = grid
        require(loaded.may_pool or grid == shape.side, f"--grid {grid}: {model} needs all its tokens. Leave it out.")
        self.provenance = Provenance(
            kind="grid",
            model=model,
            weights=loaded.weights,
            precision=precision,
            size=size,
            grid=grid,
            cells=grid * grid,
            channels=shape.channels,
            details={
                "resize": "squash",
                "interpolation": loaded.interpolation,
                "mean": [float(value) for value in loaded.mean],
                "std": [float(value) for value in loaded.std],
                **({} if self._body is loaded.body else {"global": "pooled"}),
                **loaded.details,
            },
        )

    def prepare(self, image: Image.Image) -> Tensor:
        if self._loaded.prepare:
            return self._loaded.prepare(image)
        return resize(image, self._loaded.size, self._loaded.size, self._loaded.interpolation)

    @torch.no_grad()
    def extract(self, pixels: Tensor, sizes: Sequence[tuple[int, int]]) -> dict[str, Tensor]:
        with fast_attention(self.device, self._precision):
            arrays = self._fast.compute_arrays(to_device(pixels, self.device))
        return {name: values.cpu() for name, values in arrays.items()}

    def plain(self) -> nn.Module:
        normalise = Normalise(self._loaded.mean, self._loaded.std)
        return _GridAndGlobalNetwork(self._body, normalise, self.provenance.grid, torch.float32).eval()

    def trainable(self) -> nn.Module:
        """A new, unfolded float32 copy on the device, in eval mode: uint8 pixels to the grid, with gradients."""
        body = copy.deepcopy(self._loaded.body).requires_grad_(True)
        normalise = Normalise(self._loaded.mean, self._loaded.std)
        return GridNetwork(body, normalise, self.provenance.grid, torch.float32).to(self.device).eval()

    def _measure_shape(self) -> GridShape:
        size = self._loaded.size
        _, cells, channels = self.extract(torch.zeros(1, 3, size, size, dtype=torch.uint8), [])["grid"].shape
        return GridShape(math.isqrt(cells), channels)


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
