"""CIDEr-D (Vedantam et al., 2015), with document frequencies from the scored images' references."""

import numpy as np

from ...text.cider import Cider
from ..corpus import Candidates, ReferenceSet
from .base import Measurement, Metric, Score

_ONE_IMAGE = (
    "CIDEr is 0 for a single image: it weights each phrase by how few of the scored images have it in their "
    "references, and with one image every weight is 0. Score more images together."
)


class CiderD(Metric):
    def __init__(self, references: ReferenceSet) -> None:
        super().__init__(references)
        self._numbers: dict[str, int] = {}
        self._scorer = Cider([list(map(self._encode, captions)) for captions in references.tokenized])

    def measure(self, candidates: Candidates) -> Measurement:
        encoded = list(map(self._encode, candidates.tokenized))
        tokens = np.array([token for ids in encoded for token in ids], np.int64)
        values = self._scorer.score_flat(tokens, np.array([len(ids) for ids in encoded]), np.array(candidates.images))
        notes = [_ONE_IMAGE] if len(self.references.images) == 1 else []
        return Measurement("cider-d", {"CIDEr": Score.mean(values)}, notes)

    def _encode(self, caption: str) -> list[int]:
        return [self._numbers.setdefault(word, len(self._numbers)) for word in caption.split()]
