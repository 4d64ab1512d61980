"""Making a run's folder ready for training."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import torch

from ..core.errors import require, some
from ..core.files import PARTIAL, write_bytes, write_json
from ..models.derived import DerivedInput
from ..trained.log import PHASES
from ..trained.run import BEST, CONFIG, FITTED, LAST, LOG, REFERENCES, VOCABULARY, Run, derived_file, phase_file
from ..trained.tensors import save_tensors
from .checkpoints import BOARD, RESUME
from .data import Corpus

LOCK = "train.lock"
# In the order of removal. The configuration goes last, so a kill leaves a run to replace.
_RUN_FILES = (LOG, RESUME, BEST, LAST, *map(phase_file, PHASES), *FITTED, CONFIG)


def require_free(folder: Path, overwrite: bool) -> None:
    require(not folder.is_file(), f"{folder}: is a file. Name a folder with --out.")
    if (folder / CONFIG).exists():
        remedy = "Go on with --resume, choose another --out, or give --overwrite."
        require(overwrite, f"{folder}: already holds a run. {remedy}")
        Run(folder)  # another program's config.json is not ours to replace
    elif folder.exists():
        left_by_a_kill = {LOCK, CONFIG, *FITTED}
        others = {path.name.removesuffix(PARTIAL) for path in folder.iterdir()} - left_by_a_kill
        require(not others, f"{folder}: holds other files ({some(sorted(others), 3)}). Choose another --out.")


def begin(folder: Path, corpus: Corpus, derived: Mapping[str, DerivedInput]) -> None:
    """Removes an earlier run's files, and no others, and saves what was fitted on the training split."""
    shutil.rmtree(folder / BOARD, ignore_errors=True)
    for name in _RUN_FILES:
        (folder / name).unlink(missing_ok=True)
        (folder / (name + PARTIAL)).unlink(missing_ok=True)
    write_json(folder / VOCABULARY, corpus.tokenizer.to_json())
    save_tensors(folder / REFERENCES, {key: torch.tensor(each) for key, each in corpus.references().items()})
    for name, each in derived.items():
        write_bytes(folder / derived_file(name), each.to_bytes())
