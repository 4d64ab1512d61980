"""Reading runs of older format versions. No other code knows how they differ.

Version 1 was written by both releases called 0.1.0. A run from the first lacks the settings that the second added.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..core.errors import require
from .files import FORMAT_VERSION
from .reward_text import without_folders

# What a version 1 run did, if its configuration does not say.
_IMPLIED_CONFIG = {"frozen": "", "checksums": {}}
_IMPLIED_TRAINING = {
    "shuffle_buffer": None,
    "reward": "cider",
    "clip_model": "openai/clip-vit-base-patch32",
    "scst_dropout": True,
    "no_loop": 0,
    "context": (),
    "context_dropout": 0.15,
    "validate_every": 1,
}
_IMPLIED_PYRAMID = {"spare_slots": True, "retrieval": False}
_PYRAMID_MODELS = ("han", "updown", "transformer")  # of the first release


def version_of(config: Mapping[str, Any], folder: Path) -> int:
    version = config.get("format_version", FORMAT_VERSION)  # without one it is no run's, and parsing says so
    require(
        version in (1, FORMAT_VERSION),
        f"{folder}: the run has format version {version}, and this cap reads up to {FORMAT_VERSION}. Upgrade cap.",
    )
    return version


def migrate_config(config: Mapping[str, Any], version: int, folder: Path) -> Mapping[str, Any]:
    """`config.json` as the current version would have it."""
    return _from_version_1(config, folder) if version == 1 else config


def always_has_checksums(version: int) -> bool:
    """Whether every file of tensors must hold its checksum."""
    return version > 1


def _from_version_1(old: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    config = _IMPLIED_CONFIG | dict(old)
    if config["model"] in _PYRAMID_MODELS and not config["own_code"]:
        config["options"] = _IMPLIED_PYRAMID | config["options"]

    training = _IMPLIED_TRAINING | config["training"]
    training["reward"] = without_folders(training["reward"])
    if training["finetune"]:  # the backbone's learning rate was capped
        training["finetune_lr"] = min(training["finetune_lr"], training["lr"])

    return config | {
        "training": training,
        "pretrained": bool(config["frozen"]),
        "allowed_repeats": "",
        "ablation": folder.resolve().parent.name == "ablations",
        "unrecorded_images": True,
    }
