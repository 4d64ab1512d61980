"""From features to captions, with one trained model or an ensemble."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from ..core.console import Progress
from ..core.device import seeded
from ..core.errors import require
from ..core.limits import MAX_BEAM, MAX_TOKENS
from ..core.ranks import Ranks
from ..core.settings import Settings, setting
from ..core.store.loader import Features, Loader
from ..core.text.cider import Cider
from ..core.text.tokenizers import Tokenizer
from ..core.text.vocabulary import Encoded
from ..models.decoder import Decoder
from ..models.derived import DerivedInput
from ..models.fast.session import precision_scope
from ..models.memory import Memory
from ..models.search import Hypothesis, Sampler, SearchState, beam_search, hypotheses, sample
from .settings import TrainSettings

_CONSENSUS_TEMPERATURE = 0.7  # label smoothing spreads the plain distribution over every word
_ROWS = {"cpu": 160, "mps": 320, "cuda": 1280}  # beams or samples in a batch


@dataclass(frozen=True, kw_only=True)
class DecodeSettings(Settings):
    beam: int = setting(3, "Beam width; 1 is greedy. Default: the run's.", low=1, high=MAX_BEAM)
    length_penalty: float = setting(
        0.0, "Rank by log-probability over length to this power. Default: the run's.", high=4
    )
    max_words: int = setting(30, "The longest caption, in tokens. Default: the run's.", low=1, high=MAX_TOKENS)
    no_repeat: int = setting(0, "Write no run of N tokens twice.")
    sample: bool = setting(False, "Draw captions at random instead of searching.")
    temperature: float = setting(1.0, "Sample with this temperature.", low=0.01, high=100)
    top_k: int = setting(0, "Sample among the K likeliest words.")
    top_p: float = setting(1.0, "Sample among the likeliest words that make up this probability.", low=0.001, high=1)
    consensus: int = setting(
        0, "Draw N samples, and take the one, or the beam, that agrees most with the rest.", high=MAX_BEAM
    )
    seed: int = setting(0, "For sampling.", high=2**32)
    captions: int = setting(1, "How many captions to give for each image, with their scores.", low=1, high=MAX_BEAM)

    @classmethod
    def for_run(cls, training: TrainSettings, options: Mapping[str, Any]) -> Self:
        """`options`, over the defaults in a run's training settings."""
        own = {name: getattr(training, name) for name in ("beam", "length_penalty", "max_words")}
        return cls(**{**own, **options})

    @property
    def sampler(self) -> Sampler | None:
        sampler = Sampler(temperature=self.temperature, top_k=self.top_k, top_p=self.top_p)
        return sampler if self.sample or sampler != Sampler() else None

    @property
    def rows(self) -> int:
        """How many an image takes in a batch."""
        return self.captions if self.sampler else max(self.beam, self.captions)

    def signature(self) -> str:
        """The beam, the longest caption, and every other setting that is not at its default."""
        plain = DecodeSettings()
        named = {name for name in plain.names() if getattr(self, name) != getattr(plain, name)} | {"beam", "max_words"}
        if self.sampler and not self.consensus:
            named.remove("beam")
        return "|".join(f"{name}:{getattr(self, name)}" for name in plain.names() if name in named)


@dataclass(frozen=True)
class Trained:
    """A decoder with the derived inputs that it was trained with."""

    decoder: Decoder
    derived: Mapping[str, DerivedInput] = field(default_factory=dict)

    def complete(self, features: Features) -> Features:
        return replace(features, **{name: derive(features.mean) for name, derive in self.derived.items()})


@dataclass(frozen=True)
class Caption:
    text: str
    score: float  # as `Hypothesis.score`
    tokens: list[int]


