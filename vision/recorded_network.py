"""Rebuilding the network that a feature set's provenance describes."""

import os
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..core.device import DTYPES
from ..core.errors import CapError, require
from ..core.store.provenance import Provenance
from .backbones import load_backbone
from .detectors import load_detector
from .networks import Network


@contextmanager
def _sparing_the_host() -> Generator[None]:
    """Merely importing torchvision or transformers adds warning filters and an environment variable."""
    known = set(os.environ)
    try:
        with warnings.catch_warnings():
            yield
    finally:
        for name in set(os.environ) - known:
            del os.environ[name]


@_sparing_the_host()
def load_network(provenance: Provenance, *, weights: Path | None = None, device: torch.device) -> Network:
    """Loads the backbone or detector of `provenance`, and refuses one that would give other features."""
    model = provenance.model
    require(
        provenance.extracted and provenance.precision in DTYPES,
        f"{model}: these features were not computed by cap extract, so they cannot be computed for new "
        "photographs. Extract features with --backbone or --detector, and train on those.",
    )
    shared: dict[str, Any] = {
        "weights": weights,
        "size": provenance.size,
        "device": device,
        "precision": provenance.precision,
    }
    if provenance.kind == "grid":
        network, flag = load_backbone(model, grid=provenance.grid, **shared), "--weights"
    else:
        network, flag = load_detector(model, objects=provenance.objects, **shared), "--detector-weights"
    if differences := provenance.differences(network.provenance):
        raise CapError(
            f"{weights or model}: not the network that the features came from ({'; '.join(differences)}). "
            f"Give the original weights with {flag}."
        )
    return network
