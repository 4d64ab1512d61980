"""`resnet101` and `vgg16`: the papers' backbones, with torchvision's IMAGENET1K_V1 weights."""

import functools
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn
from torchvision import models

from ..networks import IMAGENET_MEAN, IMAGENET_STD
from ..weights import TORCHVISION_LICENCE, WeightsSource, hash_weights, save_tensors
from .base import GridShape, LoadedBackbone


def _resnet101() -> nn.Module:
    return nn.Sequential(OrderedDict(list(models.resnet101().named_children())[:-2]))


def _vgg16() -> nn.Module:
    """Up to conv5_3's ReLU. The classifier, nine tenths of the weights, is never built."""
    return nn.Sequential(OrderedDict(features=models.vgg.make_layers(models.vgg.cfgs["D"])[:-1]))


@dataclass(frozen=True)
class _Classic:
    build: Callable[[], nn.Module]
    url: str
    size: int
    side: Callable[[int], int]
    channels: int


_MODELS = {
    "resnet101": _Classic(
        _resnet101, models.ResNet101_Weights.IMAGENET1K_V1.url, 448, lambda size: math.ceil(size / 32), 2048
    ),
    "vgg16": _Classic(_vgg16, models.VGG16_Weights.IMAGENET1K_V1.url, 224, lambda size: size // 16, 512),
}


def load(name: str, source: WeightsSource, size: int | None) -> LoadedBackbone:
    classic = _MODELS[name]
    tensors = source.torchvision_tensors(classic.url)
    body = classic.build().eval()
    source.fill(body, tensors, unused=("fc.", "classifier.", "pre_logits.", "head."))  # torchvision's and timm's
    return LoadedBackbone(
        body=body,
        weights=hash_weights(body),
        size=size or classic.size,
        mean=IMAGENET_MEAN,
        std=IMAGENET_STD,
        interpolation="bilinear",
        licence=TORCHVISION_LICENCE,
        save=functools.partial(save_tensors, body),
    )


def measure(name: str, size: int | None) -> GridShape:
    classic = _MODELS[name]
    size = size or classic.size
    return GridShape(classic.side(size), classic.channels)
