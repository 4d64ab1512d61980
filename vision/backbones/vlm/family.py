"""What cap must know about a family of vision-language models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn


@dataclass(frozen=True, kw_only=True)
class Family:
    model_types: tuple[str, ...]  # as in a model's config.json
    tower: Callable[[Any], nn.Module]  # of the whole model: normalised pixels to [images, tokens, width]
    language: str  # the path of its language half, without the output layer
    one_view: Mapping[str, Any]  # the image processor's options for a single square view
    placeholder: str  # what the chat template writes for an image
    around_image: tuple[str, str]  # the markup before and after the image's tokens
