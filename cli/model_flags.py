"""The flags of a model and of its trainer, with the defaults that this model really has."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from ..core.settings import Settings
from ..models.decoder import Decoder
from ..train.defaults import defaults_for_size
from ..trained.settings import TrainSettings
from .flags import Command, flags_of

_BAND_LIMITS = (1, 500, 1000, 2000, 20_000, 10**9)  # the numbers of training images at which defaults change


@dataclass
class _Band:
    """A default's values at both ends of a range of sizes."""

    first: Any
    last: Any
    limit: int

    @property
    def varies(self) -> bool:
        return self.first != self.last

    def __str__(self) -> str:
        return f"{_text(self.first)} to {_text(self.last)}" if self.varies else _text(self.first)


def model_flags(decoder: type[Decoder] | None) -> Callable[[Command], Command]:
    """Gives a command the flags of the decoder and the trainer. Without a decoder, the trainer's alone."""
    options = decoder.Options if decoder else Settings
    return flags_of(TrainSettings, options, defaults=describe_defaults(decoder or Decoder))


def describe_defaults(decoder: type[Decoder]) -> dict[str, str]:
    """Each default that is not simply its dataclass's, such as `16 under 2,000 images, else 32`."""
    usual = {field.name: field.default for field in (*fields(TrainSettings), *fields(decoder.Options))}
    bands: dict[str, list[_Band]] = {name: [] for name in usual}
    for start, limit in itertools.pairwise(_BAND_LIMITS):
        first = usual | defaults_for_size(decoder, start)
        last = usual | defaults_for_size(decoder, limit - 1)
        for name in usual:
            _extend(bands[name], _Band(first[name], last[name], limit))

    described = {}
    for name, (*smaller, largest) in bands.items():
        if smaller:
            ranges = [f"{band} under {band.limit:,} images" for band in smaller]
            described[name] = f"{', '.join(ranges)}, else {largest}"
        elif largest.varies or largest.first != usual[name]:
            described[name] = str(largest)
    return described


def _extend(bands: list[_Band], band: _Band) -> None:
    """Joins neighbours that have the same value, or that both change gradually."""
    previous = bands[-1] if bands else None
    if previous and previous.varies == band.varies and (band.varies or previous.last == band.first):
        previous.last = band.last
        previous.limit = band.limit
    else:
        bands.append(band)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)
