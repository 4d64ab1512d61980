"""The vision half of each family of vision-language models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True, kw_only=True)
class VisionFamily:
    tower: Callable[[Any], nn.Module]  # takes the whole model; maps normalised pixels to [images, tokens, width]
    one_view: Mapping[str, Any]  # the image processor's options for a single square view


class SmolVlmTower(nn.Module):
    """Of SmolVLM and SmolVLM2 (Marafioti et al., 2025), which have the architecture of Idefics3."""

    position_ids: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.vision = model.model.vision_model
        self.connector = model.model.connector
        self.register_buffer("position_ids", _find_position_ids(self.vision.embeddings), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        embeddings = self.vision.embeddings
        patches = embeddings.patch_embedding(images).flatten(2).transpose(1, 2).contiguous()
        patches = patches + embeddings.position_embedding(self.position_ids)
        encoded = self.vision.encoder(inputs_embeds=patches).last_hidden_state
        return self.connector(self.vision.post_layernorm(encoded))


@torch.no_grad()
def _find_position_ids(embeddings: Any) -> Tensor:
    """[1, patches]: the positions that transformers gives a whole view in float32.

    Up to version 5.17 it works them out in the pixels' type, and 16 bits round some patches to their neighbour's.
    """
    size = embeddings.image_size
    side = size // embeddings.patch_size
    looked_up: list[Tensor] = []
    with embeddings.position_embedding.register_forward_pre_hook(lambda _, inputs: looked_up.append(inputs[0])):
        embeddings(torch.zeros(1, 3, size, size), torch.ones(1, side, side, dtype=torch.bool))
    return looked_up[0]


_SMOLVLM = VisionFamily(tower=SmolVlmTower, one_view={"do_image_splitting": False})

# By the `model_type` in a model's config.json. `models/pretrained/families.py` has the other half of each.
VISION_FAMILIES = {"idefics3": _SMOLVLM, "smolvlm": _SMOLVLM}
