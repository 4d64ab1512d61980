"""What all detectors share: resize the image, and pack each image's best regions into equal rows."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ...core.store.loader import to_device
from ...core.store.provenance import Provenance
from ..networks import MIN_IMAGE_SIZE, Network, choose_batch_size, resize
from ..regions import Regions, pad_regions
from ..weights import WeightsSource

USUAL_SIZE = 800


@dataclass(frozen=True, kw_only=True)
class DetectorRequest:
    """What the user asked for; a size of None leaves it to the family."""

    name: str
    source: WeightsSource
    size: int | None
    objects: int
    device: torch.device
    precision: str


class Detector(Network):
    """Gives `objects`, `boxes`, `scores` and `labels` for each image's best regions, and their `count`."""

    stride = 1  # a network that pads its input to a multiple of this shares a batch among all that pad alike

    def __init__(self, request: DetectorRequest, *, weights: str, size: int, channels: int, **details: Any) -> None:
        self.device = request.device
        self._precision = request.precision
        self.batch_size = choose_batch_size(request.device, size * size * 4 // 3)
        resizing = {"longest": size * 1333 // USUAL_SIZE, "resize": "shorter side", "interpolation": "bilinear"}
        self.provenance = Provenance(
            kind="objects",
            model=request.source.model,
            weights=weights,
            precision=request.precision,
            size=size,
            objects=request.objects,
            channels=channels,
            details=resizing | details,
        )

    @abstractmethod
    def _detect(self, pixels: Tensor, sizes: list[tuple[int, int]]) -> list[Regions]:
        """Each image's best distinct regions, best first, with boxes as shares of its width and height.

        `sizes` are the (width, height) that the images fill of `pixels`.
        """

    def resized(self, size: tuple[int, int]) -> tuple[int, int]:
        """An image's (width, height) as the network sees it, before padding."""
        short, long = sorted(size)
        scale = min(self.provenance.size / short, self.provenance.details["longest"] / long)
        short = max(round(short * scale), MIN_IMAGE_SIZE)
        long = max(int(long * scale + 1e-6), MIN_IMAGE_SIZE)
        return (long, short) if size[0] > size[1] else (short, long)

    def prepare(self, image: Image.Image) -> Tensor:
        width, height = self.resized(image.size)
        pixels = resize(image, width, height, self.provenance.details["interpolation"])
        return F.pad(pixels, (0, -width % self.stride, 0, -height % self.stride))

    @torch.no_grad()
    def extract(self, pixels: Tensor, sizes: Sequence[tuple[int, int]]) -> dict[str, Tensor]:
        found = self._detect(to_device(pixels, self.device), [self.resized(size) for size in sizes])
        arrays = pad_regions(found, self.provenance.objects)
        arrays["boxes"] = arrays["boxes"].clamp(0, 1) * torch.tensor(sizes).repeat(1, 2)[:, None]
        return arrays
