"""What all backbones share: squash the photograph, normalise, run the family's network, pool to a grid."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from ...core.device import DTYPES
from ...core.errors import require
from ...core.store.loader import to_device
from ...core.store.provenance import Provenance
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

    def forward(self, pixels: Tensor) -> Tensor:
        maps = self.body(self.normalise(pixels).to(self.dtype)).float()
        if self.grid not in (None, maps.shape[-1]):
            # MPS pools only by whole factors.
            maps = F.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, self.grid).to(maps.device)
        return maps.flatten(2).transpose(1, 2).contiguous()


class _WithMean(nn.Sequential):
    def forward(self, input: Tensor) -> dict[str, Tensor]:
        grid = super().forward(input)
        return {"grid": grid, "global": grid.mean(1)}


class Backbone(Network):
    """Gives `grid` [images, cells, channels], row by row over the whole photograph, and `global`, its mean."""

    def __init__(
        self, model: str, pretrained: Pretrained, *, grid: int | None, device: torch.device, precision: str
    ) -> None:
        self._pretrained, size, dtype = pretrained, pretrained.size, DTYPES[precision]
        self.device, self.licence, self.label_names = device, pretrained.licence, []
        self.save = pretrained.save
        self.batch_size = choose_batch_size(device, size * size)
        body = accelerate(pretrained.body, device, dtype)
        with torch.no_grad():
            _, channels, _, side = body(torch.zeros(1, 3, size, size, device=device, dtype=dtype)).shape
        grid = choose_grid(model, grid, side)
        require(pretrained.may_pool or grid == side, f"--grid {grid}: {model} needs all its tokens. Leave it out.")
        self._fast = GridNetwork(body, Normalise(pretrained.mean, pretrained.std).to(device), grid, dtype)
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
            },
        )

    def prepare(self, image: Image.Image) -> Tensor:
        if self._pretrained.prepare:
            return self._pretrained.prepare(image)
        return resize(image, self._pretrained.size, self._pretrained.size, self._pretrained.interpolation)

    @torch.no_grad()
    def extract(self, pixels: Tensor, sizes: Sequence[tuple[int, int]]) -> dict[str, Tensor]:
        with fast_attention(self.device, self._fast.dtype):
            grid = self._fast(to_device(pixels, self.device))
        return {"grid": grid.cpu(), "global": grid.mean(1).cpu()}

    def plain(self) -> nn.Module:
        return _WithMean(self.trainable())

    def trainable(self) -> nn.Module:
        """A new, unfolded float32 copy on the device, in eval mode: uint8 pixels to the grid, with gradients."""
        body = copy.deepcopy(self._pretrained.body).requires_grad_(True)
        normalise = Normalise(self._pretrained.mean, self._pretrained.std)
        return GridNetwork(body, normalise, self.provenance.grid, torch.float32).to(self.device).eval()


def choose_grid(model: str, grid: int | None, side: int) -> int:
    require(
        grid is None or grid <= side,
        f"--grid {grid}: {model} gives only {side}×{side} cells at this size. Lower --grid or raise --image-size.",
    )
    return grid or side


def check_patches(model: str, size: int, patch: int) -> None:
    """A vision transformer drops the pixels past its last whole patch, and the grid would miss them."""
    nearest = max(round(size / patch), 3) * patch
    require(size % patch == 0, f"--image-size {size}: {model} needs a multiple of {patch}, such as {nearest}.")


def tokens_to_maps(tokens: Tensor, side: int) -> Tensor:
    """[images, tokens, channels] to [images, channels, side, side]. Class and register tokens come first, and go."""
    return tokens[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
