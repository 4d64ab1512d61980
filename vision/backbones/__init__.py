"""Backbones turn an image into a grid of features. A family is a module with `load` and `measure`."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import torch

from ...core.errors import require
from ..networks import NetworkCost, check_size, find_family
from ..weights import WeightsSource
from .base import Backbone, choose_grid

__all__ = ["Backbone", "estimate_backbone", "load_backbone", "suits_int8"]

# Modules are imported on demand: timm and transformers take seconds.
FAMILIES = {
    "resnet101": ".classic",
    "vgg16": ".classic",
    "timm:NAME": ".timm_models",
    "hf:REPO": ".hf_models",
    "vlm:REPO": ".vlm",
}
_MEASURED_IN_INT8 = ("vlm:", "hf:google/siglip2-")


def suits_int8(model: str) -> bool:
    """Whether its features in int8 are known to give as good captions."""
    return model.startswith(_MEASURED_IN_INT8)


def load_backbone(
    model: str,
    *,
    weights: Path | None = None,
    size: int | None = None,
    grid: int | None = None,
    pooled: bool = False,
    architecture: str | None = None,
    device: torch.device,
    precision: str,
) -> Backbone:
    """Loads `model` with its published weights, or with those in the file or folder `weights`.

    A family may correct a name whose weights were trained in another architecture. To rebuild a recorded network,
    `architecture` names the one that it had.
    """
    module, name = _check(model, size, grid)
    family = import_module(module, __name__)
    if architecture is None:
        architecture = family.true_architecture(name) if hasattr(family, "true_architecture") else name
    loaded = family.load(architecture, WeightsSource(model, weights), size)
    if architecture != name:
        loaded = replace(loaded, details=loaded.details | {"architecture": architecture})
    return Backbone(model, loaded, grid=grid, pooled=pooled, device=device, precision=precision)


def estimate_backbone(model: str, size: int | None = None, grid: int | None = None) -> NetworkCost:
    """Checks the settings and gives the features' size, with no weights and no download."""
    family, name = _check(model, size, grid)
    shape = import_module(family, __name__).measure(name, size)
    side = choose_grid(model, grid, shape.side) if shape.exact else grid or shape.side
    return NetworkCost(2 * (side * side + 1) * shape.channels, shape.exact)


def _check(model: str, size: int | None, grid: int | None) -> tuple[str, str]:
    check_size("--image-size", size)
    require(grid is None or grid >= 1, f"--grid {grid}: too small. Give 1 or more.")
    return find_family("--backbone", model, FAMILIES)
