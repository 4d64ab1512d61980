"""From features to captions, with one trained model or an ensemble."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from ..core.console import Progress
from ..core.device import seeded
from ..core.errors import is_out_of_memory, require
from ..core.limits import MAX_BEAM, MAX_TOKENS
from ..core.ranks import Ranks
from ..core.settings import Settings, setting
from ..core.store.loader import Features, Loader
from ..models.decoder import Decoder
from ..models.derived import DerivedInput
from ..models.fast.graphs import Graphs, Stages, finish, has_fixed_shapes
from ..models.fast.session import precision_scope
from ..models.search import (
    Beams,
    Hypothesis,
    Rules,
    Sampler,
    SearchState,
    WordBoundaries,
    beam_stages,
    best_of_beams,
    hypotheses,
    sampling_stages,
)
from ..text.cider import Cider
from ..text.tokenizers import Tokenizer
from ..text.vocabulary import Encoded
from .settings import TrainSettings

_CONSENSUS_TEMPERATURE = 0.7  # label smoothing spreads the plain distribution over every word
_RULES = ("no_repeat", "no_loop", "prefix", "ban", "min_words")
_ROWS = {"cpu": 160, "mps": 320, "cuda": 1280}  # beams or samples in a batch


@dataclass(frozen=True, kw_only=True)
class DecodeSettings(Settings):
    beam: int = setting(3, "Beam width; 1 is greedy. Default: the run's.", low=1, high=MAX_BEAM)
    length_penalty: float = setting(
        0.0, "Rank by log-probability over length to this power. Default: the run's.", high=4
    )
    max_words: int = setting(30, "The longest caption, in tokens. Default: the run's.", low=1, high=MAX_TOKENS)
    min_words: int = setting(0, "End no caption before it has N words.", high=MAX_TOKENS)
    prefix: str = setting("", "Begin every caption with these words. Default: none.")
    ban: str = setting("", "Never write these words; separate them with commas. Default: none.")
    no_repeat: int = setting(0, "Write no run of N tokens twice.")
    no_loop: int = setting(
        0, "Write no run of N words twice, and no shorter one twice in a row; 0 allows loops. Default: the run's."
    )
    groups: int = setting(
        1, "Diverse beam search: split the beam into N groups that avoid each other.", low=1, high=MAX_BEAM
    )
    diversity: float = setting(
        0.5, "With --groups, what a word costs if an earlier group has just taken it.", high=1000
    )
    sample: bool = setting(False, "Draw captions at random instead of searching.")
    temperature: float = setting(1.0, "Sample with this temperature.", low=0.01, high=100)
    top_k: int = setting(0, "Sample among the K likeliest words.")
    top_p: float = setting(1.0, "Sample among the likeliest words that make up this probability.", low=0.001, high=1)
    consensus: int = setting(
        0, "Draw N samples, and take the one, or the beam, that agrees most with the rest.", high=MAX_BEAM
    )
    seed: int = setting(0, "For sampling.", high=2**32)
    captions: int = setting(1, "How many captions to give for each image, with their scores.", low=1, high=MAX_BEAM)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.min_words <= self.max_words,
            f"--min-words {self.min_words}: is more than --max-words, which is {self.max_words}. Raise that too.",
        )
        require(
            self.groups > 1 or self.diversity == DecodeSettings.diversity,
            f"--diversity {self.diversity}: acts between groups of beams. Give --groups too, such as --groups 3.",
        )
        require(
            self.groups == 1 or self.consensus or not self.sampler,
            f"--groups {self.groups}: is for beam search, not for sampling. Leave out one of the two.",
        )

    @classmethod
    def for_run(cls, training: TrainSettings, options: Mapping[str, Any]) -> Self:
        """`options`, over the defaults in a run's training settings."""
        own = {name: getattr(training, name) for name in ("beam", "length_penalty", "max_words", "no_loop")}
        return cls(**{**own, **options})

    @property
    def sampler(self) -> Sampler | None:
        sampler = Sampler(temperature=self.temperature, top_k=self.top_k, top_p=self.top_p)
        return sampler if self.sample or sampler != Sampler() else None

    @property
    def beams(self) -> Beams:
        width = math.ceil(max(self.beam, self.captions) / self.groups)
        penalties = {"length_penalty": self.length_penalty, "diversity": self.diversity}
        return Beams(width=width, count=self.captions, groups=self.groups, **penalties)

    @property
    def rows(self) -> int:
        """How many an image takes in a batch."""
        return self.captions if self.sampler else self.groups * self.beams.width

    def signature(self) -> str:
        """The beam, the longest caption, and every other setting that is not at its default."""
        plain = DecodeSettings()
        named = {name for name in plain.names() if getattr(self, name) != getattr(plain, name)} | {"beam", "max_words"}
        if self.sampler and not self.consensus:
            named.remove("beam")
        if self.groups > 1:
            named.add("diversity")
        return "|".join(f"{name}:{_quoted(getattr(self, name))}" for name in plain.names() if name in named)


def _quoted(value: object) -> object:
    """The user's text, kept to one field of one line."""
    return json.dumps(value, ensure_ascii=False).replace("|", r"\u007c") if isinstance(value, str) else value


