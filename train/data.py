"""A split's captions as token ids, and the batches of an epoch."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..core.limits import MAX_TOKENS
from ..core.ranks import Ranks
from ..core.store import FeatureStore
from ..core.store.shuffling import buffered_order
from ..models.captions import Captions
from ..text.tokenizers import UNKNOWN, PretrainedTokens, Tokenizer
from ..text.vocabulary import Encoded

_MOST_REFERENCES = 10_000
_MOST_CAPTIONS = 16  # of one image in one batch; an image with more shows others in the next epoch


@dataclass(frozen=True)
class Batch:
    """One process's share of a step. Images are numbered within their split."""

    images: np.ndarray
    everyone: np.ndarray  # the images of all processes
    epoch: int = 0


class Corpus:
    """The captioned images of one split."""

    def __init__(self, store: FeatureStore, split: str, tokenizer: Tokenizer, max_words: int | None) -> None:
        self.store, self.tokenizer, self.rows = store, tokenizer, store.captioned_rows(split)
        self.photographs = Path(folder) if (folder := store.index.photographs) else None  # for rewards
        captions = [store.captions(row) for row in self.rows]
        self.first = np.cumsum([0, *map(len, captions)])  # each image's first caption
        self.encoded = Encoded.of(tokenizer.encode(caption) for each in captions for caption in each)
        self.lengths = np.diff(self.encoded.offsets)
        self.max_words = max_words or int(np.quantile(self.lengths, 0.999, method="higher").clip(1, MAX_TOKENS))

    def __len__(self) -> int:
        return len(self.rows)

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
        chosen = np.arange(len(self)) % -(-len(self) // _MOST_REFERENCES) == 0
        captions = np.repeat(chosen, np.diff(self.first))
        return {
            "tokens": self.encoded.tokens[np.repeat(captions, self.lengths)],
            "caption_offsets": np.cumsum([0, *self.lengths[captions]]),
            "image_offsets": np.cumsum([0, *np.diff(self.first)[chosen]]),
        }

    def batches(
        self, size: int, ranks: Ranks, *, shuffle: tuple[int, ...] = (), epoch: int = 0, buffer: int = 0
    ) -> list[Batch]:
        """With `shuffle`, a seed, the images are mixed, all or `buffer` at a time. No batch depends on the ranks."""
        order, random = np.arange(len(self)), np.random.default_rng([*shuffle, epoch])
        if shuffle and buffer:
            order = buffered_order(len(self), math.ceil(buffer / size) * size, random)
        elif shuffle:
            order = random.permutation(len(self))
        wholes = np.split(order, range(size, len(order), size))
        return [Batch(whole[ranks.rank :: ranks.count], whole, epoch) for whole in wholes]

    def counts(self, images: np.ndarray) -> np.ndarray:
        return np.minimum(self.first[images + 1] - self.first[images], _MOST_CAPTIONS)

    def captions(self, batch: Batch, *, dense: bool = False) -> Captions:
        """Weighted so that the loss is the mean over everyone's captions of each one's sum."""
        first, held = self.first[batch.images, None], np.diff(self.first)[batch.images, None]
        slots = np.arange(self.counts(batch.images).max())
        numbers = (first + (slots + batch.epoch * _MOST_CAPTIONS * (held > _MOST_CAPTIONS)) % held).ravel()
        words = self.lengths[numbers]
        # A caption that is cut gets no end, or the model would learn to stop in mid-sentence.
        lengths = np.where(words > self.max_words, self.max_words, words + 1) * (slots < held).ravel()
        steps = np.arange(lengths.max())
        tokens = self.encoded.tokens.take(self.encoded.offsets[numbers, None] + steps, mode="clip")
        weights = np.full(len(numbers), 1 / self.counts(batch.everyone).sum())
        special = self.tokenizer.special
        targets = np.where(steps < words[:, None], tokens, special.end)
        padded = not isinstance(
            self.tokenizer, PretrainedTokens
        )  # to a large model, padding costs more than new shapes
        return Captions.of(targets, lengths, weights, dense=dense and padded, rounded=padded, special=special)
