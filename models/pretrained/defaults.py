"""The trainer's settings for `vlm`."""

import math
from typing import Any

# Only a larger model gains much, and that is chosen at extraction.
RECIPES: dict[str, dict[str, Any]] = {"best": {"validate_every": 1}}

_IMAGES_SEEN = 480  # by a small set over all its epochs, which makes about 120 steps
_MOST_EPOCHS = 20
_FEW_EPOCHS = 3  # too few to overfit in, so only the last is validated


def training_defaults(images: int) -> dict[str, Any]:
    """A pretrained model needs few steps, and forgets little in them. A tiny set needs many epochs for those."""
    epochs = min(_MOST_EPOCHS, max(2, round(_IMAGES_SEEN / images))) if images < 1000 else 1
    return {
        "tokenizer": "pretrained",
        "epochs": epochs,
        "validate_every": max(min(epochs, _FEW_EPOCHS), math.ceil(epochs / 2)),
        "scst_epochs": 0,
        "batch_size": 4 if images < 20_000 else 16,
        "lr": 3e-4,
        "scst_lr": 2e-5,
        "warmup": 0.05,
        "label_smoothing": 0.0,
        "weight_decay": 0.0,
        "average": 0.0,
    }
