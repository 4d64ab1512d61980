"""From features to captions, with one trained model or an ensemble."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

import numpy as np
import torch

from ..core.console import Progress
from ..core.device import random_generator
from ..core.errors import CapError, is_out_of_memory, require
from ..core.ranks import Ranks
from ..core.store.loader import Features, Loader
from ..models.decoder import Decoder
from ..models.derived import DerivedInput
from ..models.fast.graphs import Graphs, StagedWork, finish, has_fixed_shapes
from ..models.fast.session import precision_scope
from ..models.search import (
    Hypothesis,
    Rules,
    SearchState,
    WordBoundaries,
    beam_stages,
    best_of_beams,
    hypotheses,
    sampling_stages,
)
from ..text.cider import Cider
from ..text.tokenizers import Tokenizer
from .consensus import beam_settings, rank_by_agreement, sample_settings
from .context import ContextEncoder
from .decode_settings import DecodeSettings

__all__ = ["Caption", "DecodeSettings", "Ensemble", "TrainedModel"]

_ROWS = {"cpu": 160, "mps": 320, "cuda": 1280}  # beams or samples in a batch
_STATE_BYTES = 1 << 30  # the most that their states may take, such as a language model's keys and values
_CACHED_RULES = 32


@dataclass(frozen=True)
class TrainedModel:
    """A decoder with the derived inputs and the context that it was trained with."""

    decoder: Decoder
    derived: Mapping[str, DerivedInput] = field(default_factory=dict)
    context: ContextEncoder | None = None

    def complete(self, features: Features) -> Features:
        return replace(features, **{name: derive(features.mean) for name, derive in self.derived.items()})


@dataclass(frozen=True)
class Caption:
    text: str
    score: float  # as `Hypothesis.score`
    tokens: list[int]


@dataclass(frozen=True)
class Ensemble:
    """One or more trained models that share a vocabulary. Each call brings its own settings."""

    members: Sequence[TrainedModel]
    tokenizer: Tokenizer
    device: torch.device
    precision: str
    fast: str = "auto"
    allowed_repeats: str = ""  # the run's exceptions to `no_loop`
    load_frequencies: Callable[[], Cider] | None = None  # of the training captions' n-grams, for consensus

    def check(self, settings: DecodeSettings) -> None:
        """Refuses settings that these models cannot follow, so that a mistake need not wait for the first batch."""
        self._rules(settings)
        if settings.consensus:
            _ = self._frequencies

    def batch_size(self, settings: DecodeSettings) -> int:
        """How many images to decode at once."""
        most_rows = _ROWS[self.device.type]
        size = min(most_rows // 2, most_rows // max(settings.rows, settings.consensus // 2))
        if row_bytes := sum(member.decoder.state_bytes(settings.max_words) for member in self.members):
            size = min(size, _STATE_BYTES // (row_bytes * max(settings.rows, settings.consensus)))
        return max(1, size)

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
        first = self.decode([own.select(slice(half)) for own in features], settings, batch=batch)
        second = self.decode([own.select(slice(half, None)) for own in features], settings, batch=batch + half)
        return first + second

    def decode_rows(
        self, loaders: Sequence[Loader], rows: np.ndarray, settings: DecodeSettings, ranks: Ranks
    ) -> list[list[Caption]]:
        """Captions a store's rows. Ranks share whole batches, so their number changes no result."""
        size = self.batch_size(settings)
        starts = range(0, len(rows), size)[ranks.rank :: ranks.count]
        batches = [rows[start : start + size] for start in starts]
        found = {}
        with Progress("captioning", sum(map(len, batches))) as progress:
            for start, *features in zip(starts, *(loader.batches(batches) for loader in loaders), strict=True):
                found[start] = self.decode(features, settings, batch=start)
                progress.advance(len(found[start]))
        found = {start: captions for share in ranks.gather(found) for start, captions in share.items()}
        return [captions for start in sorted(found) for captions in found[start]]

    def start_search(self, features: Sequence[Features], per_image: int) -> SearchState:
        """Takes each member's completed features. Call it, and use the result, inside `precision_scope`."""
        decoders = [member.decoder for member in self.members]
        memories = [decoder.encode_images(own) for decoder, own in zip(decoders, features, strict=True)]
        return SearchState.of(decoders, memories, per_image)

    def complete(self, features: Sequence[Features]) -> list[Features]:
        """Each member's features, with its derived inputs."""
        return [member.complete(own) for member, own in zip(self.members, features, strict=True)]

    def _decode_at_once(
        self, features: Sequence[Features], settings: DecodeSettings, batch: int
    ) -> list[list[Caption]]:
        generator = random_generator(self.device, settings.seed, batch)
        search = self._search_by_consensus if settings.consensus else self._search
        found = search(self.complete(features), settings, generator)
        if not all(image and all(math.isfinite(caption.score) for caption in image) for image in found):
            if settings.ban or settings.min_words:
                raise CapError("--ban, --min-words and the rules against repeats leave no word to write. Ease one.")
            raise CapError("The model's probabilities are not finite. Check its weights and the features.")
        return [list(map(self._spell, image)) for image in found]

    def _spell(self, found: Hypothesis) -> Caption:
        return Caption(self.tokenizer.decode(found.tokens), found.score, found.tokens)

    def _search(
        self, features: Sequence[Features], settings: DecodeSettings, generator: torch.Generator
    ) -> list[list[Hypothesis]]:
        rules = self._rules(settings)
        sampler = settings.sampler and replace(settings.sampler, generator=generator)
        uses_beams = settings.rows > 1 and not sampler
        decoders = [member.decoder for member in self.members]
        fixed = has_fixed_shapes(decoders, self.device, settings.max_words) and not rules.on_text

        def stages(*inputs: Features) -> StagedWork:
            with precision_scope(self.device, self.precision, self.fast):
                search = self.start_search(inputs, 1 if uses_beams else settings.rows)
                if uses_beams:
                    yield from beam_stages(search, settings.max_words, settings.beams, rules, fixed=fixed)
                else:
                    yield from sampling_stages(search, settings.max_words, sampler=sampler, rules=rules, fixed=fixed)

        if fixed and not sampler:  # a CUDA graph could not draw from this call's generator
            # As part of the key, the rules live as long as the graphs that read their tensors.
            result = self._graphs.run_stages((settings, rules), stages, *features)
        else:
            result = finish(stages(*features))

        end = self.tokenizer.special.end
        if uses_beams:
            return best_of_beams(result, settings.beams, end)
        tokens, lengths, scores = result
        found = hypotheses(tokens, lengths, scores, settings.length_penalty, end)
        by_image = (found[start : start + settings.rows] for start in range(0, len(found), settings.rows))
        return [sorted(image, key=lambda caption: (not caption.finished, -caption.score)) for image in by_image]

    def _search_by_consensus(
        self, features: Sequence[Features], settings: DecodeSettings, generator: torch.Generator
    ) -> list[list[Hypothesis]]:
        pools = self._search(features, beam_settings(settings), generator)
        for pool, samples in zip(pools, self._search(features, sample_settings(settings), generator), strict=True):
            pool.extend(sample for sample in samples if math.isfinite(sample.score))
        if not all(pools):
            return pools
        ranked = rank_by_agreement(pools, self._frequencies, self.tokenizer.special.end)
        return [pool[: settings.captions] for pool in ranked]

    def _rules(self, settings: DecodeSettings) -> Rules:
        """Refuses steering that this vocabulary cannot follow."""
        rules = self._build_rules(
            no_repeat=settings.no_repeat,
            no_loop=settings.no_loop,
            allowed_repeats="" if settings.strict_loops else self.allowed_repeats,
            prefix=settings.prefix,
            ban=settings.ban,
            min_words=settings.min_words,
        )
        require(
            len(rules.prefix) <= settings.max_words,
            f"--prefix: takes {len(rules.prefix)} tokens, and --max-words is {settings.max_words}. "
            "Shorten it, or raise that.",
        )
        return rules

    @cached_property
    def _build_rules(self) -> Callable[..., Rules]:
        return lru_cache(_CACHED_RULES)(partial(Rules.of, WordBoundaries(self.tokenizer), self.device))

    @cached_property
    def _frequencies(self) -> Cider:
        assert self.load_frequencies
        return self.load_frequencies()

    @cached_property
    def _graphs(self) -> Graphs:
        return Graphs(self.device, capture=self.fast != "none")