@dataclass(frozen=True)
class Ensemble:
    """One or more trained models that share a vocabulary."""

    members: Sequence[Trained]
    tokenizer: Tokenizer
    device: torch.device
    precision: str
    fast: str = "auto"
    frequencies: Cider | None = None  # of the training captions, for consensus

    def batch_size(self, settings: DecodeSettings) -> int:
        most = _ROWS[self.device.type]
        return max(1, min(most // 2, most // max(settings.rows, settings.consensus // 2)))

    @torch.no_grad()
    def decode(self, features: Sequence[Features], settings: DecodeSettings, *, batch: int = 0) -> list[list[Caption]]:
        """Takes each member's features; returns each image's captions, best first. `batch` varies the samples."""
        decoders = [member.decoder for member in self.members]
        completed = [member.complete(each) for member, each in zip(self.members, features, strict=True)]
        with precision_scope(self.device, self.precision, self.fast):
            memories = [decoder.encode_images(each) for decoder, each in zip(decoders, completed, strict=True)]
            with seeded(self.device, settings.seed, batch):
                found = self._reranked(memories, settings) if settings.consensus else self._search(memories, settings)
        usable = all(each and not any(math.isnan(one.score) for one in each) for each in found)
        require(usable, "The model's probabilities are not finite. Check its weights and the features.")
        return [[Caption(self.tokenizer.decode(one.tokens), one.score, one.tokens) for one in each] for each in found]

    def decode_rows(
        self, loaders: Sequence[Loader], rows: np.ndarray, settings: DecodeSettings, ranks: Ranks
    ) -> list[list[Caption]]:
        """Captions a store's rows. Ranks share whole batches, so their number changes no result."""
        size = self.batch_size(settings)
        own = {start: rows[start : start + size] for start in range(0, len(rows), size)[ranks.rank :: ranks.count]}
        found = {}
        with Progress("captioning", sum(map(len, own.values()))) as progress:
            for start, *features in zip(own, *(loader.batches(own.values()) for loader in loaders), strict=True):
                found[start] = self.decode(features, settings, batch=start)
                progress.advance(len(own[start]))
        found = {start: captions for share in ranks.gather(found) for start, captions in share.items()}
        return [captions for start in sorted(found) for captions in found[start]]

    def _search(self, memories: Sequence[Memory], settings: DecodeSettings) -> list[list[Hypothesis]]:
        decoders, rows = [member.decoder for member in self.members], settings.rows
        if rows > 1 and not settings.sampler:
            rules = {
                "count": settings.captions,
                "length_penalty": settings.length_penalty,
                "no_repeat": settings.no_repeat,
            }
            return beam_search(SearchState.of(decoders, memories), settings.max_words, rows, **rules)
        search = SearchState.of(decoders, memories, rows)
        written = sample(search, settings.max_words, sampler=settings.sampler, no_repeat=settings.no_repeat)
        found = hypotheses(*written, settings.length_penalty, search.special.end)
        groups = (found[start : start + rows] for start in range(0, len(found), rows))
        return [sorted(group, key=lambda one: (not one.finished, -one.score)) for group in groups]

    def _reranked(self, memories: Sequence[Memory], settings: DecodeSettings) -> list[list[Hypothesis]]:
        """Each image's samples and beams, ranked by their CIDEr against one another, which becomes their score."""
        assert self.frequencies
        searching = replace(settings, consensus=0, sample=False, temperature=1.0, top_k=0, top_p=1.0)
        beams = self._search(memories, replace(searching, captions=searching.rows))
        sampling = settings if settings.sampler else replace(settings, temperature=_CONSENSUS_TEMPERATURE)
        samples = self._search(memories, replace(sampling, consensus=0, captions=settings.consensus))
        pools = [searched + sampled for searched, sampled in zip(beams, samples, strict=True)]
        ended = [[one.tokens + [self.tokenizer.special.end] * one.finished for one in pool] for pool in pools]
        flat = Encoded.of(tokens for pool in ended for tokens in pool)
        images = np.repeat(np.arange(len(pools)), [len(pool) for pool in pools])
        scores = iter(self.frequencies.against(ended).score_flat(flat.tokens, np.diff(flat.offsets), images).tolist())
        distinct = [{tuple(one.tokens): replace(one, score=next(scores)) for one in pool} for pool in pools]
        return [sorted(each.values(), key=lambda one: -one.score)[: settings.captions] for each in distinct]
