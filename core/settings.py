"""Validated dataclasses of settings, from which the command line's flags follow."""

import dataclasses
import difflib
import math
import re
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .errors import CapError, require, require_choice


def setting(default: Any, help: str, *, choices: Sequence[str] = (), low: float = 0, high: float = math.inf) -> Any:
    """A field of a `Settings` dataclass. Numbers must lie between `low` and `high`."""
    return dataclasses.field(default=default, metadata={"help": help, "choices": choices, "low": low, "high": high})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def refuse_unknown(given: Iterable[str], known: Sequence[str], where: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            remedy = f"Did you mean {close[0]}?" if close else "Remove it."
            raise CapError(f"{where}: there is no setting called {name}. {remedy}")


def parse_part(part: str | None) -> tuple[int, int]:
    """`--part I/N` as I - 1 and N."""
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", part or "1/1")
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise CapError(f"--part {part}: expected I/N with I from 1 to N, such as 1/4.")
    return int(match[1]) - 1, int(match[2])


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks each field's type, range and choices."""

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Builds the settings from those of `values` that belong to this class."""
        return cls(**{name: values[name] for name in cls.names() if name in values})

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            name, value, rules = flag(field.name), getattr(self, field.name), field.metadata
            kinds = typing.get_args(hints[field.name]) or (hints[field.name],)
            if (Path in kinds and isinstance(value, str)) or (float in kinds and type(value) is int):
                value = kinds[0](value)
                object.__setattr__(self, field.name, value)
            if value is None and type(None) in kinds:
                continue
            if kinds[0] in (bool, int, float, str):
                fits = isinstance(value, kinds[0]) and isinstance(value, bool) == (kinds[0] is bool)
                require(fits, f"{name} {value!r}: expected a value of type {kinds[0].__name__}.")
            if rules.get("choices"):
                require_choice(name, value, rules["choices"])
            if rules and type(value) in (int, float):
                low, high = rules["low"], rules["high"]
                allowed = f"at least {low:,}" if high == math.inf else f"between {low:,} and {high:,}"
                require(low <= value <= high and value != math.inf, f"{name} {value}: must be {allowed}.")