@dataclass(frozen=True)
class TrainedModel:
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

    members: Sequence[TrainedModel]
    tokenizer: Tokenizer
    device: torch.device
    precision: str
    fast: str = "auto"
    frequencies: Cider | None = None  # of the training captions, for consensus
    _rules: dict[tuple[Any, ...], Rules] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def _spelling(self) -> WordBoundaries:
        return WordBoundaries(self.tokenizer)

    @cached_property
    def _graphs(self) -> Graphs:
        return Graphs(self.device, capture=self.fast != "none")

    def rules(self, settings: DecodeSettings) -> Rules:
        """Refuses steering that this vocabulary cannot follow."""
        flags = {name: getattr(settings, name) for name in _RULES}
        if (key := tuple(flags.values())) not in self._rules:
            self._rules[key] = Rules.of(self._spelling, self.device, **flags)
        tokens = len(self._rules[key].prefix)
        require(
            tokens <= settings.max_words,
            f"--prefix: takes {tokens} tokens, and --max-words is {settings.max_words}. Shorten it, or raise that.",
        )
        return self._rules[key]

    def batch_size(self, settings: DecodeSettings) -> int:
        most = _ROWS[self.device.type]
        return max(1, min(most // 2, most // max(settings.rows, settings.consensus // 2)))

    @torch.no_grad()
    def decode(self, features: Sequence[Features], settings: DecodeSettings, *, batch: int = 0) -> list[list[Caption]]:
        """Takes each member's features; returns each image's captions, best first. `batch` varies the samples."""
        half = len(features[0]) // 2
        try:
            return self._decode_at_once(features, settings, batch)
        except (MemoryError, RuntimeError) as error:
            if not half or not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback would hold on to the failed attempt's memory.
        first = self.decode([each.select(slice(half)) for each in features], settings, batch=batch)
        return first + self.decode([each.select(slice(half, None)) for each in features], settings, batch=batch + half)

    def _decode_at_once(
        self, features: Sequence[Features], settings: DecodeSettings, batch: int
    ) -> list[list[Caption]]:
        completed = [member.complete(each) for member, each in zip(self.members, features, strict=True)]
        with seeded(self.device, settings.seed, batch):
            found = self._reranked(completed, settings) if settings.consensus else self._search(completed, settings)
        usable = all(each and all(math.isfinite(one.score) for one in each) for each in found)
        require(
            usable or not (settings.ban or settings.min_words),
            "--ban, --min-words and the rules against repeats leave no word to write. Ease one of them.",
        )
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

    def _search(self, features: Sequence[Features], settings: DecodeSettings) -> list[list[Hypothesis]]:
        decoders, rows, rules = [member.decoder for member in self.members], settings.rows, self.rules(settings)
        searching, end = rows > 1 and not settings.sampler, self.tokenizer.special.end
        fixed = has_fixed_shapes(decoders, self.device, settings.max_words) and not rules.on_text

        def stages(*inputs: Features) -> Stages:
            with precision_scope(self.device, self.precision, self.fast):
                memories = [decoder.encode_images(each) for decoder, each in zip(decoders, inputs, strict=True)]
                search = SearchState.of(decoders, memories, 1 if searching else rows)
                if searching:
                    yield from beam_stages(search, settings.max_words, settings.beams, rules, fixed=fixed)
                else:
                    yield from sampling_stages(
                        search, settings.max_words, sampler=settings.sampler, rules=rules, fixed=fixed
                    )

        result = self._graphs.run_stages(settings, stages, *features) if fixed else finish(stages(*features))
        if searching:
            return best_of_beams(result, settings.beams, end)
        tokens, lengths, scores = result
        found = hypotheses(tokens, lengths, scores, settings.length_penalty, end)
        groups = (found[start : start + rows] for start in range(0, len(found), rows))
        return [sorted(group, key=lambda one: (not one.finished, -one.score)) for group in groups]

    def _reranked(self, features: Sequence[Features], settings: DecodeSettings) -> list[list[Hypothesis]]:
        """Each image's samples and beams, ranked by their CIDEr against one another, which becomes their score."""
        assert self.frequencies
        searching = replace(settings, consensus=0, sample=False, temperature=1.0, top_k=0, top_p=1.0)
        beams = self._search(features, replace(searching, captions=min(searching.rows, MAX_BEAM)))
        sampling = settings if settings.sampler else replace(settings, temperature=_CONSENSUS_TEMPERATURE)
        sampling = replace(
            sampling, consensus=0, captions=settings.consensus, groups=1, diversity=DecodeSettings.diversity
        )
        samples = [[one for one in each if math.isfinite(one.score)] for each in self._search(features, sampling)]
        pools = [searched + sampled for searched, sampled in zip(beams, samples, strict=True)]
        if not all(pools):
            return pools
        ended = [[one.tokens + [self.tokenizer.special.end] * one.finished for one in pool] for pool in pools]
        flat = Encoded.of(tokens for pool in ended for tokens in pool)
        images = np.repeat(np.arange(len(pools)), [len(pool) for pool in pools])
        scores = iter(self.frequencies.against(ended).score_flat(flat.tokens, np.diff(flat.offsets), images).tolist())
        distinct = [{tuple(one.tokens): replace(one, score=next(scores)) for one in pool} for pool in pools]
        return [sorted(each.values(), key=lambda one: -one.score)[: settings.captions] for each in distinct]
