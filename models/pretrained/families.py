"""Where each family of vision-language models keeps its language half, and how its prompt marks an image."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ...vision.backbones.vlm.checkpoint import VlmCheckpoint


def _own_processor(checkpoint: VlmCheckpoint, image_tokens: int) -> Any:
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(checkpoint.folder, trust_remote_code=False)


def _idefics3_processor(checkpoint: VlmCheckpoint, image_tokens: int) -> Any:
    """It treats an image as SmolVLM2's own does, which needs the package num2words for videos."""
    from transformers import Idefics3ImageProcessor, Idefics3Processor

    images = Idefics3ImageProcessor.from_pretrained(checkpoint.folder)
    return Idefics3Processor(images, checkpoint.tokenizer, image_tokens, checkpoint.chat_template)


@dataclass(frozen=True, kw_only=True)
class LanguageFamily:
    module: str  # the path of the language half in the whole model, without the output layer
    placeholder: str  # what the chat template writes for an image
    before_image: str  # the markup that the processor puts in front of the image's tokens
    after_image: str
    processor: Callable[[VlmCheckpoint, int], Any] = _own_processor  # transformers', to check all this against


_SMOLVLM = LanguageFamily(
    module="model.text_model",
    placeholder="<image>",
    before_image="<fake_token_around_image><global-img>",
    after_image="<fake_token_around_image>",
)

# By the `model_type` in a model's config.json. `vision/backbones/vlm/towers.py` has the other half of each.
LANGUAGE_FAMILIES = {"idefics3": _SMOLVLM, "smolvlm": replace(_SMOLVLM, processor=_idefics3_processor)}
