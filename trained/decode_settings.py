"""The flags that say how captions are searched for or sampled."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ..core.errors import require
from ..core.limits import MAX_BEAM, MAX_TOKENS
from ..core.settings import Settings, setting
from ..models.search import Beams, Sampler
from .settings import TrainSettings

_SEARCH = "Search"
_STEERING = "Steering"
_SAMPLING = "Sampling"


@dataclass(frozen=True, kw_only=True)
class DecodeSettings(Settings):
    beam: int = setting(3, "Beam width; 1 is greedy. Default: the run's.", low=1, high=MAX_BEAM, panel=_SEARCH)
    length_penalty: float = setting(
        0.0, "Rank by log-probability over length to this power. Default: the run's.", high=4, panel=_SEARCH
    )
    max_words: int = setting(
        30, "The longest caption, in tokens. Default: the run's.", low=1, high=MAX_TOKENS, panel=_SEARCH
    )
    min_words: int = setting(0, "End no caption before it has N words.", high=MAX_TOKENS, panel=_STEERING)
    prefix: str = setting("", "Begin every caption with these words. Default: none.", panel=_STEERING)
    ban: str = setting("", "Never write these words; separate them with commas. Default: none.", panel=_STEERING)
    no_repeat: int = setting(0, "Write no n-gram of N tokens twice.", panel=_STEERING)
    no_loop: int = setting(
        0,
        "Write no n-gram of N words twice, and no shorter one twice in a row; 0 allows loops. "
        "Default: the run's, which allows whatever its training captions repeat.",
        panel=_STEERING,
    )
    strict_loops: bool = setting(False, "Make no exception for what the training captions repeat.", hidden=True)
    groups: int = setting(
        1,
        "Diverse beam search: split the beam into N groups that avoid each other.",
        low=1,
        high=MAX_BEAM,
        panel=_SEARCH,
    )
    diversity: float = setting(
        0.5, "With --groups, what a word costs if an earlier group has just taken it.", high=1000, panel=_SEARCH
    )
    sample: bool = setting(False, "Draw captions at random instead of searching.", panel=_SAMPLING)
    temperature: float = setting(1.0, "Sample with this temperature.", low=0.01, high=100, panel=_SAMPLING)
    top_k: int = setting(0, "Sample among the K likeliest words.", panel=_SAMPLING)
    top_p: float = setting(
        1.0, "Sample among the likeliest words that make up this probability.", low=0.001, high=1, panel=_SAMPLING
    )
    consensus: int = setting(
        0,
        "Draw N samples, and take the one, or the beam, that agrees most with the rest.",
        high=MAX_BEAM,
        panel=_SAMPLING,
    )
    seed: int = setting(0, "For sampling.", high=2**32, panel=_SAMPLING)
    captions: int = setting(
        1, "How many captions to give for each image, with their scores.", low=1, high=MAX_BEAM, panel=_SEARCH
    )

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
        return cls(**own).with_options(options)

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """These settings, with a user's choices over them. A `no_loop` that the user chose has no exceptions."""
        strict = {"strict_loops": bool(options["no_loop"])} if "no_loop" in options else {}
        settings = replace(self, **{**strict, **options})
        require(
            options.get("beam", 1) == 1 or settings.consensus or not settings.sampler,
            f"--beam {settings.beam}: is for beam search, not for sampling. Leave out one of the two.",
        )
        return settings

    @property
    def sampler(self) -> Sampler | None:
        sampler = Sampler(temperature=self.temperature, top_k=self.top_k, top_p=self.top_p)
        return sampler if self.sample or sampler != Sampler() else None

    @property
    def beams(self) -> Beams:
        return Beams(
            width=math.ceil(max(self.beam, self.captions) / self.groups),
            count=self.captions,
            groups=self.groups,
            length_penalty=self.length_penalty,
            diversity=self.diversity,
        )

    @property
    def rows(self) -> int:
        """How many rows of a batch one image takes."""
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
