"""The metrics that need no Java, with the per-image figures that resampling needs."""

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.rouge.rouge import Rouge

from ..core.text.cider import Cider
from .corpus import PairedCaptions

BLEU_NAMES = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4")


def bleu(corpus: PairedCaptions) -> tuple[dict[str, float], np.ndarray]:
    """Corpus BLEU, and [images, 10] counts: 4 of matches, 4 of n-grams, the length, the closest reference's length."""
    scorer = BleuScorer(n=4)
    for candidate, references in zip(corpus.candidates, corpus.references, strict=True):
        scorer.cook_append(candidate, references)
    scores, _ = scorer.compute_score(option="closest", verbose=0)
    counts = []
    for image in scorer.ctest:
        _, closest = min((abs(length - image["testlen"]), length) for length in image["reflen"])
        counts.append([*image["correct"], *image["guess"], image["testlen"], closest])
    return dict(zip(BLEU_NAMES, np.asarray(scores).tolist(), strict=True)), np.array(counts, np.float64)


def bleu_from_counts(totals: np.ndarray) -> np.ndarray:
    """Takes [samples, 10] sums of `bleu`'s counts; returns [samples, 4], with pycocoevalcap's guards against 0."""
    tiny, small = 1e-15, 1e-9
    precisions = (totals[:, :4] + tiny) / (totals[:, 4:8] + small)
    brevity = np.exp(np.minimum(0, 1 - (totals[:, 9:] + small) / (totals[:, 8:9] + tiny)))
    return precisions.cumprod(axis=1) ** (1 / np.arange(1, 5)) * brevity


def rouge(corpus: PairedCaptions) -> np.ndarray:
    """ROUGE-L of each image."""
    scorer = Rouge()
    return np.array([scorer.calc_score([c], r) for c, r in zip(corpus.candidates, corpus.references, strict=True)])


def cider(corpus: PairedCaptions) -> np.ndarray:
    """CIDEr-D of each image, with document frequencies from the scored images' references."""
    numbers: dict[str, int] = {}

    def encode(caption: str) -> list[int]:
        return [numbers.setdefault(word, len(numbers)) for word in caption.split()]

    scorer = Cider([[encode(caption) for caption in captions] for captions in corpus.references])
    candidates = [encode(caption) for caption in corpus.candidates]
    tokens = np.array([token for ids in candidates for token in ids], np.int64)
    return scorer.score_flat(tokens, np.array([len(ids) for ids in candidates]), np.arange(len(candidates)))
