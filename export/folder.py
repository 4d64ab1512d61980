"""The format `cap`: a run's folder with its networks, which captions with no download and no cache."""

import shutil
from dataclasses import replace
from pathlib import Path

from ..core.files import write_json
from ..trained.run import BEST, CONFIG, FITTED, LOG
from .source import NAMES, Export


def write(export: Export, folder: Path) -> None:
    run, networks = export.run, export.networks()
    features = dict(run.config.features)
    for kind, network in networks.items():
        network.save(folder / NAMES[kind])
        features[kind] = replace(features[kind], origin=NAMES[kind])
    for name in (BEST, *FITTED, LOG):
        if (run.folder / name).exists():
            shutil.copyfile(run.folder / name, folder / name)
    name = Path(run.config.store.path).name  # an export is handed on, so it names none of the user's folders
    store = replace(run.config.store, path=name, relative=name)
    write_json(folder / CONFIG, replace(run.config, features=features, parent=None, store=store).to_json())
    export.write_card(folder, "card.md", networks)
