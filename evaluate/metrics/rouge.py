"""ROUGE-L (Lin, 2004), from pycocoevalcap."""

import numpy as np
from pycocoevalcap.rouge.rouge import Rouge

from ..corpus import Candidates
from .base import Measurement, Metric, Score


class RougeL(Metric):
    def measure(self, candidates: Candidates) -> Measurement:
        pairs = zip(candidates.tokenized, candidates.images, strict=True)
        values = [Rouge().calc_score([candidate], self.references.tokenized[image]) for candidate, image in pairs]
        return Measurement("pycocoevalcap-1.2", {"ROUGE_L": Score.mean(np.array(values))})
