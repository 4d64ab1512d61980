"""What every format is given: the run, its networks and its model card."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..core.console import notice
from ..core.errors import CapError
from ..core.store import FeatureStore
from ..evaluate import Scores
from ..evaluate.runs import evaluate
from ..infer.pipeline import CaptionSettings, network_of
from ..trained.run import Run
from ..vision.networks import Network
from .card import fill

NAMES = {"grid": "backbone", "objects": "detector"}  # of each kind of network, within an export


@dataclass(frozen=True)
class Export:
    run: Run
    settings: CaptionSettings
    split: str | None  # of the card's scores: by default test, or val where test has no captions
    features: Path | None  # the store, if not the run's

    def networks(self) -> dict[str, Network]:
        """By kind, on the CPU."""
        return {
            kind: network_of(self.run, kind, self.settings, torch.device("cpu")) for kind in self.run.config.networks
        }

    def write_card(self, folder: Path, template: str, networks: dict[str, Network], **values: Any) -> None:
        """`template` extends `card.md`, and is named from `export/`."""
        data, scores = self._measure()
        config = self.run.config
        licences = {NAMES[kind]: (config.networks[kind].model, each.licence) for kind, each in networks.items()}
        store = Path(config.store.path).name
        card = fill(template, run=self.run, store=store, data=data, scores=scores, licences=licences, **values)
        (folder / "README.md").write_bytes(card)

    def _measure(self) -> tuple[dict[str, Any], Scores | None]:
        try:
            store = FeatureStore(self.features or self.run.store_path())
            split = self.split or ("test" if len(store.captioned_rows("test")) else "val")
            options = {"features": store.path, "decoder": self.settings.decoder, "weights": self.settings.weights}
            return store.describe(), evaluate(self.run.folder, split=split, metrics="bleu,rouge,cider", **options)
        except CapError as error:
            if self.split or self.features:
                raise
            notice(f"The model card gives only the validation score from training. {error}")
            return {}, None
