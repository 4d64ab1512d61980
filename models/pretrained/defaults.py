"""The trainer's settings for `vlm`."""

from typing import Any

# Only a larger model gains much, and that is chosen at extraction.
RECIPES: dict[str, dict[str, Any]] = {"best": {"validate_every": 1}}

_STEPS_IN_AN_EPOCH = 40  # the fewest, where there are that many images


def training_defaults(images: int) -> dict[str, Any]:
    """A pretrained model overfits after two epochs, so a small set gets its steps from smaller batches."""
    epochs = 2 if images < 1000 else 1
    return {
        "tokenizer": "pretrained",
        "epochs": epochs,
        "validate_every": epochs,
        "scst_epochs": 0,
        "batch_size": max(1, min(4, images // _STEPS_IN_AN_EPOCH)) if images < 20_000 else 16,
        "lr": 3e-4,
        "scst_lr": 2e-5,
        "warmup": 0.05,
        "label_smoothing": 0.0,
        "weight_decay": 0.0,
        "average": 0.0,
    }
