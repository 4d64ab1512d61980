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
        named = {key: item for key, item in value.items() if key in cls.__dataclass_fields__}
        return cls(**named, details={key: item for key, item in value.items() if key not in named})

    def to_json(self) -> dict[str, Any]:
        named = {key: value for key, value in asdict(self).items() if value and key != "details"}
        return named | self.details

    @property
    def extracted(self) -> bool:
        """Whether cap can compute these features for a new image."""
        return bool(self.precision)

    def flags(self) -> dict[str, Any]:
        """The flags of `cap extract` that make such a set, apart from the weights. Empty for imported features."""
        if self.kind == "concepts":
            return {"backbone": self.model, "concepts": self.concepts}
        if not self.extracted:
            return {}
        if self.kind == "grid":
            pooled = {"pooled": True} if "global" in self.details else {}
            flags = {"backbone": self.model, "image_size": self.size, "grid": self.grid, **pooled, "detector": "none"}
        else:
            flags = {"detector": self.model, "detector_size": self.size, "objects": self.objects}
        return flags | {"precision": self.precision}

    def fingerprint(self, length: int = 12) -> str:
        return digest(self.to_json(), length)

    def differences(self, found: "Provenance") -> list[str]:
        """How `found` departs from this, in words."""
        expected = self.to_json()
        actual = found.to_json()
        keys = [key for key in expected | actual if expected.get(key) != actual.get(key)]
        return [f"{key} is {actual.get(key)}, not {expected.get(key)}" for key in keys]
