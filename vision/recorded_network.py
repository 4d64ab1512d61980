"""Rebuilding the network that a feature set's provenance describes."""

import os
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..core.errors import CapError, require
from ..core.store.provenance import Provenance
from ..native.int8 import FLOAT_TYPES, computing_precision
from .backbones import load_backbone
from .detectors import load_detector
from .networks import Network


@contextmanager
def _restoring_process_state() -> Generator[None]:
    """Merely importing torchvision or transformers adds warning filters and an environment variable."""
    known = set(os.environ)
    try:
        with warnings.catch_warnings():
            yield
    finally:
        for name in set(os.environ) - known:
            del os.environ[name]


@_restoring_process_state()
def load_network(
    provenance: Provenance, *, weights: Path | None = None, device: torch.device, precision: str | None = None
) -> Network:
    """Loads the backbone or detector of `provenance`, and refuses one that would give other features.

    It computes at `precision`: by default the provenance's, unless this hardware is slow at that.
    """
    model = provenance.model
    require(
        provenance.extracted and provenance.precision in FLOAT_TYPES,
        f"{model}: these features were not computed by cap extract, so they cannot be computed for new "
        "images. Extract features with --backbone or --detector, and train on those.",
    )
    shared: dict[str, Any] = {
        "weights": weights,
        "size": provenance.size,
        "device": device,
        "precision": precision or computing_precision(provenance.precision, device),
    }
    if provenance.kind == "grid":
        pooled = "global" in provenance.details
        architecture = provenance.details.get("architecture", model.split(":", 1)[-1])
        network = load_backbone(model, grid=provenance.grid, pooled=pooled, architecture=architecture, **shared)
        flag = "--weights"
    else:
        network = load_detector(model, objects=provenance.objects, **shared)
        flag = "--detector-weights"
    network.provenance = replace(network.provenance, precision=provenance.precision)
    if differences := provenance.differences(network.provenance):
        raise CapError(
            f"{weights or model}: not the network that the features came from ({'; '.join(differences)}). "
            f"Give the original weights with {flag}."
        )
    return network
