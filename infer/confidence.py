"""How far a caption can be trusted, as a number from 0 to 1. `docs/results.md` gives the measurements."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..core.store.loader import Features
from ..models.fast.session import precision_scope
from ..models.search import SearchState
from ..text.cider import Cider
from ..text.vocabulary import Encoded
from ..trained.decoding import Caption, DecodeSettings, Ensemble

SAMPLES, TEMPERATURE = 24, 0.7
_FLAT = 2  # of 255 levels


def empty_pictures() -> list[Image.Image]:
    """Pictures that show nothing. What a model writes for them is its habit, and no evidence."""
    noise = np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)
    return [*(Image.new("RGB", (256, 256), colour) for colour in ("white", "black")), Image.fromarray(noise)]


def is_blank(pixels: Tensor) -> bool:
    """Whether uint8 [3, height, width] is all one colour, give or take a camera's noise."""
    return bool(pixels.flatten(1).float().std(dim=1).max() < _FLAT)


class Confidence:
    """A geometric mean of three signs that a caption is right.

    They are its probability for a token, which counts twice, its agreement with the model's own samples, and the share
    of that probability which an empty picture would not give it.
    """

    def __init__(self, ensemble: Ensemble, frequencies: Cider, max_words: int, empty: Sequence[Features]) -> None:
        """`empty` holds each member's features of `empty_pictures`."""
        self._ensemble, self._frequencies, self._empty = ensemble, frequencies, empty
        self._sampling = DecodeSettings(temperature=TEMPERATURE, captions=SAMPLES, max_words=max_words)

    def __call__(self, image: Sequence[Features], captions: Sequence[Caption]) -> list[float]:
        """Takes each member's features of one image, so that its neighbours in a batch do not change the samples."""
        seeing = self.log_probabilities(image, captions)[0]
        blind = self.log_probabilities(self._empty, captions).amax(dim=0)
        evidence = (1 - (blind - seeing).exp()).clamp(min=0).cpu().numpy()
        product = seeing.exp().cpu().numpy() ** 2 * self.agreement(image, captions) * evidence
        return [round(float(value), 4) for value in product ** (1 / 4)]

    def agreement(self, image: Sequence[Features], captions: Sequence[Caption]) -> np.ndarray:
        """Each caption's CIDEr-D over its maximum of 10, with samples in the place of references."""
        end = self._ensemble.tokenizer.special.end
        (samples,) = self._ensemble.decode(image, self._sampling)
        scorer = self._frequencies.against([[[*each.tokens, end] for each in samples]])
        flat = Encoded.of([*each.tokens, end] for each in captions)
        return scorer.score_flat(flat.tokens, np.diff(flat.offsets), np.zeros(len(captions), int)) / 10

    @torch.no_grad()
    def log_probabilities(self, images: Sequence[Features], captions: Sequence[Caption]) -> Tensor:
        """[images, captions]: the mean over each caption's tokens, its end included."""
        ensemble, special, count = self._ensemble, self._ensemble.tokenizer.special, len(images[0])
        lengths = torch.tensor([len(each.tokens) + 1 for each in captions], device=ensemble.device)
        longest = int(lengths.max())
        rows = [[special.start, *each.tokens] + [special.end] * (longest - len(each.tokens)) for each in captions]
        tokens = torch.tensor(rows * count, device=ensemble.device)
        totals = torch.zeros(count, len(captions), device=ensemble.device)
        with precision_scope(ensemble.device, ensemble.precision, ensemble.fast):
            members = zip(ensemble.members, images, strict=True)
            memories = [member.decoder.encode_images(member.complete(features)) for member, features in members]
            search = SearchState.of([member.decoder for member in ensemble.members], memories, len(captions))
            for step in range(longest):
                logs, search = search.step(tokens[:, step])
                totals += logs.gather(1, tokens[:, step + 1, None]).view_as(totals) * (step < lengths)
        return totals / lengths
