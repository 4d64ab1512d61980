"""ROUGE-L (Lin, 2004), from pycocoevalcap."""

import numpy as np
from pycocoevalcap.rouge.rouge import Rouge

from ..corpus import PairedCaptions
from .base import Measurement, Score


def measure(corpus: PairedCaptions) -> Measurement:
    pairs = zip(corpus.candidates, corpus.references, strict=True)
    values = [Rouge().calc_score([candidate], references) for candidate, references in pairs]
    return Measurement("pycocoevalcap-1.2", {"ROUGE_L": Score.mean(np.array(values))})
