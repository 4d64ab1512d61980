"""The feature sets that an extraction brings up to date, and their networks."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from ..core.console import notice
from ..core.errors import CapError, require, shell_command
from ..core.store.index import FeatureSet, Index
from ..native.int8 import choose_inference_precision, computing_precision
from ..vision.backbones import estimate_backbone, load_backbone, suits_int8
from ..vision.detectors import estimate_detector, load_detector
from ..vision.networks import Network, NetworkCost
from ..vision.recorded_network import load_network
from .settings import DEFAULT_NETWORKS, ExtractSettings
from .shards.plan import set_name


@dataclass(frozen=True, kw_only=True)
class NetworkChoice:
    """The flags of one backbone or detector. None leaves a flag open."""

    kind: str  # grid or objects
    model: str | None = None
    weights: Path | None = None
    size: int | None = None
    grid: int | None = None
    pooled: bool | None = None
    objects: int | None = None
    precision: str | None = None

    @classmethod
    def recorded(cls, features: FeatureSet) -> Self:
        made = features.provenance
        return cls(
            kind=made.kind,
            model=made.model,
            weights=Path(features.origin) if features.origin else None,
            size=made.size,
            grid=made.grid or None,
            pooled="global" in made.details,
            objects=made.objects or None,
            precision=made.precision,
        )

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def fits(self, features: FeatureSet) -> bool:
        """Whether the set was made with these flags. Weights can be compared only once they are loaded."""
        return replace(self, weights=None).given().items() <= self.recorded(features).given().items()

    def estimate(self) -> NetworkCost:
        """What an image will take on disk. This also checks the flags, without loading anything."""
        if self.kind == "grid":
            return estimate_backbone(str(self.model), self.size, self.grid)
        return estimate_detector(str(self.model), self.size, self.objects or 0)

    def load(self, device: torch.device) -> Network:
        device = _device_for(self.precision, device)
        precision = choose_inference_precision(self.precision or "auto", device, suits_int8=suits_int8(str(self.model)))
        shared: dict[str, Any] = {"weights": self.weights, "size": self.size, "device": device, "precision": precision}
        if self.kind == "objects":
            return load_detector(str(self.model), objects=self.objects or 0, **shared)
        backbone = load_backbone(str(self.model), grid=self.grid, pooled=bool(self.pooled), **shared)
        if self.pooled and "global" not in backbone.provenance.details:
            notice(f"{self.model} has no pooled embedding of its own, so the global feature is the grid's mean.")
        return backbone


@dataclass
class SetUpdate:
    """A set to bring up to date. Its network is loaded only if it has work."""

    features: FeatureSet
    network: Network | None = None

    def load(self, store: Path, device: torch.device) -> Network:
        if self.network is None:
            provenance = self.features.provenance
            precision = provenance.precision
            if precision == "int8":  # a store that began on a CPU may grow on a GPU
                precision = computing_precision(precision, device)
            try:
                self.network = load_network(
                    provenance,
                    weights=NetworkChoice.recorded(self.features).weights,
                    device=device,
                    precision=precision,
                )
            except CapError as error:
                drop = shell_command("cap", "drop", store, self.features.name)
                remedy = f"The store's set {self.features.name} needs this network. Or run `{drop}`."
                raise CapError(f"{error}\n{remedy}") from error
        return self.network


def extracted_sets(index: Index | None) -> list[FeatureSet]:
    return [features for features in index.sets.values() if features.provenance.extracted] if index else []


def choose_new_networks(settings: ExtractSettings, old: Index | None) -> list[NetworkChoice]:
    """The networks that the flags ask for and the store may lack, with the open flags as recorded."""
    sets = extracted_sets(old)
    every = _asked(settings)
    named = [asked for asked in every if replace(asked, precision=None) != NetworkChoice(kind=asked.kind)]
    chosen = []
    # A store with networks gets only those that a flag names. `--precision` by itself names those that it has.
    for asked in named if sets and named else every:
        same_model = [features for features in sets if NetworkChoice(kind=asked.kind, model=asked.model).fits(features)]
        fitting = [features for features in same_model if asked.fits(features)]
        if asked.model == "none" or (fitting and not asked.weights) or (sets and not same_model and not named):
            continue
        if same_model:
            base = NetworkChoice.recorded((fitting or same_model)[0])
            if asked.size not in (None, base.size):  # the recorded grid may simply be that of the recorded size
                base = replace(base, grid=None)
        elif asked.kind == "grid":
            base = NetworkChoice(kind="grid", model=DEFAULT_NETWORKS["backbone"], precision=_store_precision(sets))
        else:
            base = NetworkChoice(kind="objects", model=DEFAULT_NETWORKS["detector"], precision=_store_precision(sets))
            base = replace(base, objects=DEFAULT_NETWORKS["objects"])
        chosen.append(replace(base, **asked.given()))
    return chosen


def plan_sets(settings: ExtractSettings, old: Index | None, device: torch.device, *, adding: bool) -> list[SetUpdate]:
    """The sets that the flags ask for, and then the store's other extracted sets."""
    kept = {features.name: features for features in extracted_sets(old)}
    updates = {}
    for choice in choose_new_networks(settings, old):
        network = choice.load(device)
        name = set_name(network.provenance, old)
        require(
            name in kept or not adding,
            f"{choice.weights}: these are not the weights that the store's features came from. Name the original ones.",
        )
        siblings = [features for features in kept.values() if features.provenance.model == choice.model]
        if siblings and name not in kept:
            notice(f"The store has {choice.model} with other settings. That set stays; this one is called {name}.")
        new = FeatureSet(name=name, provenance=network.provenance, compression="auto", names=network.label_names)
        if choice.kind == "grid":
            usual = siblings[0].concepts if siblings else DEFAULT_NETWORKS["concepts"]
            new = replace(new, concepts=usual if settings.concepts is None else settings.concepts)
        origin = str(choice.weights.resolve()) if choice.weights else None
        updates[name] = SetUpdate(replace(kept.get(name, new), origin=origin), network)
    updates |= {name: SetUpdate(features) for name, features in kept.items() if name not in updates}
    backbone, _ = _asked(settings)
    for update in updates.values():
        if settings.compress != "auto":
            update.features = replace(update.features, compression=settings.compress)
        if settings.concepts and replace(backbone, pooled=None).fits(update.features):
            update.features = replace(update.features, concepts=settings.concepts)
    return list(updates.values())


def _asked(settings: ExtractSettings) -> tuple[NetworkChoice, NetworkChoice]:
    precision = None if settings.precision == "auto" else settings.precision
    backbone = NetworkChoice(
        kind="grid",
        model=settings.backbone,
        weights=settings.weights,
        size=settings.image_size,
        grid=settings.grid,
        pooled=settings.pooled,
        precision=precision,
    )
    detector = NetworkChoice(
        kind="objects",
        model=settings.detector,
        weights=settings.detector_weights,
        size=settings.detector_size,
        objects=settings.objects,
        precision=precision,
    )
    return backbone, detector


def _store_precision(sets: list[FeatureSet]) -> str | None:
    """The precision that a further network takes over. All but float32 follow the hardware instead."""
    return "fp32" if {features.provenance.precision for features in sets} == {"fp32"} else None


def _device_for(precision: str | None, device: torch.device) -> torch.device:
    if precision != "int8" or device.type == "cpu":
        return device
    notice("Features in int8 are computed on the CPU.")
    return torch.device("cpu")
