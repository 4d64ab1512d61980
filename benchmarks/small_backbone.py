"""A family of one seeded backbone of five layers, for `parts.py`."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

from cap.vision.backbones.base import GridShape, LoadedBackbone

SIDE = 64
WIDTHS = (3, 16, 32, 64, 64, 64)


def measure(name: str, size: int | None) -> GridShape:
    return GridShape(SIDE >> (len(WIDTHS) - 1), WIDTHS[-1])


def load(name: str, source: object, size: int | None) -> LoadedBackbone:
    torch.manual_seed(0)
    body = nn.Sequential()
    for inputs, outputs in pairwise(WIDTHS):
        body.extend([nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.ReLU()])
    preprocessing = {"size": SIDE, "mean": (0.5,) * 3, "std": (0.25,) * 3, "interpolation": "bilinear"}
    return LoadedBackbone(body=body.eval(), weights=name, licence="none", save=Path.mkdir, **preprocessing)
