"""What extraction asks of a backbone or a detector."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..core.errors import CapError, require, short_list
from ..core.limits import MAX_IMAGE_SIZE
from ..core.store.provenance import Provenance

MIN_IMAGE_SIZE = 32  # one cell of a ResNet
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Network(ABC):
    """A frozen network that turns images into features."""

    provenance: Provenance
    licence: str  # of the published weights
    label_names: list[str]  # indexed by label; empty for a backbone
    batch_size: int
    device: torch.device
    save: Callable[[Path], None]  # writes a folder that, given as `weights`, rebuilds this network with no download

    @abstractmethod
    def prepare(self, image: Image.Image) -> Tensor:
        """Resizes an upright RGB image to uint8 [3, height, width]. Safe to call from many threads."""

    def plain(self) -> nn.Module | None:
        """`extract` as a float32 module without fast paths, from pixels alone, if the network can be exported."""
        return None

    @abstractmethod
    def extract(self, pixels: Tensor, sizes: Sequence[tuple[int, int]]) -> dict[str, Tensor]:
        """Takes uint8 [images, 3, height, width] and each image's (width, height); returns CPU tensors."""


@dataclass(frozen=True)
class NetworkCost:
    """The size of one image's features. Unless `exact`, it is a guess."""

    bytes_per_image: int
    exact: bool


class Normalise(nn.Module):
    """uint8 [images, 3, height, width] to channels-last float32, by a mean and deviation given on a 0-1 scale."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        means, stds = (torch.tensor(values, dtype=torch.float32).view(1, 3, 1, 1) for values in (mean, std))
        self.register_buffer("scale", 1 / (255 * stds), persistent=False)
        self.register_buffer("shift", -means / stds, persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        # Broadcasting is vectorised only while each channel is a plane, so channels go last afterwards.
        planes = pixels.contiguous().to(torch.float32, copy=True).mul_(self.scale).add_(self.shift)
        return planes.contiguous(memory_format=torch.channels_last)


def resize(image: Image.Image, width: int, height: int, interpolation: str) -> Tensor:
    resized = image.resize((width, height), Image.Resampling[interpolation.upper()])
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


def find_family(flag: str, model: str, families: dict[str, str]) -> tuple[str, str]:
    """Looks `model` up among forms such as `vgg16` and `timm:NAME`; returns the family's module and the name."""
    prefix, colon, name = model.partition(":")
    for form, module in families.items():
        if form.partition(":")[:2] == (prefix, colon) and (name or not colon):
            return module, name or model
    raise CapError(f"{flag} {model}: unknown. Choose from {short_list(families, len(families))}.")


def check_size(flag: str, size: int | None) -> None:
    require(
        size is None or MIN_IMAGE_SIZE <= size <= MAX_IMAGE_SIZE,
        f"{flag} {size}: out of range. Give {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE} pixels.",
    )


def choose_batch_size(device: torch.device, pixels_per_image: int) -> int:
    """A CPU is fastest while a layer's activations stay in its cache; a GPU needs far more work to be kept busy."""
    most, images_of_224 = {"cuda": (128, 256), "mps": (32, 32)}.get(device.type, (4, 8))
    return max(1, min(most, round(images_of_224 * 224 * 224 / pixels_per_image)))
