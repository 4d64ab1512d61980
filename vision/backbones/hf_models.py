"""`hf:REPO`: the vision towers of DINOv2, CLIP and SigLIP."""

import re
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn

from ...core.errors import require, short_list
from ...core.files import write_json
from ..weights import WeightsSource, hash_weights, load_transformer, read_json, save_transformer
from .base import Pretrained, Shape, check_patches, tokens_to_maps
from .siglip import SiglipTower, load_siglip

_TOWERS = {
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "clip": "CLIPVisionModel",
    "clip_vision_model": "CLIPVisionModel",
    "siglip": "SiglipVisionModel",
    "siglip_vision_model": "SiglipVisionModel",
}
_PREPROCESSING = "preprocessor_config.json"
_WIDTHS_AND_DEPTHS = {
    "small": (384, 12),
    "base": (768, 12),
    "large": (1024, 24),
    "so400m": (1152, 27),
    "giant": (1536, 40),
}
_APACHE = ("facebook/dinov2-small",)


class _Body(nn.Module):
    def __init__(self, tower: Any, size: int, *, pooled: bool = False) -> None:
        super().__init__()
        self.tower, self.side, self.pooled = tower, size // tower.config.patch_size, pooled
        self.resized = size != tower.config.image_size

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor | None]:
        if isinstance(self.tower, SiglipTower):
            tokens = self.tower(images)
            embedding = self.tower.head(tokens) if self.pooled and self.tower.head else None
        else:
            unasked = self.tower.config.model_type.startswith("dinov2")  # it resizes its position embeddings itself
            options = {"interpolate_pos_encoding": True} if self.resized and not unasked else {}
            output = self.tower(pixel_values=images, **options)
            tokens, embedding = output.last_hidden_state, output.pooler_output
        maps = tokens_to_maps(tokens, self.side)
        return (maps, embedding) if self.pooled else maps


def load(name: str, source: WeightsSource, size: int | None) -> Pretrained:
    _check_name(name)
    settings = read_json(source, name, "config.json")
    kind = settings.get("model_type")
    require(
        kind in _TOWERS,
        f"--backbone hf:{name}: a model of type {kind}, but hf: takes {short_list(_TOWERS, 6)}. "
        "Look for it under timm:.",
    )
    preprocessing = read_json(source, name, _PREPROCESSING)
    if not all(isinstance(preprocessing.get(key), list) for key in ("image_mean", "image_std")):
        raise source.unfit(f"{_PREPROCESSING} lacks image_mean or image_std")
    own = load_siglip(source, name, settings) if str(kind).startswith("siglip") else None
    tower: Any = own or load_transformer(source, name, _TOWERS[str(kind)])
    native = _usual_size(preprocessing) or int(tower.config.image_size)
    size = size or native
    check_patches(source.model, size, tower.config.patch_size, native)

    def save(folder: Path) -> None:
        write_json(folder / _PREPROCESSING, preprocessing)
        if own:
            own.save(folder)
        else:
            save_transformer(tower, folder)

    return Pretrained(
        body=_Body(tower, size).eval(),
        pooled_body=_Body(tower, size, pooled=True).eval() if getattr(tower.config, "vision_use_head", True) else None,
        shape=(size // tower.config.patch_size, tower.config.hidden_size),
        weights=hash_weights(tower),
        size=size,
        mean=preprocessing["image_mean"],
        std=preprocessing["image_std"],
        interpolation=Image.Resampling(preprocessing.get("resample", Image.Resampling.BICUBIC)).name.lower(),
        licence="apache-2.0" if name in _APACHE else f"see https://huggingface.co/{name}",
        save=save,
    )


def measure(name: str, size: int | None) -> Shape:
    """Reads the shape from the name, as in `clip-vit-large-patch14-336`; only DINOv2's own names count as exact."""
    _check_name(name)
    exact = bool(re.fullmatch(r"facebook/dinov2-(with-registers-)?(small|base|large|giant)", name))
    width, depth = next((shape for word, shape in _WIDTHS_AND_DEPTHS.items() if word in name), (768, 12))
    named = re.search(r"patch([1-9]\d*)(?:-(\d{3}))?", name)
    patch = int(named[1]) if named else 14
    size = size or (int(named[2]) if named and named[2] else 224)
    if exact:
        check_patches(f"hf:{name}", size, patch)
    side = max(size // patch, 1)
    tokens = side * side + 1
    return Shape(side, width, depth * tokens * (24 * width * width + 4 * tokens * width) / 1e9, exact)


def _usual_size(preprocessing: dict[str, Any]) -> int | None:
    size = preprocessing.get("crop_size") or preprocessing.get("size")
    return size.get("height") or size.get("shortest_edge") if isinstance(size, dict) else size


def _check_name(name: str) -> None:
    require(
        re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name),
        f"--backbone hf:{name}: not a repository's name. Give one such as hf:facebook/dinov2-small, "
        "and a folder with --weights.",
    )
