"""What self-critical training maximises. It is a weighted sum of metrics and of the user's own functions."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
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
from ..trained.settings import TrainSettings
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
        files = self.corpus.store.index.files
        return [Path(self.corpus.photographs or "") / files[row] for row in self.corpus.rows[self.images]]

    @property
    def features(self) -> Features:
        each = len(self.images) // len(self.batch_features)
        return Features(**{name: x.repeat_interleave(each, dim=0) for name, x in self.batch_features.tensors().items()})


Reward = Callable[[Samples], np.ndarray]  # a value for each sample

_OFFERED = ("captions", "references", "photographs", "features")  # to a function of the user's own


def cider_reward(corpus: Corpus, settings: TrainSettings) -> Reward:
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


def metric_reward(name: str, corpus: Corpus, settings: TrainSettings) -> Reward:
    """The value that `cap eval --per-image` would give each caption."""
    needs = MetricSettings(images=corpus.photographs, clip_model=settings.clip_model, device=settings.device)
    metric = load_metric(name)(ReferenceSet.of_store(corpus.store, corpus.rows, needs))
    return lambda samples: metric.reward(samples.captions, samples.images.tolist())


MakeReward = Callable[[Corpus, TrainSettings], Reward]

REWARDS: dict[str, MakeReward] = {"cider": cider_reward} | {
    name: partial(metric_reward, name) for name in ("bleu", "meteor", "rouge", "clipscore")
}
_TERM = re.compile(
    rf"""\s* (?P<sign>^[+-]?|[+-]) \s* (?: (?P<weight>(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?) \s*\*\s* )?
    (?P<name>{"|".join(REWARDS)}|[^*]+?\.py:\w+) \s* (?=[+-]|$)""",
    re.VERBOSE | re.IGNORECASE,
)


def find_rewards(text: str) -> list[tuple[float, MakeReward]]:
    """The terms of a sum such as `cider + 0.5*bleu - mine.py:length`. A file that it names is run."""
    terms, place = [], 0
    while place < len(text) or not terms:
        term = _TERM.match(text, place)
        if not term:
            raise CapError(
                f"--reward {text}: unknown. Choose from {short_list(REWARDS)}, or FILE.py:FUNCTION, "
                "or add some up, as in 'cider+0.5*bleu'."
            )
        weight, place = float(term["sign"] + (term["weight"] or "1")), term.end()
        terms.append((weight, REWARDS.get(term["name"].lower()) or _own_reward(term["name"])))
    return terms


def make_reward(corpus: Corpus, settings: TrainSettings) -> Reward:
    terms = [(weight, make(corpus, settings)) for weight, make in find_rewards(settings.reward)]
    return lambda samples: np.sum([weight * reward(samples) for weight, reward in terms], axis=0)


def check_reward(corpus: Corpus, settings: TrainSettings) -> None:
    """Missing weights or photographs should not come to light only in the second phase."""
    for _, make in find_rewards(settings.reward):
        if make is not cider_reward:
            make(corpus, settings)


def _own_reward(name: str) -> MakeReward:
    file, _, attribute = name.rpartition(":")
    function = getattr(import_file(Path(file)), attribute, None)
    if not callable(function):
        raise CapError(f"{file}: has no function called {attribute}.")
    asked = [each.name for each in inspect.signature(function).parameters.values() if each.default is each.empty]
    require(set(asked) <= set(_OFFERED), f"--reward {name}: name its parameters among {short_list(_OFFERED)}.")

    def reward(samples: Samples) -> np.ndarray:
        values = np.asarray(function(**{each: getattr(samples, each) for each in asked}), float)
        usable = values.shape == samples.images.shape and np.isfinite(values).all()
        require(usable, f"--reward {name}: must return one finite number for each of the captions.")
        return values

    return lambda corpus, settings: reward
