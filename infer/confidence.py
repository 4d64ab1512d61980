"""How far a caption can be trusted, as a number from 0 to 1. It needs nothing but the model."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from ..core.store.loader import Features
from ..models.fast.session import precision_scope
from ..text.tokenizers import Tokenizer
from ..trained.decoding import Caption, DecodeSettings, Ensemble

SAMPLES = 24
TEMPERATURE = 0.7
_FLAT = 2  # of 255 levels: what compression may add to one colour


def is_blank(image: Image.Image) -> bool:
    """Whether an RGB image is all one colour."""
    return bool(np.ptp(image.getextrema(), axis=1).max() <= _FLAT)


def confidences(
    ensemble: Ensemble, image: Sequence[Features], captions: Sequence[Caption], max_words: int
) -> list[float]:
    """A geometric mean of each caption's probability for a token, which counts twice, and its agreement.

    Takes each member's features of one image, so that its neighbours in a batch do not change the samples.
    """
    probabilities = np.exp(mean_log_probs(ensemble, image, captions))
    samples = draw_samples(ensemble, image, max_words)
    agreements = np.array([agreement(caption, samples, ensemble.tokenizer) for caption in captions])
    return [round(float(value), 4) for value in np.cbrt(probabilities**2 * agreements)]


def draw_samples(ensemble: Ensemble, image: Sequence[Features], max_words: int) -> list[Caption]:
    settings = DecodeSettings(temperature=TEMPERATURE, captions=SAMPLES, max_words=max_words)
    return ensemble.decode(image, settings)[0]


def agreement(caption: Caption, samples: Sequence[Caption], tokenizer: Tokenizer) -> float:
    """The mean cosine between the caption's weighted tokens and each sample's, clipped as in CIDEr-D."""
    captions = [caption, *samples]
    tokens = sorted({token for written in captions for token in written.tokens})
    counts = np.array([[written.tokens.count(token) for token in tokens] for written in captions])
    vectors = counts * np.array([_weight(token, tokenizer) for token in tokens])
    norms = np.linalg.norm(vectors, axis=1)
    overlaps = (np.minimum(vectors[0], vectors[1:]) * vectors[1:]).sum(axis=1)
    return float(np.mean(overlaps / (norms[0] * norms[1:])))


def _weight(token: int, tokenizer: Tokenizer) -> float:
    """Stands in for the inverse document frequency. Common tokens are short, and vocabularies list them first."""
    letters = len(tokenizer.decode([token]).strip())
    by_length = min(max(letters - 1, 0), 4) + 0.1
    by_rank = math.log(max((token - 1) / 4, 1)) + 0.1
    return by_length * by_rank


@torch.no_grad()
def mean_log_probs(ensemble: Ensemble, image: Sequence[Features], captions: Sequence[Caption]) -> np.ndarray:
    """The mean over each caption's tokens, its end included."""
    special = ensemble.tokenizer.special
    lengths = torch.tensor([len(caption.tokens) + 1 for caption in captions], device=ensemble.device)
    longest = int(lengths.max())
    rows = [[special.start, *caption.tokens] + [special.end] * (longest - len(caption.tokens)) for caption in captions]
    tokens = torch.tensor(rows, device=ensemble.device)
    totals = torch.zeros(len(captions), device=ensemble.device)
    with precision_scope(ensemble.device, ensemble.precision, ensemble.fast):
        search = ensemble.start_search(ensemble.complete(image), len(captions))
        for step in range(longest):
            log_probs, search = search.step(tokens[:, step])
            totals += torch.where(step < lengths, log_probs.gather(1, tokens[:, step + 1, None])[:, 0], 0)
    return (totals / lengths).cpu().numpy()
