"""The settings of `cap extract`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.settings import setting
from ..core.store.codecs import COMPRESSIONS
from ..dataset import DatasetSettings
from ..native.int8 import INFERENCE_PRECISIONS

PRESETS: dict[str, dict[str, Any]] = {
    "laptop": {"backbone": "timm:resnet50.a1_in1k", "image_size": 224, "detector": "detr", "detector_size": 320},
    "vlm": {"backbone": "vlm:HuggingFaceTB/SmolVLM-256M-Instruct", "detector": "none", "concepts": 0},
    "best": {
        "backbone": "hf:google/siglip2-base-patch16-224",
        "grid": 7,
        "pooled": True,
        "detector": "detr",
        "detector_size": 320,
    },
}


@dataclass(frozen=True, kw_only=True)
class StoreSettings(DatasetSettings):
    """What extracting and importing share."""

    shard_size: int | None = setting(None, "Images in a shard. Default: 256, or enough for 200 shards.", low=1)
    compress: str = setting("auto", "Lossless; auto is gzip for sparse features only.", choices=COMPRESSIONS)
    prune: bool = setting(False, "Let many of the store's images go when the data set no longer has them.")
    verify: bool = setting(False, "Read every shard's checksum, not only those of shards whose size or dates changed.")
    overwrite: bool = setting(False, "Replace a file in the store's place that is no store, or a damaged index.")


@dataclass(frozen=True, kw_only=True)
class ExtractSettings(StoreSettings):
    images: Path | None = setting(None, "The folder of photographs, if it is not in DATASET.")
    backbone: str = setting("resnet101", "resnet101, vgg16, timm:NAME, hf:REPO or vlm:REPO.")
    weights: Path | None = setting(None, "The backbone's weights, instead of the published ones.")
    image_size: int | None = setting(None, "The side of the backbone's input. Default: the backbone's own.")
    grid: int | None = setting(None, "Pool the patches to N×N.")
    pooled: bool = setting(False, "Take an hf: backbone's own pooled embedding as the global feature, not the mean.")
    detector: str = setting("fasterrcnn", "fasterrcnn, detectron2:CONFIG, detr or none.")
    detector_weights: Path | None = setting(None, "The detector's weights, instead of the published ones.")
    detector_size: int | None = setting(None, "The shorter side of the detector's input. Default: the detector's own.")
    objects: int = setting(15, "Regions kept for each image.")
    concepts: int = setting(10, "Concepts kept for each image; 0 for none.", high=100)
    precision: str = setting(
        "auto", "auto is bf16 where the hardware has it; int8 is for CPUs.", choices=INFERENCE_PRECISIONS
    )
    device: str = setting("auto", "auto, cpu, mps, cuda or cuda:N.")
    limit: int | None = setting(None, "Take only this many images, for a trial.", low=1)
    part: str | None = setting(None, "I/N: do the Ith of N shares, counting from 1. The last to end writes the index.")
