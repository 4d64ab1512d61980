"""CIDEr-D (Vedantam et al., 2015), with document frequencies from the scored images' references."""

import numpy as np

from ...text.cider import Cider
from ...text.vocabulary import Encoded
from ..corpus import Candidates, ReferenceSet
from .base import Measurement, Metric, Score

_ONE_IMAGE = (
    "CIDEr is 0 for a single image: it weights each phrase by how few of the scored images have it in their "
    "references, and with one image every weight is 0. Score more images together."
)


class WordIds(dict[str, int]):
    """Numbers words as they come."""

    def encode(self, tokenized: str) -> list[int]:
        return [self.setdefault(word, len(self)) for word in tokenized.split()]


class CiderD(Metric):
    def __init__(self, references: ReferenceSet) -> None:
        super().__init__(references)
        self._word_ids = WordIds()
        self._scorer = Cider([list(map(self._word_ids.encode, captions)) for captions in references.tokenized])

    def measure(self, candidates: Candidates) -> Measurement:
        encoded = Encoded.of(map(self._word_ids.encode, candidates.tokenized))
        values = self._scorer.score_flat(encoded.tokens, np.diff(encoded.offsets), np.array(candidates.images))
        notes = [_ONE_IMAGE] if len(self.references.images) == 1 else []
        return Measurement("cider-d", {"CIDEr": Score.mean(values)}, notes)
