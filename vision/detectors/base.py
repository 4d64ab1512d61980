"""What all detectors share: resize the photograph, and pack each image's best regions into equal rows."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ...core.store.loader import to_device
from ...core.store.provenance import Provenance
from ..networks import MIN_IMAGE_SIZE, Network, choose_batch_size, resize
from ..regions import Regions, pad_regions
from ..weights import WeightsSource

USUAL_SIZE = 800


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for; a size of None leaves it to the family."""

    name: str
    source: WeightsSource
    size: int | None
    objects: int
    device: torch.device
    precision: str


class Detector(Network):
    """Gives `objects`, `boxes`, `scores` and `labels` for each image's best regions, and their `count`."""

    def __init__(self, request: Request, *, weights: str, size: int, channels: int, **details: Any) -> None:
        self.device = request.device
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
    def _detect(self, pixels: Tensor) -> list[Regions]:
        """Each image's best distinct regions, best first, with boxes as shares of its width and height."""

    def prepare(self, image: Image.Image) -> Tensor:
        short, long = sorted(image.size)
        scale = min(self.provenance.size / short, self.provenance.details["longest"] / long)
        short, long = (max(side, MIN_IMAGE_SIZE) for side in (round(short * scale), int(long * scale + 1e-6)))
        width, height = (long, short) if image.width > image.height else (short, long)
        return resize(image, width, height, self.provenance.details["interpolation"])

    @torch.no_grad()
    def extract(self, pixels: Tensor, sizes: Sequence[tuple[int, int]]) -> dict[str, Tensor]:
        arrays = pad_regions(self._detect(to_device(pixels, self.device)), self.provenance.objects)
        arrays["boxes"] = arrays["boxes"].clamp(0, 1) * torch.tensor(sizes).repeat(1, 2)[:, None]
        return arrays
