"""`vlm:REPO`: the image tokens that a vision-language model's language half reads."""

import math

from PIL import Image
from torch import Tensor, nn

from ....core.errors import require
from ...weights import WeightsSource, hash_weights
from ..base import GridShape, LoadedBackbone, tokens_to_maps
from .checkpoint import VlmCheckpoint


class _Body(nn.Module):
    def __init__(self, tower: nn.Module) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.tower(images)
        return tokens_to_maps(tokens, math.isqrt(tokens.shape[1]))


def load(name: str, source: WeightsSource, size: int | None) -> LoadedBackbone:
    checkpoint = VlmCheckpoint(source)
    processor = checkpoint.image_processor()
    family = checkpoint.family

    def prepare(image: Image.Image) -> Tensor:
        """The model's own resizing, so that an exported adapter sees the same pixels without cap."""
        prepared = processor([image], do_rescale=False, do_normalize=False, return_tensors="pt", **family.one_view)
        return prepared["pixel_values"].flatten(0, -3).byte()

    own_size = prepare(Image.new("RGB", (32, 32))).shape[-1]
    require(size in (None, own_size), f"--image-size {size}: {source.model} takes {own_size} pixels. Leave it out.")
    model = checkpoint.model()
    return LoadedBackbone(
        body=_Body(family.tower(model)).eval(),
        weights=hash_weights(model),  # both halves, since the tokens mean nothing to another language half
        size=own_size,
        mean=processor.image_mean,
        std=processor.image_std,
        interpolation=Image.Resampling(processor.resample).name.lower(),
        licence=f"see https://huggingface.co/{name}",
        save=checkpoint.save,
        prepare=prepare,
        may_pool=False,
    )


def measure(name: str, size: int | None) -> GridShape:
    """The true shape needs a download, so this gives SmolVLM-256M's or 500M's."""
    return GridShape(8, 960 if "500M" in name else 576, exact=False)
