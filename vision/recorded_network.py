"""Rebuilding the network that a recipe describes."""

from pathlib import Path
from typing import Any

import torch

from ..core.device import DTYPES
from ..core.errors import CapError, require
from .backbones import load_backbone
from .detectors import load_detector
from .networks import Network


def load_network(recipe: dict[str, Any], *, weights: Path | None = None, device: torch.device) -> Network:
    """Loads the backbone or detector of `recipe`, and refuses one that would give other features."""
    kind, model = recipe.get("kind"), recipe.get("model")
    require(
        kind in ("grid", "objects") and {"model", "size", kind} <= recipe.keys() and recipe.get("precision") in DTYPES,
        f"{model}: these features were not computed by cap extract, so they cannot be computed for new "
        "photographs. Extract features with --backbone or --detector, and train on those.",
    )
    shared: dict[str, Any] = {
        "weights": weights,
        "size": recipe["size"],
        "device": device,
        "precision": recipe["precision"],
    }
    if kind == "grid":
        network, flag = load_backbone(recipe["model"], grid=recipe["grid"], **shared), "--weights"
    else:
        network, flag = load_detector(recipe["model"], objects=recipe["objects"], **shared), "--detector-weights"
    differences = [
        f"{key} is {value}, not {recipe.get(key)}" for key, value in network.recipe.items() if recipe.get(key) != value
    ]
    if differences:
        raise CapError(
            f"{weights or model}: not the network that the features came from ({'; '.join(differences)}). "
            f"Give the original weights with {flag}."
        )
    return network
