"""Where a feature set came from: all that decides its values, and nothing about the machine."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from ..files import digest


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """A store keeps it as a set's `recipe` attribute. What does not apply to a set is empty, and is not written."""

    kind: str  # grid, objects or concepts
    model: str
    channels: int = 0
    # Of a network that cap ran:
    weights: str = ""  # their hash
    precision: str = ""
    size: int = 0  # of its input, in pixels
    grid: int = 0  # cells along a side
    cells: int = 0
    objects: int = 0
    details: dict[str, Any] = field(default_factory=dict)  # what only its family reads, such as the preprocessing
    # Of imported features and of concepts:
    imported: str = ""  # the files' layout
    source: str = ""  # the imported files' fingerprint, or the set that concepts were fitted on
    concepts: int = 0
    basis: str = ""  # a hash of all that concepts were fitted on

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        named = {key: each for key, each in value.items() if key in cls.__dataclass_fields__}
        return cls(**named, details={key: each for key, each in value.items() if key not in named})

    def to_json(self) -> dict[str, Any]:
        named = {key: each for key, each in asdict(self).items() if each and key != "details"}
        return named | self.details

    @property
    def extracted(self) -> bool:
        """Whether cap can compute these features for a new photograph."""
        return bool(self.precision)

    def fingerprint(self, length: int = 12) -> str:
        return digest(self.to_json(), length)

    def differences(self, found: "Provenance") -> list[str]:
        """How `found` departs from this, in words."""
        expected, actual = self.to_json(), found.to_json()
        keys = [key for key in expected | actual if expected.get(key) != actual.get(key)]
        return [f"{key} is {actual.get(key)}, not {expected.get(key)}" for key in keys]
