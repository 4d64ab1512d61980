"""The feature sets that an extraction brings up to date, and their networks."""

from dataclasses import dataclass
from pathlib import Path

import torch

from ..core.console import notice
from ..core.errors import CapError
from ..core.store.index import FeatureSet, Index
from ..native.int8 import choose_inference_precision
from ..vision.backbones import load_backbone
from ..vision.detectors import load_detector
from ..vision.networks import Network
from ..vision.recorded_network import load_network
from .settings import ExtractSettings
from .shards.plan import ShardPlan, set_name


@dataclass
class SetUpdate:
    """A set to bring up to date. The network of a set that nobody asked for is loaded only if it has work."""

    features: FeatureSet
    network: Network | None = None

    def stem(self, plan: ShardPlan, number: int) -> Path:
        return plan.stem(self.features.name, self.features.provenance, number)

    def loaded(self, plan: ShardPlan, device: torch.device) -> Network:
        name, origin = self.features.name, self.features.origin
        if self.network is None:
            try:
                self.network = load_network(
                    self.features.provenance,
                    weights=Path(origin) if origin else None,
                    device=device,
                    precision=self.features.provenance.precision,
                )
            except CapError as error:
                remedy = f"The store's set {name} is out of date and needs it. Or run `cap drop {plan.path} {name}`."
                raise CapError(f"{error}\n{remedy}") from error
        return self.network


def set_updates(settings: ExtractSettings, old: Index | None, device: torch.device) -> list[SetUpdate]:
    """The backbone's set, the detector's, and then each other extracted set of the store."""
    kept = {name: each for name, each in old.sets.items() if each.provenance.extracted} if old else {}

    def precision(model: str) -> str:
        # `auto` on another machine must not start a second copy of a set.
        earlier = [features.provenance.precision for features in kept.values() if features.provenance.model == model]
        if earlier and settings.precision == "auto":
            return earlier[0]
        return choose_inference_precision(settings.precision, device)

    def update(network: Network, weights: Path | None) -> SetUpdate:
        provenance, name = network.provenance, set_name(network.provenance, old)
        if name not in kept and any(features.provenance.model == provenance.model for features in kept.values()):
            notice(f"The store has {provenance.model} with other settings. That set stays; this one is called {name}.")
        features = FeatureSet(
            name=name,
            provenance=provenance,
            compression=kept[name].compression if name in kept and settings.compress == "auto" else settings.compress,
            origin=weights and str(weights.resolve()),
            names=network.label_names,
        )
        return SetUpdate(features, network)

    backbone = load_backbone(
        settings.backbone,
        weights=settings.weights,
        size=settings.image_size,
        grid=settings.grid,
        pooled=settings.pooled,
        device=device,
        precision=precision(settings.backbone),
    )
    if settings.pooled and "global" not in backbone.provenance.details:
        notice(f"{settings.backbone} has no pooled embedding of its own, so the global feature is the grid's mean.")
    updates = [update(backbone, settings.weights)]
    if settings.detector != "none":
        detector = load_detector(
            settings.detector,
            weights=settings.detector_weights,
            size=settings.detector_size,
            objects=settings.objects,
            device=device,
            precision=precision(settings.detector),
        )
        updates.append(update(detector, settings.detector_weights))
    asked = [each.features.name for each in updates]
    return updates + [SetUpdate(features) for name, features in kept.items() if name not in asked]
