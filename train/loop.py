"""The training loop: cross-entropy, then self-critical training from the best of that."""

import math
import signal
import threading
import time
from collections.abc import Generator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..core.console import Progress, duration, notice
from ..core.device import seeded
from ..core.errors import require
from ..core.ranks import Ranks
from ..core.store.loader import Features, Loader
from ..models.decoder import Decoder
from ..trained.run import BEST, PHASES, load_tensors, phase_file, save_tensors
from . import checkpoints
from .checkpoints import Position
from .data import Batch, Corpus
from .objectives import OBJECTIVES
from .optimiser import Optimiser
from .settings import TrainSettings
from .validation import Validation

SECONDS_BETWEEN_SAVES = 300
_STEPS_BETWEEN_CHECKS = 200  # on a GPU, where reading the loss stalls the queue


class Stopped(KeyboardInterrupt):
    """Training was saved and ended on a signal."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


class Phase:
    """A phase's objective and optimiser."""

    def __init__(self, name: str, model: Decoder, corpus: Corpus, settings: TrainSettings, ranks: Ranks) -> None:
        self.name, self.settings, self.ranks = name, settings, ranks
        self.epochs = settings.epochs if name == "xe" else settings.scst_epochs
        self.steps_an_epoch = math.ceil(len(corpus) / settings.batch_size)
        self.optimiser = Optimiser(model, settings, name, self.steps_an_epoch, ranks)
        self.objective = OBJECTIVES[name](model, corpus, settings, self.optimiser)
        self.seed = settings.seed, PHASES.index(name)

    def step(self, number: int, features: Features, batch: Batch) -> torch.Tensor:
        """Returns the loss or the reward."""
        if len(batch.images):  # an epoch's last batch may have fewer images than there are processes
            with seeded(self.objective.device, *self.seed, number, self.ranks.rank):
                self.objective(features, batch)
        return self.optimiser.step(number)


