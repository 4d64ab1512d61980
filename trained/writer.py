"""Writing a run's folder, in an order that a kill at any moment cannot spoil.

`resume.safetensors` alone says how far training has come, and is written last. If a kill leaves the other files ahead
of it, resuming takes the same steps again and writes the same files. A run that overwrites another is written to a
draft inside that one's folder, and takes its place after a whole epoch.
"""

import json
import shutil
from collections.abc import Generator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.console import notice
from ..core.errors import CapError, require, short_list
from ..core.files import PARTIAL, checksum, locked, replacing, write_bytes, write_json, writing
from ..core.ranks import Ranks
from ..core.store.image_set import ImageSet
from ..models.derived import DERIVED, DerivedInput
from ..text.tokenizers import Tokenizer
from . import files
from .checkpoint import Checkpoint
from .config import RunConfig
from .files import is_run
from .log import EpochRecord
from .run import Run
from .teacher_captions import TeacherCaptions
from .tensors import save_tensors

# Written before any step.
_FITTED = (files.VOCABULARY, files.REFERENCES, files.IMAGES, files.TEACHER_CAPTIONS, *map(files.derived_file, DERIVED))
_ALL_FILES = (files.LOG, files.RESUME, *files.WEIGHTS, *_FITTED, files.CONFIG)


