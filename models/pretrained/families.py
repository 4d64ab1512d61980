"""Where each family of vision-language models keeps its language half, and how its prompt marks an image."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LanguageFamily:
    module: str  # the path of the language half in the whole model, without the output layer
    placeholder: str  # what the chat template writes for an image
    before_image: str  # the markup that the processor puts in front of the image's tokens
    after_image: str


_SMOLVLM = LanguageFamily(
    module="model.text_model",
    placeholder="<image>",
    before_image="<fake_token_around_image><global-img>",
    after_image="<fake_token_around_image>",
)

# By the `model_type` in a model's config.json. `vision/backbones/vlm/towers.py` has the other half of each.
LANGUAGE_FAMILIES = {"idefics3": _SMOLVLM, "smolvlm": _SMOLVLM}
