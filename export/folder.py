"""The format `cap`: a run's folder with its networks, which captions with no download and no cache."""

from pathlib import Path

from ..trained.copying import copy_for_export
from .card import write_card
from .card.measuring import measure_run
from .source import NETWORK_NAMES, Export


def check(export: Export) -> None:
    """Every run has this format."""


def write(export: Export, folder: Path) -> None:
    origins = {kind: NETWORK_NAMES[kind] for kind in export.networks}
    for kind, network in export.networks.items():
        network.save(folder / origins[kind])
    copy_for_export(export.run, folder, origins=origins, with_captions=export.settings.with_captions)
    write_card(export, folder, measure_run(export), library="cap")
