"""Captions as token ids, the batches of an epoch, and collation."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from ..core.limits import MAX_TOKENS
from ..core.ranks import Ranks
from ..core.store import FeatureStore
from ..core.store.shuffling import buffered_order
from ..models.captions import Captions
from ..models.decoder import Decoder
from ..text.tokenizers import UNKNOWN, SpecialTokens, Tokenizer
from ..text.vocabulary import Encoded

_MOST_REFERENCES = 10_000  # images
_MOST_CAPTIONS = 16  # of one image in one batch; an image with more shows others in the next epoch
_MPS_MULTIPLE = 8  # tokens


@dataclass(frozen=True)
class Batch:
    """One process's share of a step. Images are numbered within their corpus."""

    images: np.ndarray
    everyone: np.ndarray  # the images of all processes
    epoch: int = 0
    rewritten: Mapping[int, list[int]] = field(default_factory=dict)  # other tokens for some captions, by number


class Corpus:
    """Some captioned rows of a store."""

    def __init__(
        self, store: FeatureStore, rows: np.ndarray, tokenizer: Tokenizer, max_words: int | None = None
    ) -> None:
        self.store = store
        self.rows = rows
        self.tokenizer = tokenizer
        by_image = [store.captions(row) for row in rows]
        self.first = np.cumsum([0, *map(len, by_image)])  # each image's first caption
        self.encoded = Encoded.of(tokenizer.encode(caption) for captions in by_image for caption in captions)
        self.lengths = np.diff(self.encoded.offsets)
        self.max_words = max_words or int(np.quantile(self.lengths, 0.999, method="higher").clip(1, MAX_TOKENS))

    def __len__(self) -> int:
        return len(self.rows)

    def token_ids(self, caption: int) -> list[int]:
        start, stop = self.encoded.offsets[caption : caption + 2]
        return self.encoded.tokens[start:stop].tolist()

    def all_token_ids(self) -> Iterator[list[int]]:
        return map(self.token_ids, range(len(self.lengths)))

    @property
    def unknown_share(self) -> float:
        return float(np.mean(self.encoded.tokens == UNKNOWN))

    def log_frequencies(self) -> np.ndarray:
        """Of each token as a target, the end included."""
        counts = np.bincount(self.encoded.tokens, minlength=len(self.tokenizer)) + 1.0
        counts[self.tokenizer.special.end] = len(self.lengths)
        return np.log(counts / counts.sum())

    def references(self) -> dict[str, np.ndarray]:
        """The captions of some thousands of evenly spaced images: enough to tell rare n-grams from common ones."""
        captions_per_image = np.diff(self.first)
        chosen_images = np.arange(len(self)) % math.ceil(len(self) / _MOST_REFERENCES) == 0
        chosen_captions = np.repeat(chosen_images, captions_per_image)
        return {
            "tokens": self.encoded.tokens[np.repeat(chosen_captions, self.lengths)],
            "caption_offsets": np.cumsum([0, *self.lengths[chosen_captions]]),
            "image_offsets": np.cumsum([0, *captions_per_image[chosen_images]]),
        }

    def batches(
        self, size: int, ranks: Ranks, *, shuffle: tuple[int, ...] = (), epoch: int = 0, buffer: int = 0
    ) -> list[Batch]:
        """With `shuffle`, a seed, the images are mixed, all or `buffer` at a time. No batch depends on the ranks."""
        random = np.random.default_rng([*shuffle, epoch])
        if not shuffle:
            order = np.arange(len(self))
        elif buffer:
            order = buffered_order(len(self), math.ceil(buffer / size) * size, random)
        else:
            order = random.permutation(len(self))
        steps = np.split(order, range(size, len(order), size))
        return [Batch(images[ranks.rank :: ranks.count], images, epoch) for images in steps]

    def collate(self, batch: Batch, model: Decoder, device: torch.device) -> Captions:
        """The batch's captions on the device, in the layout that suits it and the model."""
        special = self.tokenizer.special
        if not model.pretrained:  # a GPU gains more from fixed shapes than from less padding
            return self.captions(batch, dense=device.type != "cpu").to(device)
        # To a large model, padding costs more than new shapes do. But MPS keeps a graph for every shape that it sees.
        rows, weight = self._targets(batch)
        return _pack(rows, weight, special, _MPS_MULTIPLE if device.type == "mps" else 1).to(device)

    def captions(self, batch: Batch, *, dense: bool = False) -> Captions:
        """The batch's captions with a little padding or, if `dense`, all as long as the longest."""
        rows, weight = self._targets(batch)
        special = self.tokenizer.special
        lengths = np.array([len(row) for row in rows])
        targets = _pad(rows, lengths.max(), special.end)
        return Captions.of(targets, lengths, np.full(len(rows), weight), dense=dense, rounded=True, special=special)

    def _targets(self, batch: Batch) -> tuple[list[list[int]], float]:
        """The tokens to predict, in equally many rows for each image, and the weight of a token in the loss.

        An image with fewer captions than others has empty rows. The loss is the mean, over the captions of all
        processes, of each one's sum.
        """
        by_image = [self._captions_shown(image, batch.epoch) for image in batch.images]
        most = max(map(len, by_image))
        rows = []
        for captions in by_image:
            rows += [self._target(batch.rewritten.get(caption) or self.token_ids(caption)) for caption in captions]
            rows += [[]] * (most - len(captions))
        return rows, 1 / self.count_shown(batch.everyone)

    def count_shown(self, images: np.ndarray) -> int:
        """How many captions a batch of these images has."""
        return int(np.minimum(self.first[images + 1] - self.first[images], _MOST_CAPTIONS).sum())

    def _captions_shown(self, image: int, epoch: int) -> list[int]:
        captions = range(self.first[image], self.first[image + 1])
        if len(captions) <= _MOST_CAPTIONS:
            return list(captions)
        shown_before = epoch * _MOST_CAPTIONS
        return [captions[(shown_before + slot) % len(captions)] for slot in range(_MOST_CAPTIONS)]

    def _target(self, tokens: list[int]) -> list[int]:
        if len(tokens) > self.max_words:  # it gets no end, or the model would learn to stop in mid-sentence
            return tokens[: self.max_words]
        return [*tokens, self.tokenizer.special.end]


def _pad(rows: list[list[int]], length: int, padding: int) -> np.ndarray:
    return np.array([row + [padding] * (length - len(row)) for row in rows])


def _pack(rows: list[list[int]], weight: float, special: SpecialTokens, multiple: int) -> Captions:
    """Pads each row only up to a multiple, with tokens of no weight."""
    lengths = np.array([len(row) for row in rows])
    rounded = lengths + -lengths % multiple
    captions = Captions.of(_pad(rows, rounded.max(), special.end), rounded, np.full(len(rows), weight), special=special)
    is_real = captions.positions < torch.from_numpy(np.repeat(lengths, rounded))
    return replace(captions, weights=captions.weights * is_real)
