"""Detectors turn an image into its best regions.

A family is a module with `load`, and with `measure`, which gives without any weights the width of a feature, and
whether that width is certain.
"""

from importlib import import_module
from pathlib import Path

import torch

from ...core.errors import require
from ...core.limits import MAX_BOXES
from ..networks import NetworkCost, check_size, find_family
from ..weights import WeightsSource
from .base import Detector, DetectorRequest

__all__ = ["Detector", "estimate_detector", "load_detector"]

FAMILIES = {
    "fasterrcnn": ".fasterrcnn",
    "detectron2:CONFIG": ".detectron",
    "detr": ".detr",
}


def load_detector(
    model: str,
    *,
    weights: Path | None = None,
    size: int | None = None,
    objects: int = 15,
    device: torch.device,
    precision: str,
) -> Detector:
    """Loads `model` with its published weights, or with those in `weights`. `size` is the shorter side."""
    family, name = _check(model, size, objects)
    source = WeightsSource(model, weights, "--detector-weights (--weights is for the backbone)")
    request = DetectorRequest(name=name, source=source, size=size, objects=objects, device=device, precision=precision)
    return import_module(family, __name__).load(request)


def estimate_detector(model: str, size: int | None = None, objects: int = 15) -> NetworkCost:
    """Checks the settings and gives the features' size, with no weights and no download."""
    family, name = _check(model, size, objects)
    channels, exact = import_module(family, __name__).measure(name, size)
    # A region is a float16 feature and 24 bytes of box, score and label; an image also has its count.
    return NetworkCost(objects * (2 * channels + 24) + 4, exact)


def _check(model: str, size: int | None, objects: int) -> tuple[str, str]:
    check_size("--detector-size", size)
    require(1 <= objects <= MAX_BOXES, f"--objects {objects}: out of range. Give 1 to {MAX_BOXES:,}.")
    return find_family("--detector", model, FAMILIES)
