"""One example through plain transformers, which cap's own way through a model must agree with."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ...core.errors import require
from ...vision.backbones.vlm.checkpoint import VlmCheckpoint
from .template import ChatTemplate

PROMPT = "Describe it."
CAPTION = "A red square."
_TOLERANCE = 0.01  # of a token's loss. Rounding gives under a tenth of that, and one wrong token of markup far more


@dataclass(frozen=True)
class PlainExample:
    model: str
    grid: Tensor  # [1, cells, channels]: the image's tokens as cap computes them
    losses: Tensor  # of each token after the prompt

    @classmethod
    @torch.no_grad()
    def of(cls, checkpoint: VlmCheckpoint, template: ChatTemplate, whole_model: Any, cells: int) -> Self:
        """`whole_model` must still be as it was loaded. The model's own processor writes all the markup."""
        image = Image.fromarray(np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8))
        asked = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
        answered = {"role": "assistant", "content": [{"type": "text", "text": CAPTION}]}
        with checkpoint.source.reading(str(checkpoint.folder)):
            processor = template.family.processor(checkpoint, cells)

        def prepare(*messages: object, **options: bool) -> Any:
            text = processor.apply_chat_template(list(messages), tokenize=False, **options)
            return processor(text=text, images=[image], return_tensors="pt", **checkpoint.family.one_view)

        start = prepare(asked, add_generation_prompt=True)["input_ids"].shape[1]
        inputs = prepare(asked, answered)
        logits = whole_model(**inputs, use_cache=False).logits[0, start - 1 : -1]
        losses = F.cross_entropy(logits, inputs["input_ids"][0, start:], reduction="none")
        grid = checkpoint.family.tower(whole_model)(inputs["pixel_values"].flatten(0, -4))
        return cls(checkpoint.source.model, grid, losses)

    def require_same(self, losses: Tensor) -> None:
        """Takes cap's loss for each token of the caption and its end. The template may go on after that."""
        plain = self.losses[: len(losses)]
        require(
            len(plain) == len(losses) and torch.allclose(losses, plain, atol=_TOLERANCE, rtol=0),
            f"{self.model}: cap does not compute what transformers computes for this model: on one example its loss "
            f"is {losses.sum():.3f}, against {plain.sum():.3f}. Its captions would be wrong, so it is not trained. "
            'Use the default model, or see "Adding another family" in docs/vlm.md.',
        )
