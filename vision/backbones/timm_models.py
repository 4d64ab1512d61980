"""`timm:NAME`: any of timm's convolutional networks and vision transformers."""

import copy
import difflib
import functools
import math
from typing import Any

import timm
import torch
from torch import Tensor, nn

from ...core.errors import CapError, require, short_list
from ..weights import WEIGHTS_FILE, WeightsSource, hash_weights, hub_file, save_tensors
from .base import GridShape, LoadedBackbone, check_patches, tokens_to_maps

_HEADS = ("head.", "head_dist.", "fc.", "classifier.", "classif.", "last_linear.")


class _Body(nn.Module):
    """timm's last features, which come as maps, as channels-last maps or as tokens."""

    def __init__(self, network: Any, layout: str, side: int) -> None:
        super().__init__()
        self.network = network
        self.layout = layout
        self.side = side

    def forward(self, images: Tensor) -> Tensor:
        features = self.network.forward_features(images)
        if self.layout == "tokens":
            return tokens_to_maps(features, self.side)
        return features.permute(0, 3, 1, 2) if self.layout == "channels last" else features


def load(name: str, source: WeightsSource, size: int | None) -> LoadedBackbone:
    settings = _find_settings(name)
    size = size or int(settings.input_size[-1])
    if source.path is None:
        network = _load_published(name, source, settings)
    else:
        network = _remove_head(timm.create_model(name))
        source.fill(network, source.tensors(), unused=_HEADS)
    repository = settings.hf_hub_id
    return LoadedBackbone(
        body=_build_body(name, network, settings, size),
        weights=hash_weights(network),
        size=size,
        mean=settings.mean,
        std=settings.std,
        interpolation=settings.interpolation,
        licence=settings.license or f"see https://huggingface.co/{repository or 'timm'}",
        save=functools.partial(save_tensors, network),
    )


def true_architecture(name: str) -> str:
    """timm lists OpenAI's, MetaCLIP's and DFN's weights under GELU models, with a note that they need QuickGELU."""
    settings = _find_settings(name)
    if "quickgelu" in name or "quickgelu" not in " ".join(settings.notes or ()).lower():
        return name
    return f"{name.partition('.')[0].replace('_clip_', '_clip_quickgelu_')}.{settings.tag}"


def measure(name: str, size: int | None) -> GridShape:
    settings = _find_settings(name)
    size = size or int(settings.input_size[-1])
    try:
        with torch.device("meta"), torch.no_grad():
            body = _build_body(name, _remove_head(timm.create_model(name)), settings, size)
            _, channels, _, side = body(torch.zeros(1, 3, size, size)).shape
    except (RuntimeError, NotImplementedError):  # A few models read their tensors' values, which meta ones lack.
        return GridShape(math.ceil(size / 32), 2048, exact=False)
    return GridShape(side, channels)


def _find_settings(name: str) -> Any:
    try:
        settings = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # an unknown tag
        settings = None
    if settings is None:
        close = difflib.get_close_matches(name, timm.list_pretrained())
        remedy = f"Did you mean {short_list(close)}?" if close else "https://huggingface.co/timm lists them."
        raise CapError(f"--backbone timm:{name}: timm has no such model. {remedy}")
    return settings


def _load_published(name: str, source: WeightsSource, settings: Any) -> Any:
    repository = settings.hf_hub_id
    overlay = None
    with source.reading(f"https://huggingface.co/{repository}" if repository else settings.url or "timm"):
        if repository and not settings.hf_hub_filename and "@" not in repository:
            file = hub_file(repository, WEIGHTS_FILE, "pytorch_model.bin")
            overlay = {"state_dict": WeightsSource(source.model, file).tensors(), "custom_load": False}
        # With its classifier, since timm overlooks missing tensors when asked for a model without one.
        return _remove_head(timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay))


def _remove_head(network: Any) -> Any:
    network.reset_classifier(0)
    return network.eval()


def _build_body(name: str, network: Any, settings: Any, size: int) -> _Body:
    native = settings.input_size[-1]
    patch = getattr(getattr(network, "patch_embed", None), "patch_size", None)
    if patch and hasattr(network, "num_prefix_tokens"):
        check_patches(f"timm:{name}", size, patch if isinstance(patch, int) else patch[0], native)
    refusal = f"--image-size {size}: timm:{name} cannot take that size. Leave the flag out to use {native}."
    if settings.fixed_input_size and size != native:
        require(hasattr(network, "set_input_size"), refusal)
        network = copy.deepcopy(network)  # The hash and the export keep the published position embeddings.
        network.set_input_size(img_size=(size, size))
    try:
        with torch.no_grad():
            features = network.forward_features(torch.zeros(1, 3, size, size))
    except (AssertionError, RuntimeError) as error:
        if size == native or next(network.parameters()).is_meta:
            raise RuntimeError(refusal) from error
        raise CapError(refusal) from error
    no_grid = f"--backbone timm:{name}: its features are no square grid. Choose another model."
    require(isinstance(features, Tensor) and features.ndim in (3, 4), no_grid)
    if features.ndim == 3:
        side = math.isqrt(features.shape[1])
        cells = features.shape[1] - getattr(network, "num_prefix_tokens", features.shape[1] - side * side)
        require(math.isqrt(cells) ** 2 == cells, no_grid)
        return _Body(network, "tokens", math.isqrt(cells)).eval()
    layout = "maps" if features.shape[2] == features.shape[3] else "channels last"
    return _Body(network, layout, features.shape[2]).eval()
