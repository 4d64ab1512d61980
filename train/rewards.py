"""What self-critical training maximises: a weighted sum of metrics and of the user's own functions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..core.errors import CapError, require, short_list
from ..core.own_code import import_file
from ..core.store.loader import Features
from ..evaluate.corpus import MetricSettings, ReferenceSet
from ..evaluate.metrics import load_metric
from ..text.cider import Cider
from ..text.tokenizers import END, TOKENIZERS
from ..text.vocabulary import Encoded, lacks_spaces
from ..trained.reward_text import RewardTerm, parse_reward
from ..trained.settings import TrainSettings
from .data import Corpus

_OFFERED = ("captions", "references", "photographs", "features")  # the parameters that a user's function may have


@dataclass(frozen=True)
class Samples:
    """Captions written for a batch of training images, the same number for each."""

    corpus: Corpus
    tokens: np.ndarray  # [samples, steps]
    lengths: np.ndarray  # [samples], with the end where it was reached
    images: np.ndarray  # [samples]: numbers within the corpus
    batch_features: Features

    @cached_property
    def finished(self) -> np.ndarray:
        last_tokens = self.tokens[np.arange(len(self.tokens)), self.lengths - 1]
        return last_tokens == self.corpus.tokenizer.special.end

    @cached_property
    def captions(self) -> list[str]:
        rows = zip(self.tokens.tolist(), (self.lengths - self.finished).tolist(), strict=True)
        return [self.corpus.tokenizer.decode(row[:length]) for row, length in rows]

    @property
    def references(self) -> list[list[str]]:
        return [self.corpus.store.captions(row) for row in self.corpus.rows[self.images]]

    @property
    def features(self) -> Features:
        per_image = len(self.images) // len(self.batch_features)
        tensors = self.batch_features.tensors()
        return Features(**{name: tensor.repeat_interleave(per_image, dim=0) for name, tensor in tensors.items()})

    def image_paths(self, folder: Path | None) -> list[Path]:
        return [self.corpus.store.image_path(row, folder) for row in self.corpus.rows[self.images]]


Reward = Callable[[Samples], np.ndarray]  # a value for each sample


def make_reward(corpus: Corpus, settings: TrainSettings, images: Path | None = None) -> Reward:
    """Runs the files that `--reward` names. `images` is the images' folder, if they have moved."""
    weighted = []
    for term in parse_reward(settings.reward):
        if term.file:
            reward = _own_reward(term, images)
        elif term.name == "cider":
            reward = _cider_reward(corpus)
        else:
            reward = _metric_reward(term.name, corpus, settings, images)
        weighted.append((term.weight, reward))
    return lambda samples: np.sum([weight * reward(samples) for weight, reward in weighted], axis=0)


def reward_reads_images(text: str) -> bool:
    """Whether it may: a function of the user's own is not imported to find out."""
    return any(term.file or term.name == "clipscore" for term in parse_reward(text))


def _cider_reward(corpus: Corpus) -> Reward:
    """CIDEr-D on the words that are scored, and the end: without that, captions drift to endings such as "with a"."""
    texts = [caption for row in corpus.rows for caption in corpus.store.captions(row)]
    unit = "chars" if lacks_spaces(texts) else "words"
    if corpus.tokenizer.name == unit:
        cider = Cider.from_arrays(corpus.encoded.tokens, corpus.encoded.offsets, corpus.first, end=END)
        return lambda samples: cider.score(samples.tokens, samples.lengths, samples.images)

    tokenizer = TOKENIZERS[unit].fit(texts)
    references = Encoded.of(map(tokenizer.encode, texts))
    cider = Cider.from_arrays(references.tokens, references.offsets, corpus.first, end=END)

    def reward(samples: Samples) -> np.ndarray:
        endings = [[END] if finished else [] for finished in samples.finished]
        pairs = zip(samples.captions, endings, strict=True)
        written = Encoded.of(tokenizer.encode(caption) + ending for caption, ending in pairs)
        return cider.score_flat(written.tokens, np.diff(written.offsets), samples.images)

    return reward


def _metric_reward(name: str, corpus: Corpus, settings: TrainSettings, images: Path | None) -> Reward:
    """The value that `cap eval --per-image` would give each caption."""
    metric_settings = MetricSettings(images=images, clip_model=settings.clip_model, device=settings.device)
    metric = load_metric(name)(ReferenceSet.of_store(corpus.store, corpus.rows, metric_settings))
    return lambda samples: metric.reward(samples.captions, samples.images.tolist())


def _own_reward(term: RewardTerm, images: Path | None) -> Reward:
    assert term.file
    label = f"--reward {term.file}:{term.name}"
    function = getattr(import_file(Path(term.file)), term.name, None)
    if not callable(function):
        raise CapError(f"{term.file}: has no function called {term.name}.")
    parameters = inspect.signature(function).parameters.values()
    needed = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    require(set(needed) <= set(_OFFERED), f"{label}: name its parameters among {short_list(_OFFERED)}.")

    def argument(name: str, samples: Samples) -> object:
        return samples.image_paths(images) if name == "photographs" else getattr(samples, name)

    def reward(samples: Samples) -> np.ndarray:
        values = np.asarray(function(**{name: argument(name, samples) for name in needed}), float)
        usable = values.shape == samples.images.shape and np.isfinite(values).all()
        require(usable, f"{label}: must return one finite number for each of the captions.")
        return values

    return reward
