"""How varied captions are: across the images, and among the several captions of one image."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs

from ..corpus import Candidates
from .base import Measurement, Metric, Score
from .bleu import bleu, bleu_counts


class Diversity(Metric):
    needs_references = False

    def measure(self, candidates: Candidates) -> Measurement:
        captions = candidates.tokenized
        tokenize = self.references.tokenize
        copies = Counter(captions)
        scores = {
            "Vocabulary": Score(len({word for caption in copies for word in caption.split()})),
            "Distinct": Score(len(copies) / len(captions), np.array([1 / copies[caption] for caption in captions])),
        }
        if training := set(map(tokenize, self.references.training_captions())):
            scores["Novel"] = Score.mean(np.array([caption not in training for caption in captions], float))
        if not any(candidates.runners_up):
            return Measurement("captions-1", scores)
        groups = [[best, *map(tokenize, others)] for best, others in zip(captions, candidates.runners_up, strict=True)]
        for order in (1, 2):
            scores[f"Div_{order}"] = Score.mean(np.array([_distinct_share(group, order) for group in groups]))
        scores["mBleu_4"] = Score.pooled(np.array(list(map(_mutual_counts, groups))), bleu, lower_is_better=True)
        return Measurement(f"captions-{max(map(len, groups))}", scores)


def _distinct_share(group: Sequence[str], order: int) -> float:
    """The distinct n-grams in an image's captions, over the number of their words."""
    captions = [caption.split() for caption in group]
    grams = {tuple(words[start : start + order]) for words in captions for start in range(len(words) - order + 1)}
    return len(grams) / max(sum(map(len, captions)), 1)


def _mutual_counts(group: list[str]) -> np.ndarray:
    """BLEU's counts for each of an image's captions against its others."""
    total = np.zeros(10)
    for place, caption in enumerate(group):
        if others := group[:place] + group[place + 1 :]:
            total += bleu_counts(caption, cook_refs(others))
    return total
