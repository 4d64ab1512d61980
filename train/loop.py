"""The training loop: cross-entropy, then self-critical training from the best of that."""

import math
import signal
import threading
import time
from collections.abc import Generator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from ..core.console import Progress, duration, notice
from ..core.device import seeded
from ..core.errors import require
from ..core.ranks import Ranks
from ..core.store.loader import Features, Loader
from ..models.decoder import Decoder
from ..trained.log import PHASES, EpochRecord, Log
from ..trained.run import BEST, phase_file
from ..trained.settings import TrainSettings
from ..trained.tensors import load_tensors, save_tensors
from . import checkpoints
from .checkpoints import Checkpoint, Position
from .data import Batch, Corpus
from .objectives import OBJECTIVES
from .optimiser import Optimiser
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
    at: Position = field(default_factory=Position, init=False)
    phase: Phase = field(init=False)
    _metrics: list[torch.Tensor] = field(default_factory=list, init=False)  # of the steps since the last check
    _saved: float = field(default=0.0, init=False)  # when
    _signal: int = field(default=0, init=False)  # the one that asked training to stop

    def run(self) -> None:
        checkpoint, optimiser_state = checkpoints.load(self.folder), {}
        self.ranks.barrier()  # all have read the checkpoint before the first may replace it
        if checkpoint:
            self.at, optimiser_state = checkpoint.position, checkpoint.optimiser
            self.model.load_state_dict(checkpoint.weights)
            notice(f"Resuming {self.folder} after {self.at.epoch} {self.at.phase} epochs and {self.at.batch} steps.")
        with self._catching_signals():
            if self.at.phase == "xe":
                self._train(optimiser_state)
                if not self.settings.scst_epochs:
                    return
                self.ranks.barrier()
                if self.at.log:
                    self.model.load_state_dict(load_tensors(self.folder / phase_file("xe"))[0])
                self.at, optimiser_state = Position("scst", log=self.at.log), {}
            self._train(optimiser_state)

    def _train(self, optimiser_state: dict[str, torch.Tensor]) -> None:
        self.phase = Phase(self.at.phase, self.model, self.corpus, self.settings, self.ranks)
        if optimiser_state:
            self.phase.optimiser.restore(optimiser_state)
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
        label, began = f"{phase.name} {at.epoch + 1}/{phase.epochs}", time.monotonic() - at.seconds
        with closing(loaded), Progress(label, len(self.corpus), done=done) as progress:
            for batch, features in zip(batches, loaded, strict=True):
                self._metrics.append(phase.step(at.epoch * phase.steps_an_epoch + at.batch, features, batch))
                at.batch, at.seconds = at.batch + 1, time.monotonic() - began
                progress.advance(len(batch.everyone))
                if self.loader.device.type == "cpu" or len(self._metrics) == _STEPS_BETWEEN_CHECKS:
                    self._check()
                if time.monotonic() - self._saved > SECONDS_BETWEEN_SAVES:
                    self._save()
                self._stop_if_asked()
        self._check(weights=True)

    def _check(self, *, weights: bool = False) -> None:
        """Adds up the losses or rewards so far, and refuses to go on from numbers that are not finite."""
        if self._metrics:
            self.at.total = sum(torch.stack(self._metrics).tolist(), self.at.total)
            self._metrics = []
        checked = self.phase.optimiser.parameters.values() if weights else ()
        require(
            math.isfinite(self.at.total) and all(each.isfinite().all() for each in checked),
            f"{self.folder}: the loss is not finite in {self.at.phase} epoch {self.at.epoch + 1}. The last good "
            "checkpoint stays. Train again with a lower --lr, or with --precision fp32.",
        )

    def _validate(self) -> None:
        at = self.at
        with self.phase.optimiser.with_ema():
            measured: dict[str, Any] = {self.phase.objective.metric: at.total / at.batch, **self.validation(self.model)}
            record = EpochRecord(phase=at.phase, epoch=at.epoch + 1, seconds=round(at.seconds, 2), **measured)
            best = _better(record, at.log.best(at.phase), self.settings.stop_on if at.phase == "xe" else "cider")
            kept = best and (at.phase == "xe" or _better(record, at.log.best("xe"), "cider"))
            record = replace(record, best=best, kept=kept)
            for name, wanted in ((phase_file(at.phase), best), (BEST, kept)):
                if wanted and self.ranks.first:
                    save_tensors(self.folder / name, self.model.state_dict())
        self.at = Position(at.phase, at.epoch + 1, log=Log([*at.log, record]))
        notice(_summary(record, self.phase.epochs))
        if self.ranks.first:
            checkpoints.write_tensorboard(self.folder, record)

    def _out_of_patience(self) -> bool:
        recent = self.at.log.of(self.at.phase)[-self.settings.patience :]
        return bool(self.settings.patience and recent) and not any(record.best for record in recent)

    def _save(self) -> None:
        self._check(weights=True)
        if self.ranks.first:
            Checkpoint(self.at, self.model.state_dict(), self.phase.optimiser.state()).save(self.folder)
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


def _better(record: EpochRecord, other: EpochRecord | None, by: str) -> bool:
    """The loss settles equal CIDEr. Without validation images, the later epoch is the better."""
    if other is None or record.val_loss is None or other.val_loss is None:
        return True
    if by == "cider" and record.val_cider != other.val_cider:
        return (record.val_cider or 0) > (other.val_cider or 0)
    return record.val_loss < other.val_loss


def _summary(record: EpochRecord, epochs: int) -> str:
    named = {"loss": record.loss, "reward": record.reward, "validation loss": record.val_loss}
    parts = [f"{name} {value:.3f}" for name, value in named.items() if value is not None]
    if record.val_cider is not None:
        parts.append(f"CIDEr {100 * record.val_cider:.1f}")
    best = ", best so far" if record.best else ""
    return f"{record.phase} {record.epoch}/{epochs}: {', '.join(parts)} ({duration(record.seconds)}{best})"
