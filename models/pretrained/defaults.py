"""The trainer's settings for `vlm`."""

from typing import Any

RECIPES: dict[str, dict[str, Any]] = {"best": {"scst_epochs": 1}}


def training_defaults(images: int) -> dict[str, Any]:
    """A pretrained model needs few steps, and forgets little in them."""
    return {
        "tokenizer": "pretrained",
        "epochs": 2 if images < 1000 else 1,
        "scst_epochs": 0,
        "batch_size": 4 if images < 20_000 else 16,
        "lr": 3e-4,
        "scst_lr": 2e-5,
        "warmup": 0.05,
        "label_smoothing": 0.0,
        "weight_decay": 0.0,
        "average": 0.0,
    }
