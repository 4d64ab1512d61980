"""The settings of `cap extract`, `cap add` and `cap import`. None means "as the store records it"."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..core.errors import require, require_choice
from ..core.settings import flag, refuse_unknown, setting
from ..core.store.codecs import COMPRESSIONS
from ..dataset import DatasetSettings
from ..native.int8 import INFERENCE_PRECISIONS

PRESETS: dict[str, dict[str, Any]] = {
    "laptop": {"backbone": "timm:resnet50.a1_in1k", "image_size": 224, "detector": "detr", "detector_size": 320},
    "vlm": {"backbone": "vlm:HuggingFaceTB/SmolVLM-256M-Instruct", "detector": "none", "concepts": 0},
    "vlm-best": {"backbone": "vlm:HuggingFaceTB/SmolVLM-500M-Instruct", "detector": "none", "concepts": 0},
    "best": {
        "backbone": "hf:google/siglip2-base-patch16-224",
        "grid": 7,
        "pooled": True,
        "detector": "none",
        "detector_size": 320,  # for a detector that a flag adds
    },
}
DEFAULT_NETWORKS: dict[str, Any] = {"backbone": "resnet101", "detector": "fasterrcnn", "objects": 15, "concepts": 10}

_NETWORKS = "Networks"
_STORAGE = "Storage"
_HARDWARE = "Hardware"


@dataclass(frozen=True, kw_only=True)
class StoreSettings(DatasetSettings):
    """What all commands that fill a store share."""

    prune: bool = setting(False, "Let the store lose many images or captions.")
    shard_size: int | None = setting(
        None, "Images in a shard. Default: 256, or enough for 200 shards.", low=1, panel=_STORAGE
    )
    compress: str = setting(
        "auto", "Lossless; auto is gzip for sparse features only.", choices=COMPRESSIONS, panel=_STORAGE
    )
    verify: bool = setting(False, "Read every shard's checksum, even if it seems unchanged.", panel=_STORAGE)
    overwrite: bool = setting(
        False, "Replace a file in the store's place that is no store, or a damaged index.", panel=_STORAGE
    )


@dataclass(frozen=True, kw_only=True)
class FolderSettings(StoreSettings):
    """What `cap extract` and `cap add` share."""

    images: Path | None = setting(None, "The folder of images, if they lie apart from their captions.")
    uncaptioned: bool | None = setting(None, "Keep the images that have no caption, as the split `unlabelled`.")
    machine_captions: bool | None = setting(
        None, "A model wrote these captions, or the unchecked ones: train on them, and never score against them."
    )
    limit: int | None = setting(None, "Take only this many images, for a trial.", low=1)
    weights: Path | None = setting(None, "The backbone's weights, instead of the published ones.", panel=_NETWORKS)
    detector_weights: Path | None = setting(
        None, "The detector's weights, instead of the published ones.", panel=_NETWORKS
    )
    device: str = setting("auto", "auto, cpu, mps, cuda or cuda:N.", panel=_HARDWARE)
    part: str | None = setting(
        None, "I/N: do the Ith of N shares, counting from 1. The last to end writes the index.", panel=_HARDWARE
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("images", "weights", "detector_weights"):
            path = getattr(self, name)
            require(path is None or path.exists(), f"{flag(name)} {path}: no such file or folder. Check the path.")


@dataclass(frozen=True, kw_only=True)
class ExtractSettings(FolderSettings):
    resplit: bool = setting(False, "Draw the automatic split again. Earlier runs lose part of their test images.")
    backbone: str | None = setting(None, "resnet101, vgg16, timm:NAME, hf:REPO or vlm:REPO.", panel=_NETWORKS)
    image_size: int | None = setting(
        None, "The side of the backbone's input. Default: the backbone's own.", panel=_NETWORKS
    )
    grid: int | None = setting(None, "Pool the patches to N×N.", panel=_NETWORKS)
    pooled: bool | None = setting(
        None, "Take an hf: backbone's own pooled embedding as the global feature, not the mean.", panel=_NETWORKS
    )
    detector: str | None = setting(None, "fasterrcnn, detectron2:CONFIG, detr or none.", panel=_NETWORKS)
    detector_size: int | None = setting(
        None, "The shorter side of the detector's input. Default: the detector's own.", panel=_NETWORKS
    )
    objects: int | None = setting(None, "Regions kept for each image.", panel=_NETWORKS)
    concepts: int | None = setting(None, "Concepts kept for each image; 0 adds none.", high=100, panel=_NETWORKS)
    precision: str = setting(
        "auto",
        "auto is the store's, or else the fastest that loses nothing measurable; int8 is for CPUs.",
        choices=INFERENCE_PRECISIONS,
        panel=_HARDWARE,
    )

    @classmethod
    def parse(cls, preset: str | None, options: Mapping[str, Any]) -> Self:
        """The preset's settings, overridden by `options`."""
        refuse_unknown(options, cls.names(), "extract")
        if preset:
            require_choice("--preset", preset, PRESETS)
        settings = cls(**{**PRESETS.get(preset or "", {}), **options})
        for name in ("detector_weights", "detector_size"):
            unused = settings.detector == "none" and options.get(name)
            require(not unused, f"{flag(name)}: there is no detector. Name one with --detector, or leave this out.")
        return settings
