"""Copying a run into an export, which is a run that others may see."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..core.errors import CapError, require
from ..core.files import checksum, write_json
from ..models.derived import DERIVED
from .files import BEST, CONFIG, IMAGES, LOG, REFERENCES, VOCABULARY, derived_file
from .held_out import training_images
from .run import Run
from .tensors import save_tensors


def copy_for_export(run: Run, folder: Path, *, origins: Mapping[str, str], with_captions: bool = False) -> None:
    """Writes what captioning needs, in the current format. `origins` names the subfolder of each kind of network."""
    require(
        with_captions or "retrieved" not in run.config.reads,
        f"{run.folder}: its model retrieves training captions, so its export must hold them. Give --with-captions.",
    )
    run.check_fitted()
    save_tensors(folder / BEST, run.weights())
    all_images_listed = _save_image_checksums(run, folder)
    if with_captions:
        require(run.has_references, f"{run.folder}: holds no training captions. Leave out --with-captions.")
        save_tensors(folder / REFERENCES, *run.read_tensors(REFERENCES))

    fitted = [VOCABULARY, *(derived_file(name) for name in DERIVED if name in run.config.reads)]
    for name in fitted:
        shutil.copyfile(run.folder / name, folder / name)
    if (run.folder / LOG).exists():
        shutil.copyfile(run.folder / LOG, folder / LOG)

    config = run.config.for_export()
    config = replace(
        config,
        features={kind: replace(record, origin=origins.get(kind)) for kind, record in config.features.items()},
        checksums={name: checksum(folder / name) for name in fitted},
        ablation=False,
        unrecorded_images=not all_images_listed,
    )
    write_json(folder / CONFIG, config.to_json())


def _save_image_checksums(run: Run, folder: Path) -> bool:
    """Lists the training images without their thumbnails, so that scores can leave them out. True if it lists all."""
    images = run.trained_images
    complete = not run.config.unrecorded_images
    if images is None:
        with suppress(CapError):
            known = training_images(run, run.open_store())
            images = known.images
            complete = not known.gap
    if images is not None and len(images):
        arrays = replace(images, signatures=np.zeros_like(images.signatures)).to_arrays()
        save_tensors(folder / IMAGES, {name: torch.tensor(array) for name, array in arrays.items()})
    return complete
