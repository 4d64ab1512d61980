"""A run's `config.json`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from ..core.store.provenance import Provenance
from ..models.derived import DERIVED
from .settings import TrainSettings

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class FeatureRecord:
    """A feature set that the run was trained on."""

    set: str
    provenance: Provenance
    origin: str | None  # the network's weights, unless they are the published ones; an export's is relative
    labels: list[str] = field(default_factory=list)  # a detector's
    count: int = 0  # a derived input's values for an image

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        rest = {key: each for key, each in value.items() if key != "recipe"}
        return cls(**rest, provenance=Provenance.from_json(value["recipe"]))

    def to_json(self) -> dict[str, Any]:
        optional = {key: each for key, each in (("labels", self.labels), ("count", self.count)) if each}
        return {"set": self.set, "recipe": self.provenance.to_json(), "origin": self.origin, **optional}


@dataclass(frozen=True, kw_only=True)
class StoreRecord:
    path: str
    relative: str  # to the run's folder
    id: str
    content: str  # changes with anything that training reads


@dataclass(frozen=True, kw_only=True)
class Machine:
    device: str
    precision: str
    threads: int
    processes: int


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    model: str
    own_code: bool  # whether the decoder is the user's
    parameters: int
    options: dict[str, Any]  # the decoder's `Options`, whose class may not be at hand
    training: TrainSettings
    parent: str | None  # the run that it started from
    reads: list[str]  # the fields of `Features`
    features: dict[str, FeatureRecord]  # by kind
    store: StoreRecord
    machine: Machine
    versions: dict[str, str | None]
    frozen: str = ""  # the hash of the decoder's pretrained weights, which the run does not hold
    checksums: dict[str, str] = field(default_factory=dict)  # of the files that were fitted before training

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        typed = {
            "training": TrainSettings.pick(value["training"]),
            "features": {kind: FeatureRecord.from_json(each) for kind, each in value["features"].items()},
            "store": StoreRecord(**value["store"]),
            "machine": Machine(**value["machine"]),
        }
        return cls(**{name: value[name] for name in cls.__dataclass_fields__ if name in value} | typed)

    def to_json(self) -> dict[str, Any]:
        features = {kind: each.to_json() for kind, each in self.features.items()}
        return {"format_version": FORMAT_VERSION, **asdict(self), "features": features}

    @property
    def networks(self) -> dict[str, Provenance]:
        """Of the `grid` and the `objects`, which are computed from photographs."""
        return {kind: each.provenance for kind, each in self.features.items() if kind not in DERIVED}

    @property
    def fields(self) -> set[str]:
        """The fields of `Features` that the trained model must be given. It derives the rest from `mean`."""
        return {"mean" if name in DERIVED else name for name in self.reads}
