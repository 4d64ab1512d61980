"""What self-critical training maximises. A reward is one function and one line in `REWARDS`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..core.errors import CapError, require, some
from ..core.own_code import import_file
from ..core.store.loader import Features
from ..core.text.cider import Cider
from ..core.text.tokenizers import END, TOKENIZERS
from ..core.text.vocabulary import Encoded, lacks_spaces
from .data import Corpus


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
        return self.tokens[np.arange(len(self.tokens)), self.lengths - 1] == self.corpus.tokenizer.special.end

    @cached_property
    def captions(self) -> list[str]:
        rows = zip(self.tokens.tolist(), (self.lengths - self.finished).tolist(), strict=True)
        return [self.corpus.tokenizer.decode(row[:length]) for row, length in rows]

    @property
    def references(self) -> list[list[str]]:
        return [self.corpus.store.captions(row) for row in self.corpus.rows[self.images]]

    @property
    def photographs(self) -> list[Path]:
        index = self.corpus.store.index
        return [Path(index.photographs or "") / index.files[row] for row in self.corpus.rows[self.images]]

    @property
    def features(self) -> Features:
        each = len(self.images) // len(self.batch_features)
        return Features(**{name: x.repeat_interleave(each, dim=0) for name, x in self.batch_features.tensors().items()})


Reward = Callable[[Samples], np.ndarray]  # a value for each sample

_OFFERED = ("captions", "references", "photographs", "features")  # to a function of the user's own


def cider_reward(corpus: Corpus) -> Reward:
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
        pairs = zip(samples.captions, samples.finished.tolist(), strict=True)
        written = Encoded.of(tokenizer.encode(text) + [END] * finished for text, finished in pairs)
        return cider.score_flat(written.tokens, np.diff(written.offsets), samples.images)

    return reward


REWARDS: dict[str, Callable[[Corpus], Reward]] = {"cider": cider_reward}


def find_reward(name: str) -> Callable[[Corpus], Reward]:
    """Takes a name from the table, or `FILE.py:FUNCTION`, which runs that file."""
    if name in REWARDS:
        return REWARDS[name]
    file, _, attribute = name.rpartition(":")
    require(file.endswith(".py"), f"--reward {name}: unknown. Choose from {some(REWARDS)}, or FILE.py:FUNCTION.")
    function = getattr(import_file(Path(file)), attribute, None)
    if not callable(function):
        raise CapError(f"{file}: has no function called {attribute}.")
    asked = [each.name for each in inspect.signature(function).parameters.values() if each.default is each.empty]
    require(set(asked) <= set(_OFFERED), f"--reward {name}: name its parameters among {some(_OFFERED)}.")

    def reward(samples: Samples) -> np.ndarray:
        values = np.asarray(function(**{each: getattr(samples, each) for each in asked}), float)
        usable = values.shape == samples.images.shape and np.isfinite(values).all()
        require(usable, f"--reward {name}: must return one finite number for each of the captions.")
        return values

    return lambda corpus: reward
