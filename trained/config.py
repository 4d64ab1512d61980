"""A run's `config.json`."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from ..core.errors import require, short_list
from ..core.store.provenance import Provenance
from ..models.derived import DERIVED
from .files import FORMAT_VERSION
from .reward_text import rename_files
from .settings import TrainSettings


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
        rest = dict(value)
        provenance = Provenance.from_json(rest.pop("recipe"))
        return cls(provenance=provenance, **rest)

    def to_json(self) -> dict[str, Any]:
        recipe = self.provenance.to_json()
        return {"set": self.set, "recipe": recipe, "origin": self.origin, "labels": self.labels, "count": self.count}


@dataclass(frozen=True, kw_only=True)
class StoreRecord:
    path: str
    relative: str  # to the run's folder
    id: str
    content: str  # a hash that changes with anything that training reads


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
    pretrained: bool  # the decoder's `pretrained`
    frozen: str  # the hash of its pretrained weights, which the run does not hold
    parameters: int
    options: dict[str, Any]  # the decoder's `Options`, whose class may not be at hand
    training: TrainSettings
    allowed_repeats: str  # the exceptions to `no_loop`, as a lossy hash table
    parent: str | None  # the run that it started from, relative to this run's folder
    ablation: bool  # whether it is a row of `cap ablate`
    unrecorded_images: bool  # whether it or a parent has trained on images that the run does not list
    reads: list[str]  # the fields of `Features`
    features: dict[str, FeatureRecord]  # by kind
    store: StoreRecord
    machine: Machine
    versions: dict[str, str]
    checksums: dict[str, str]  # of the vocabulary and the derived inputs

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        plain = {key: item for key, item in value.items() if key != "format_version"}
        require_keys(plain, [member.name for member in fields(cls)])
        require_keys(plain["training"], TrainSettings.names())
        typed = {
            "options": dict(plain["options"]),
            "training": TrainSettings(**plain["training"]),
            "features": {kind: FeatureRecord.from_json(record) for kind, record in plain["features"].items()},
            "store": StoreRecord(**plain["store"]),
            "machine": Machine(**plain["machine"]),
        }
        return cls(**plain | typed)

    def to_json(self) -> dict[str, Any]:
        features = {kind: record.to_json() for kind, record in self.features.items()}
        return {"format_version": FORMAT_VERSION, **asdict(self), "features": features}

    def for_export(self) -> Self:
        """The configuration as others may see it, with no name of the owner's files or folders."""
        clip_model = self.training.clip_model
        is_local = PureWindowsPath(clip_model).anchor or clip_model.count("/") > 1 or Path(clip_model).exists()
        training = replace(
            self.training,
            reward=rename_files(self.training.reward, lambda file: "reward.py"),
            clip_model="local" if is_local else clip_model,
        )
        features = {kind: replace(record, origin=None) for kind, record in self.features.items()}
        store = replace(self.store, path="store.h5", relative="store.h5")
        return replace(self, training=training, features=features, store=store, parent=None)

    @property
    def parent_name(self) -> str | None:
        return self.parent and PureWindowsPath(self.parent).name

    @property
    def networks(self) -> dict[str, Provenance]:
        """Of the `grid` and the `objects`, which are computed from images."""
        return {kind: record.provenance for kind, record in self.features.items() if kind not in DERIVED}

    @property
    def fields(self) -> set[str]:
        """The fields of `Features` that the trained model must be given. It derives the rest from `mean`."""
        return {"mean" if name in DERIVED else name for name in self.reads}


def require_keys(found: Collection[str], expected: Collection[str]) -> None:
    unknown = [key for key in found if key not in expected]
    require(not unknown, f"unknown key {short_list(unknown)}")
    missing = [key for key in expected if key not in found]
    require(not missing, f"missing key {short_list(missing)}")
