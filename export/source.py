"""What every format is given: the run, its networks and the settings."""

from contextlib import suppress
from functools import cached_property

import torch

from ..core.errors import CapError, require
from ..core.settings import flag
from ..infer.features import network_of
from ..infer.settings import CaptionSettings
from ..trained.run import Run
from ..vision.networks import Network
from .settings import ExportSettings

NETWORK_NAMES = {"grid": "backbone", "objects": "detector"}  # of each kind of network, within an export
_WEIGHTS_SETTINGS = {"grid": "weights", "objects": "detector_weights"}


class Export:
    def __init__(self, run: Run, settings: ExportSettings) -> None:
        self.run = run
        self.settings = settings
        self.decoder_class = run.decoder_class(settings.decoder)
        run.weights_path()  # refuses a run that has finished no epoch
        for kind, name in _WEIGHTS_SETTINGS.items():
            require(
                kind in run.config.networks or not getattr(settings, name),
                f"{flag(name)}: {run.folder} has no {NETWORK_NAMES[kind]}. Leave it out.",
            )

    @cached_property
    def captioning(self) -> CaptionSettings:
        """The run's own way of decoding, with its code and weights where the user said."""
        places = {name: getattr(self.settings, name) for name in ("decoder", *_WEIGHTS_SETTINGS.values())}
        return CaptionSettings.for_run(self.run.config.training, places)

    @cached_property
    def networks(self) -> dict[str, Network]:
        """By kind, on the CPU."""
        cpu = torch.device("cpu")
        return {kind: network_of(self.run, kind, self.captioning, cpu) for kind in self.run.config.networks}

    @cached_property
    def training_captions(self) -> list[str] | None:
        """Those of the run's store, if it can still be found."""
        for features in (None, self.settings.features):
            with suppress(CapError):
                store = self.run.open_store(features)
                if store.index.id == self.run.config.store.id:
                    return [caption for row in store.rows("train") for caption in store.captions(row)]
        return None
