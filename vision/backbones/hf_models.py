"""`hf:REPO`: the vision towers of DINOv2, CLIP and SigLIP."""

import re
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn

from ...core.errors import require, short_list
from ...core.files import write_json
from ..weights import WeightsSource, hash_weights, load_transformer, read_json, save_transformer
from .base import GridShape, LoadedBackbone, check_patches, tokens_to_maps

_TOWERS = {
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "clip": "CLIPVisionModel",
    "clip_vision_model": "CLIPVisionModel",
    "siglip": "SiglipVisionModel",
    "siglip_vision_model": "SiglipVisionModel",
}
_PREPROCESSING = "preprocessor_config.json"
_DINOV2_WIDTHS = {"small": 384, "base": 768, "large": 1024, "giant": 1536}
_DINOV2_PATCH = 14
_APACHE = ("facebook/dinov2-small",)


class _Body(nn.Module):
    def __init__(self, tower: Any, size: int, *, pooled: bool = False) -> None:
        super().__init__()
        self.tower = tower
        self.side = size // tower.config.patch_size
        self.pooled = pooled
        resizes_itself = tower.config.model_type.startswith("dinov2")
        needs_resizing = size != tower.config.image_size and not resizes_itself
        self.arguments = {"interpolate_pos_encoding": True} if needs_resizing else {}

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        output = self.tower(pixel_values=images, **self.arguments)
        maps = tokens_to_maps(output.last_hidden_state, self.side)
        return (maps, output.pooler_output) if self.pooled else maps


def load(name: str, source: WeightsSource, size: int | None) -> LoadedBackbone:
    _check_name(name)
    model_type = str(read_json(source, name, "config.json").get("model_type"))
    require(
        model_type in _TOWERS,
        f"--backbone hf:{name}: a model of type {model_type}, but hf: takes {short_list(_TOWERS, 6)}. "
        "Look for it under timm:.",
    )
    preprocessing = read_json(source, name, _PREPROCESSING)
    if not all(isinstance(preprocessing.get(key), list) for key in ("image_mean", "image_std")):
        raise source.unfit(f"{_PREPROCESSING} lacks image_mean or image_std")
    model = load_transformer(source, name, _TOWERS[model_type])
    config = model.config
    native = _usual_size(preprocessing) or int(config.image_size)
    size = size or native
    check_patches(source.model, size, config.patch_size, native)
    # Some versions of transformers wrap SigLIP's tower. A run names its tuned tensors without that wrapper.
    tower = getattr(model, "vision_model", model) if model_type.startswith("siglip") else model
    has_pooled_embedding = getattr(config, "vision_use_head", True)

    def save(folder: Path) -> None:
        write_json(folder / _PREPROCESSING, preprocessing)
        save_transformer(model, folder)

    return LoadedBackbone(
        body=_Body(tower, size).eval(),
        pooled_body=_Body(tower, size, pooled=True).eval() if has_pooled_embedding else None,
        shape=GridShape(size // config.patch_size, config.hidden_size),
        weights=hash_weights(model),
        size=size,
        mean=preprocessing["image_mean"],
        std=preprocessing["image_std"],
        interpolation=Image.Resampling(preprocessing.get("resample", Image.Resampling.BICUBIC)).name.lower(),
        licence="apache-2.0" if name in _APACHE else f"see https://huggingface.co/{name}",
        save=save,
    )


def measure(name: str, size: int | None) -> GridShape:
    """Only DINOv2's shapes are known without a download. For any other, this gives a ViT-B/16's."""
    _check_name(name)
    size = size or 224
    dinov2 = re.fullmatch(r"facebook/dinov2-(?:with-registers-)?(small|base|large|giant)", name)
    if not dinov2:
        return GridShape(size // 16, 768, exact=False)
    check_patches(f"hf:{name}", size, _DINOV2_PATCH)
    return GridShape(size // _DINOV2_PATCH, _DINOV2_WIDTHS[dinov2[1]])


def _usual_size(preprocessing: dict[str, Any]) -> int | None:
    size = preprocessing.get("crop_size") or preprocessing.get("size")
    return size.get("height") or size.get("shortest_edge") if isinstance(size, dict) else size


def _check_name(name: str) -> None:
    require(
        re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name),
        f"--backbone hf:{name}: not a repository's name. Give one such as hf:facebook/dinov2-small, "
        "and a folder with --weights.",
    )