@dataclass
class Trainer:
    folder: Path
    model: Decoder
    corpus: Corpus
    loader: Loader
    validation: Validation
    settings: TrainSettings
    ranks: Ranks

    def run(self) -> None:
        self.at, weights, state = checkpoints.load(self.folder) or (Position(), {}, {})
        self.ranks.barrier()  # all have read the checkpoint before the first may replace it
        if weights:
            self.model.load_state_dict(weights)
            notice(f"Resuming {self.folder} after {self.at.epoch} {self.at.phase} epochs and {self.at.batch} steps.")
        with self._catching_signals():
            if self.at.phase == "xe":
                self._train(state)
                if not self.settings.scst_epochs:
                    return
                self.ranks.barrier()
                if self.at.log:
                    self.model.load_state_dict(load_tensors(self.folder / phase_file("xe"))[0])
                self.at, state = Position("scst", log=self.at.log), {}
            self._train(state)

    def _train(self, state: dict[str, torch.Tensor]) -> None:
        self.phase = Phase(self.at.phase, self.model, self.corpus, self.settings, self.ranks)
        if state:
            self.phase.optimiser.restore(state)
        self._saved = time.monotonic()
        while self.at.epoch < self.phase.epochs and not self._out_of_patience():
            self._epoch()
            self._validate()
            self._save()
            self._stop_if_asked()

    def _epoch(self) -> None:
        at, phase = self.at, self.phase
        everything = self.corpus.batches(self.settings.batch_size, self.ranks, shuffle=phase.seed, epoch=at.epoch)
        batches, done = everything[at.batch :], sum(len(batch.everyone) for batch in everything[: at.batch])
        crop_seed = (self.settings.seed << 20) + len(at.log)
        loaded = self.loader.batches((self.corpus.rows[batch.images] for batch in batches), crop_seed=crop_seed)
        self._figures: list[torch.Tensor] = []
        label, began = f"{phase.name} {at.epoch + 1}/{phase.epochs}", time.monotonic() - at.seconds
        with closing(loaded), Progress(label, len(self.corpus), done=done) as progress:
            for batch, features in zip(batches, loaded, strict=True):
                self._figures.append(phase.step(at.epoch * phase.steps_an_epoch + at.batch, features, batch))
                at.batch, at.seconds = at.batch + 1, time.monotonic() - began
                progress.advance(len(batch.everyone))
                if self.loader.device.type == "cpu" or len(self._figures) == _STEPS_BETWEEN_CHECKS:
                    self._check()
                if time.monotonic() - self._saved > SECONDS_BETWEEN_SAVES:
                    self._save()
                self._stop_if_asked()
        self._check(weights=True)

    def _check(self, *, weights: bool = False) -> None:
        """Adds up the figures so far, and refuses to go on from numbers that are not finite."""
        for figure in torch.stack(self._figures).tolist() if self._figures else ():
            self.at.total += figure
        self._figures = []
        require(
            math.isfinite(self.at.total)
            and not (weights and any(not p.isfinite().all() for p in self.model.parameters())),
            f"{self.folder}: the loss is not finite in {self.at.phase} epoch {self.at.epoch + 1}. The last good "
            "checkpoint stays. Train again with a lower --lr, or with --precision fp32.",
        )

    def _validate(self) -> None:
        at = self.at
        with self.phase.optimiser.averaged():
            record: dict[str, Any] = {
                "phase": at.phase,
                "epoch": at.epoch + 1,
                self.phase.objective.figure: at.total / at.batch,
                **self.validation(self.model),
                "seconds": round(at.seconds, 2),
            }
            by = self.settings.stop_on if at.phase == "xe" else "cider"
            record["best"] = all(_better(record, other, by) for other in at.records(at.phase) if other["best"])
            rivals = [other for other in at.records("xe") if other["best"] and at.phase != "xe"]
            record["kept"] = record["best"] and all(_better(record, other, "cider") for other in rivals[-1:])
            for name, wanted in ((phase_file(at.phase), record["best"]), (BEST, record["kept"])):
                if wanted and self.ranks.first:
                    save_tensors(self.folder / name, self.model.state_dict())
        self.at = Position(at.phase, at.epoch + 1, log=[*at.log, record])
        notice(_summary(record, self.phase.epochs))
        if self.ranks.first:
            checkpoints.write_tensorboard(self.folder, record)

    def _out_of_patience(self) -> bool:
        recent = self.at.records(self.at.phase)[-self.settings.patience :]
        return bool(self.settings.patience and recent) and not any(record["best"] for record in recent)

    def _save(self) -> None:
        self._check(weights=True)
        if self.ranks.first:
            checkpoints.save(self.folder, self.at, self.model.state_dict(), self.phase.optimiser.state())
        self._saved = time.monotonic()

    def _stop_if_asked(self) -> None:
        if self.ranks.add_up(torch.tensor(self._signal)):
            self._save()
            notice(f"Saved {self.folder}. The same command with --resume goes on from here.")
            self.ranks.barrier()
            raise Stopped(self._signal or signal.SIGINT)

    @contextmanager
    def _catching_signals(self) -> Generator[None]:
        """Ctrl-C and SIGTERM wait for the end of a step. A second Ctrl-C does not."""

        def note(number: int, frame: object) -> None:
            if self._signal == number == signal.SIGINT and self.ranks.count == 1:
                raise KeyboardInterrupt
            self._signal = number

        self._signal = 0
        caught = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, note) for number in caught}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


def _better(record: dict[str, Any], other: dict[str, Any], by: str) -> bool:
    """The loss settles equal CIDEr. Without validation images, the later epoch is the better."""
    if "val_loss" not in record:
        return True
    if by == "cider" and record["val_cider"] != other["val_cider"]:
        return record["val_cider"] > other["val_cider"]
    return record["val_loss"] < other["val_loss"]


def _summary(record: dict[str, Any], epochs: int) -> str:
    names = {"loss": "loss", "reward": "reward", "val_loss": "validation loss", "val_cider": "CIDEr"}
    figures = ", ".join(f"{label} {record[key]:.3f}" for key, label in names.items() if key in record)
    best = ", best so far" * record["best"]
    return f"{record['phase']} {record['epoch']}/{epochs}: {figures} ({duration(record['seconds'])}{best})"
