"""Validated dataclasses of settings, from which the command line's flags follow."""

import dataclasses
import difflib
import enum
import math
import re
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .errors import CapError, require, require_choice


def setting(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    low: float = 0,
    high: float = math.inf,
    follows: str = "",
    panel: str | None = None,
    hidden: bool = False,
) -> Any:
    """A field of a `Settings` dataclass. Numbers must lie between `low` and `high`.

    `follows` names a setting on which this one's default depends: an inherited value lapses when that one changes.
    `panel` is the heading under which `--help` lists the flag. A `hidden` setting has no flag, and is for recipe files.
    """
    rules = {"choices": choices, "low": low, "high": high, "follows": follows}
    return dataclasses.field(default=default, metadata=rules | {"help": help, "panel": panel, "hidden": hidden})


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
            value = _converted(getattr(self, field.name), hints[field.name])
            _check(field, value, hints[field.name])
            object.__setattr__(self, field.name, value)


def types_of(hint: Any) -> tuple[Any, ...]:
    """`(int, NoneType)` for `int | None`, and `(int,)` for `int`."""
    return typing.get_args(hint) or (hint,)


def is_repeatable(hint: Any) -> bool:
    return typing.get_origin(hint) is Sequence


def _converted(value: Any, hint: Any) -> Any:
    """A string serves for a path, an integer for a float, and one value for a list of them."""
    if is_repeatable(hint):
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(item for item in items if item is not None)
    if Path in types_of(hint) and isinstance(value, str):
        return Path(value)
    if float in types_of(hint) and type(value) is int:
        return float(value)
    return value


def _check(field: dataclasses.Field[Any], value: Any, hint: Any) -> None:
    if is_repeatable(hint) or (value is None and type(None) in types_of(hint)):
        return
    name = flag(field.name)
    expected = types_of(hint)[0]
    if expected in (bool, int, float, str):
        fits = isinstance(value, expected) and isinstance(value, bool) == (expected is bool)
        require(fits, f"{name} {value!r}: expected a value of type {expected.__name__}.")
    if choices := field.metadata.get("choices"):
        require_choice(name, value, choices)
    if field.metadata and type(value) in (int, float):
        low = field.metadata["low"]
        high = field.metadata["high"]
        allowed = f"at least {low:,}" if high == math.inf else f"between {low:,} and {high:,}"
        require(low <= value <= high and value != math.inf, f"{name} {value}: must be {allowed}.")


class Origin(enum.IntEnum):
    """Where a value came from. Each overrides those before it."""

    DEFAULT = enum.auto()
    PARENT = enum.auto()
    STORE = enum.auto()  # what its features allow
    FLAG = enum.auto()  # or a recipe


class Choices:
    """Values for some classes of settings, each with its origin."""

    def __init__(self, *classes: type[Settings]) -> None:
        fields = [field for settings in classes for field in dataclasses.fields(settings)]
        self._follows = {field.name: field.metadata.get("follows") for field in fields}
        self.values: dict[str, Any] = {}
        self.origins: dict[str, Origin] = {}

    def set(self, values: Mapping[str, Any], origin: Origin) -> None:
        changed = {name for name, value in values.items() if self.values.get(name) != value}
        for name in [name for name in self.values if self._follows.get(name) in changed and not self.asked(name)]:
            del self.values[name], self.origins[name]
        self.values |= values
        self.origins |= dict.fromkeys(values, origin)

    def asked(self, name: str) -> bool:
        """Whether the user chose the value, so that it must be honoured or refused."""
        return self.origins.get(name, Origin.DEFAULT) == Origin.FLAG
