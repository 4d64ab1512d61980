"""Backbones turn a photograph into a grid of features. A family is a module with `load` and `measure`."""

from importlib import import_module
from pathlib import Path

import torch

from ...core.errors import require
from ..networks import Estimate, check_size, find_family
from ..weights import WeightsSource
from .base import Backbone, choose_grid

__all__ = ["Backbone", "estimate_backbone", "load_backbone"]

# Modules are imported on demand: timm and transformers take seconds.
FAMILIES = {
    "resnet101": ".classic",
    "vgg16": ".classic",
    "timm:NAME": ".timm_models",
    "hf:REPO": ".hf_models",
    "vlm:REPO": ".vlm",
}


def load_backbone(
    model: str,
    *,
    weights: Path | None = None,
    size: int | None = None,
    grid: int | None = None,
    device: torch.device,
    precision: str,
) -> Backbone:
    """Loads `model` with its published weights, or with those in the file or folder `weights`."""
    family, name = _check(model, size, grid)
    pretrained = import_module(family, __name__).load(name, WeightsSource(model, weights), size)
    return Backbone(model, pretrained, grid=grid, device=device, precision=precision)


def estimate_backbone(model: str, size: int | None = None, grid: int | None = None) -> Estimate:
    """Checks the settings and gives their cost, with no weights and no download."""
    family, name = _check(model, size, grid)
    shape = import_module(family, __name__).measure(name, size)
    side = choose_grid(model, grid, shape.side) if shape.exact else grid or shape.side
    return Estimate(2 * (side * side + 1) * shape.channels, shape.gflop, shape.exact)


def _check(model: str, size: int | None, grid: int | None) -> tuple[str, str]:
    check_size("--image-size", size)
    require(grid is None or grid >= 1, f"--grid {grid}: too small. Give 1 or more.")
    return find_family("--backbone", model, FAMILIES)
