"""How far a caption can be trusted, as a number from 0 to 1. It needs nothing but the model."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from ..core.store.loader import Features
from ..models.fast.session import precision_scope
from ..text.cider import Cider
from ..text.vocabulary import Encoded
from ..trained.decoding import Caption, DecodeSettings, Ensemble

SAMPLES = 24
TEMPERATURE = 0.7
_FLAT = 2  # of 255 levels: what compression may add to one colour

# In two images without captions, every n-gram is unseen, and so all weigh the same.
EQUAL_WEIGHTS = Cider([[], []])


def is_blank(image: Image.Image) -> bool:
    """Whether an RGB image is all one colour."""
    return bool(np.ptp(image.getextrema(), axis=1).max() <= _FLAT)


def confidences(
    ensemble: Ensemble,
    image: Sequence[Features],
    captions: Sequence[Caption],
    max_words: int,
    weights: Cider = EQUAL_WEIGHTS,
) -> list[float]:
    """A geometric mean of each caption's probability for a token, which counts twice, and its agreement.

    Takes each member's features of one image, so that its neighbours in a batch do not change the samples.
    `weights` holds the n-grams' inverse document frequencies.
    """
    probabilities = np.exp(mean_log_probs(ensemble, image, captions))
    (samples,) = ensemble.decode(image, DecodeSettings(temperature=TEMPERATURE, captions=SAMPLES, max_words=max_words))
    agreements = agreement(captions, samples, ensemble.tokenizer.special.end, weights)
    return [round(float(value), 4) for value in np.cbrt(probabilities**2 * agreements)]


def agreement(captions: Sequence[Caption], samples: Sequence[Caption], end: int, weights: Cider) -> np.ndarray:
    """Each caption's CIDEr-D over its maximum of 10, with the model's own samples in the place of references."""
    scorer = weights.against([[[*sample.tokens, end] for sample in samples]])
    flat = Encoded.of([*caption.tokens, end] for caption in captions)
    return scorer.score_flat(flat.tokens, np.diff(flat.offsets), np.zeros(len(captions), int)) / 10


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
