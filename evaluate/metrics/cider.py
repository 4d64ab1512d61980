"""CIDEr-D (Vedantam et al., 2015), with document frequencies from the scored images' references."""

import numpy as np

from ...core.text.cider import Cider
from ..corpus import PairedCaptions
from .base import Measurement, Score

_ONE_IMAGE = (
    "CIDEr is 0 for a single image: it weights each phrase by how few of the scored images have it in their "
    "references, and with one image every weight is 0. Score more images together."
)


def measure(corpus: PairedCaptions) -> Measurement:
    numbers: dict[str, int] = {}

    def encode(caption: str) -> list[int]:
        return [numbers.setdefault(word, len(numbers)) for word in caption.split()]

    scorer = Cider([[encode(caption) for caption in captions] for captions in corpus.references])
    candidates = [encode(caption) for caption in corpus.candidates]
    tokens = np.array([token for ids in candidates for token in ids], np.int64)
    values = scorer.score_flat(tokens, np.array([len(ids) for ids in candidates]), np.arange(len(candidates)))
    return Measurement("cider-d", {"CIDEr": Score.mean(values)}, [_ONE_IMAGE] if len(values) == 1 else [])
