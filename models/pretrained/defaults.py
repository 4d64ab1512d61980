"""The trainer's settings for `vlm`."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...text.vocabulary import lacks_spaces
from ..search.word_boundaries import spaced

# Only a larger model gains much, and that is chosen at extraction.
RECIPES: dict[str, dict[str, Any]] = {"best": {"validate_every": 1}}

_STEPS_IN_AN_EPOCH = 40  # the fewest, where there are that many images
_PHRASE_WORDS = 5
_PHRASE_CHARACTERS = 8  # in a script without spaces
_FORMULAIC_SHARE = 0.25  # of the phrases. Flickr8k has under 0.1, and 200 captions of UCM have over 0.5
_FORMULAIC_EPOCHS = 6  # the most
_FORMULAIC_IMAGES_SHOWN = 2400


def training_defaults(images: int) -> dict[str, Any]:
    """A pretrained model overfits after two epochs, so a small set gets its steps from smaller batches."""
    epochs = 2 if images < 1000 else 1
    return {
        "tokenizer": "pretrained",
        "epochs": epochs,
        "validate_every": epochs,
        "scst_epochs": 0,
        "batch_size": max(1, min(4, images // _STEPS_IN_AN_EPOCH)) if images < 20_000 else 16,
        "lr": 3e-4,
        "scst_lr": 2e-5,
        "warmup": 0.05,
        "label_smoothing": 0.0,
        "weight_decay": 0.0,
        "average": 0.0,
    }


def formulaic_defaults(captions: Sequence[str], images: int) -> dict[str, Any]:
    """Captions that share their phrases must be learned by heart, which takes more epochs than learning a style."""
    if shared_phrases(captions) < _FORMULAIC_SHARE:
        return {}
    epochs = min(_FORMULAIC_EPOCHS, math.ceil(_FORMULAIC_IMAGES_SHOWN / images))
    return {"epochs": epochs, "validate_every": epochs}


def shared_phrases(captions: Sequence[str]) -> float:
    """The share of the captions' phrases that another caption has too."""
    size = _PHRASE_CHARACTERS if lacks_spaces(captions) else _PHRASE_WORDS
    counts: Counter[tuple[str, ...]] = Counter()
    for caption in captions:
        words = spaced(caption, punctuation=False).split()
        counts.update({tuple(words[start : start + size]) for start in range(len(words) - size + 1)})
    return sum(count for count in counts.values() if count > 1) / max(1, counts.total())
