"""Making a run's folder ready for training, and replacing a run only by one that has a model."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import torch

from ..core.errors import require, short_list
from ..core.files import PARTIAL, checksum, replacing, write_bytes, write_json, writing
from ..models.derived import DerivedInput
from ..trained.log import PHASES
from ..trained.run import BEST, CONFIG, FITTED, LAST, LOG, REFERENCES, VOCABULARY, Run, derived_file, phase_file
from ..trained.tensors import save_tensors
from .checkpoints import BOARD, RESUME
from .data import Corpus

LOCK = "train.lock"
DRAFT = "replacement.partial"  # within a run that is being overwritten: the new run, during its first epoch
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
        require(not others, f"{folder}: holds other files ({short_list(sorted(others), 3)}). Choose another --out.")


def begin(folder: Path, corpus: Corpus, derived: Mapping[str, DerivedInput]) -> dict[str, str]:
    """Saves what was fitted on the training split, and returns the checksums of the files that captioning needs."""
    write_json(folder / VOCABULARY, corpus.tokenizer.to_json())
    save_tensors(folder / REFERENCES, {key: torch.tensor(each) for key, each in corpus.references().items()})
    for name, each in derived.items():
        write_bytes(folder / derived_file(name), each.to_bytes())
    return {name: checksum(folder / name) for name in (VOCABULARY, *map(derived_file, derived))}


def replace_run(folder: Path) -> None:
    """Puts the draft in the place of the run's files, and of no others. After a kill, it can be done again."""
    draft = folder / DRAFT
    with writing(folder / CONFIG):
        shutil.rmtree(folder / BOARD, ignore_errors=True)
        if (draft / BOARD).exists():
            shutil.copytree(draft / BOARD, folder / BOARD)
    with ExitStack() as copies:  # all are whole before the first replaces anything
        for name in _RUN_FILES:
            if (draft / name).exists():
                shutil.copyfile(draft / name, copies.enter_context(replacing(folder / name)))
    for name in _RUN_FILES:
        if not (draft / name).exists():
            (folder / name).unlink(missing_ok=True)
    discard_draft(folder)


def discard_draft(folder: Path) -> None:
    (folder / DRAFT / CONFIG).unlink(missing_ok=True)  # without it, the rest is never resumed
    shutil.rmtree(folder / DRAFT, ignore_errors=True)