class RunWriter:
    """Every process of a job has one, and only the first one's writes."""

    def __init__(self, folder: Path, ranks: Ranks, *, resume: bool, overwrite: bool) -> None:
        """Looks at the folder, and refuses it if training would destroy anything unasked."""
        self.folder = folder
        self._ranks = ranks
        self._draft = folder / files.DRAFT
        self._overwrite = overwrite
        self.resumed = self._run_to_resume() if resume else None
        if not self.resumed:
            self._require_free()
        self._drafting = self.resumed.folder == self._draft if self.resumed else is_run(folder)

    @property
    def _target(self) -> Path:
        return self._draft if self._drafting else self.folder

    def _run_to_resume(self) -> Run | None:
        """A draft counts only with --overwrite, or if it has already begun to replace the run."""
        if is_run(self._draft) and (self._overwrite or self._draft_adopted):
            return Run(self._draft)
        return Run(self.folder) if is_run(self.folder) else None

    @property
    def _draft_adopted(self) -> bool:
        return (self._draft / files.DRAFT_ADOPTED).exists()

    def _require_free(self) -> None:
        require(not self.folder.is_file(), f"{self.folder}: is a file. Name a folder with --out.")
        if is_run(self.folder):
            remedy = "Go on with --resume, choose another --out, or give --overwrite."
            require(self._overwrite, f"{self.folder}: already holds a run. {remedy}")
            Run(self.folder)  # another program's config.json is not ours to replace
        elif self.folder.exists():
            left_by_a_kill = {files.LOCK, files.CONFIG, *_FITTED}
            names = {path.name.removesuffix(PARTIAL) for path in self.folder.iterdir()}
            others = sorted(names - left_by_a_kill)
            require(not others, f"{self.folder}: holds other files ({short_list(others, 3)}). Choose another --out.")

    @contextmanager
    def writing(self) -> Generator[None]:
        """Holds the folder's lock. If training fails, a draft is removed, unless the cause is a full disk."""
        self._ranks.barrier()  # all have looked at the folder before the first writes to it
        busy = f"{self.folder}: another command is training this run. Wait for it, or choose another --out."
        with locked(self.folder / files.LOCK, busy) if self._ranks.first else nullcontext():
            if self._ranks.first:
                self._clear_the_way(busy)
            try:
                yield
            except Exception as error:
                if isinstance(error, CapError) and isinstance(error.__cause__, OSError):
                    raise CapError(f"{error} With --resume, it goes on from the last checkpoint.") from error
                if self._ranks.first and not self._draft_adopted:
                    self._discard_draft()
                raise

    def _clear_the_way(self, busy: str) -> None:
        if self.resumed and self._drafting:
            return
        if self.resumed and is_run(self._draft):
            notice(f"Dropping the unfinished replacement of {self.folder}, since --overwrite was not given.")
        if not self.resumed:
            require(self._drafting or not is_run(self.folder), busy)  # one was written before we had the lock
        if is_run(self._draft) and self._draft_adopted:
            self._move_draft_into_place()
        self._discard_draft()

    def begin(
        self,
        config: RunConfig,
        tokenizer: Tokenizer,
        derived: Mapping[str, DerivedInput],
        references: Mapping[str, np.ndarray],
        images: ImageSet,
        teacher_captions: TeacherCaptions | None,
    ) -> None:
        """Saves what comes from the training split, and last the configuration, which makes the folder a run."""
        if self._ranks.first:
            write_json(self._target / files.VOCABULARY, tokenizer.to_json())
            self._save_arrays(files.REFERENCES, references)
            self._save_arrays(files.IMAGES, images.to_arrays())
            for name, derived_input in derived.items():
                write_bytes(self._target / files.derived_file(name), derived_input.to_bytes())
            if teacher_captions:
                write_json(self._target / files.TEACHER_CAPTIONS, teacher_captions.to_json())
            else:  # a kill may have left another run's
                (self._target / files.TEACHER_CAPTIONS).unlink(missing_ok=True)
            self._save_config(config, derived)
        self._ranks.barrier()

    def update(self, config: RunConfig, derived: Mapping[str, DerivedInput], images: ImageSet) -> None:
        """Saves the configuration of a resumed run. One of an older version is brought to the current one."""
        assert self.resumed
        self._ranks.barrier()  # all have read the files that may be replaced here
        outdated = self.resumed.version != files.FORMAT_VERSION
        if self._ranks.first and outdated:
            for name in (*files.WEIGHTS, files.RESUME, files.REFERENCES):
                if (self._target / name).exists():
                    save_tensors(self._target / name, *self.resumed.read_tensors(name))
            self._save_arrays(files.IMAGES, images.to_arrays())
        if self._ranks.first and (outdated or config != self.resumed.config):
            self._save_config(config, derived)
        self._ranks.barrier()

    def _save_config(self, config: RunConfig, derived: Mapping[str, DerivedInput]) -> None:
        names = [files.VOCABULARY, *map(files.derived_file, derived)]
        if (self._target / files.TEACHER_CAPTIONS).exists():
            names.append(files.TEACHER_CAPTIONS)
        checksums = {name: checksum(self._target / name) for name in names}
        write_json(self._target / files.CONFIG, replace(config, checksums=checksums).to_json())

    def _save_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        save_tensors(self._target / name, {key: torch.tensor(array) for key, array in arrays.items()})

    def save_weights(self, record: EpochRecord, weights: Mapping[str, Tensor]) -> None:
        """Saves an epoch's weights, if they are the best of its phase or of all."""
        if self._ranks.first and record.best:
            save_tensors(self._target / files.phase_file(record.phase), weights)
        if self._ranks.first and record.kept:
            save_tensors(self._target / files.BEST, weights)

    def best_weights(self, phase: str) -> dict[str, Tensor]:
        self._ranks.barrier()
        return Run(self._target).weights(phase)

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        if not self._ranks.first:
            return
        lines = [json.dumps(record.to_json()) + "\n" for record in checkpoint.position.log]
        save_tensors(self._target / files.LAST, checkpoint.weights)
        write_bytes(self._target / files.LOG, "".join(lines).encode())
        save_tensors(self._target / files.RESUME, *checkpoint.to_tensors())

    def write_tensorboard(self, record: EpochRecord) -> None:
        if not (self._ranks.first and find_spec("tensorboard")):
            return
        from torch.utils.tensorboard import SummaryWriter

        extra_losses = {f"extra_losses/{name}": value for name, value in (record.extra_losses or {}).items()}
        folder = self._target / files.TENSORBOARD
        with writing(folder), SummaryWriter(str(folder)) as board:
            for name, value in (record.to_json() | extra_losses).items():
                if isinstance(value, float):
                    board.add_scalar(f"{record.phase}/{name}", value, record.epoch, new_style=True)

    def adopt_draft(self) -> None:
        """If this run overwrites another, it takes that one's place now."""
        if not self._drafting:
            return
        self._ranks.barrier()
        if self._ranks.first:
            self._move_draft_into_place()
            self._discard_draft()
        self._drafting = False

    def _move_draft_into_place(self) -> None:
        """Replaces the run's files, and no others. After a kill, it can be done again."""
        with ExitStack() as copies:  # all are whole before the first replaces anything
            for name in _ALL_FILES:
                if (self._draft / name).exists():
                    shutil.copyfile(self._draft / name, copies.enter_context(replacing(self.folder / name)))
            write_bytes(self._draft / files.DRAFT_ADOPTED, b"")
        for name in _ALL_FILES:
            if not (self._draft / name).exists():
                (self.folder / name).unlink(missing_ok=True)
        board = self.folder / files.TENSORBOARD
        shutil.rmtree(board, ignore_errors=True)
        if (self._draft / files.TENSORBOARD).exists():
            with writing(board):
                shutil.copytree(self._draft / files.TENSORBOARD, board)

    def _discard_draft(self) -> None:
        (self._draft / files.CONFIG).unlink(missing_ok=True)  # without it, the rest is never resumed
        shutil.rmtree(self._draft, ignore_errors=True)
