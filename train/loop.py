"""The training loop: cross-entropy, then self-critical training from the best of that."""

import math
import signal
import threading
import time
from collections.abc import Generator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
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
from . import checkpoints, run_folder
from .checkpoints import Checkpoint, Position
from .data import Batch, Corpus
from .objectives import OBJECTIVES
from .optimiser import Optimiser
from .validation import Validation, judge_epoch

SECONDS_BETWEEN_SAVES = 300
_UNUSED = 0.02  # of the attention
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
        """Returns the loss or the reward, and after it the decoder's extra losses."""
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
    replaces: Path | None = None  # the run that this one becomes, once it has trained for an epoch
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
            self.model.load_weights(checkpoint.weights)
            notice(f"Resuming {self.folder} after {self.at.epoch} {self.at.phase} epochs and {self.at.batch} steps.")
        with self._catching_signals():
            if self.at.phase == "xe":
                self._train(optimiser_state)
                if not self.settings.scst_epochs:
                    return
                self.ranks.barrier()
                if self.at.log:
                    self.model.load_weights(load_tensors(self.folder / phase_file("xe"))[0])
                self.at, optimiser_state = Position("scst", log=self.at.log), {}
            self._train(optimiser_state)

    def _train(self, optimiser_state: dict[str, torch.Tensor]) -> None:
        self.phase = Phase(self.at.phase, self.model, self.corpus, self.settings, self.ranks)
        if optimiser_state:
            self.phase.optimiser.restore(optimiser_state)
        self._saved = time.monotonic()
        untouched = not self.at.log and not self.at.batch
        if untouched and self.model.frozen and len(self.validation.corpus):
            self._end_epoch(0, {})
        self._take_over()
        while self.at.epoch < self.phase.epochs and not self._out_of_patience():
            self._epoch()
            extras = {name: total / self.at.batch for name, total in self.at.extra_totals.items()}
            means = {self.phase.objective.metric: self.at.total / self.at.batch, "extra_losses": extras or None}
            self._end_epoch(self.at.epoch + 1, means)

    def _epoch(self) -> None:
        at, phase = self.at, self.phase
        size, buffer = self.settings.batch_size, self.settings.shuffle_buffer or 0
        everything = self.corpus.batches(size, self.ranks, shuffle=phase.seed, epoch=at.epoch, buffer=buffer)
        batches, done = everything[at.batch :], sum(len(batch.everyone) for batch in everything[: at.batch])
        crop_seed = (self.settings.seed << 20) + len(at.log)
        rows = (self.corpus.rows[batch.images] for batch in batches)
        loaded = self.loader.batches(rows, crop_seed=crop_seed, buffer=buffer // self.ranks.count)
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
            main, *extras = torch.stack(self._metrics).T.tolist()
            self.at.total = sum(main, self.at.total)
            for name, values in zip(self.phase.objective.extra_losses, extras, strict=False):
                self.at.extra_totals[name] = sum(values, self.at.extra_totals.get(name, 0.0))
            self._metrics = []
        checked = self.phase.optimiser.parameters.values() if weights else ()
        self._require_finite(self.at.total if all(each.isfinite().all() for each in checked) else math.nan)

    def _require_finite(self, value: float) -> None:
        require(
            math.isfinite(value),
            f"{self.replaces or self.folder}: the loss is not finite in {self.at.phase} epoch {self.at.epoch + 1}. "
            "The last good checkpoint stays. Train again with a lower --lr, or with --precision fp32.",
        )

    def _end_epoch(self, number: int, measured: dict[str, Any]) -> None:
        """Validates, saves and reports."""
        at = self.at
        with self.phase.optimiser.with_ema():
            measured |= self.validation(self.model)
            record = EpochRecord(phase=at.phase, epoch=number, seconds=round(at.seconds, 2), **measured)
            self._require_finite(record.val_loss or 0)
            record = judge_epoch(record, at.log, self.settings.stop_on)
            for name, wanted in ((phase_file(at.phase), record.best), (BEST, record.kept)):
                if wanted and self.ranks.first:
                    save_tensors(self.folder / name, self.model.saved_weights())
        self.at = Position(at.phase, number, log=Log([*at.log, record]))
        if self.ranks.first:
            checkpoints.write_tensorboard(self.folder, self.at.log)
        self._save()
        self._take_over()
        notice(_summary(record, self.phase.epochs))
        self._stop_if_asked()

    def _take_over(self) -> None:
        if self.replaces and any(record.epoch for record in self.at.log):
            self.ranks.barrier()
            if self.ranks.first:
                run_folder.replace_run(self.replaces)
            self.folder, self.replaces = self.replaces, None

    def _out_of_patience(self) -> bool:
        recent = self.at.log.of(self.at.phase)[-self.settings.patience :]
        return bool(self.settings.patience and recent) and not any(record.best for record in recent)

    def _save(self) -> None:
        self._check(weights=True)
        if self.ranks.first:
            Checkpoint(self.at, self.model.saved_weights(), self.phase.optimiser.state()).save(self.folder)
        self._saved = time.monotonic()

    def _stop_if_asked(self) -> None:
        if self.ranks.add_up(torch.tensor(self._signal)):
            self._save()
            notice(f"Saved {self.folder}. The same command with --resume, and no --overwrite, goes on from here.")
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


def _summary(record: EpochRecord, epochs: int) -> str:
    named = {"loss": record.loss, "reward": record.reward}
    named |= {f"{name} loss": value for name, value in (record.extra_losses or {}).items()}
    named["validation loss"] = record.val_loss
    parts = [f"{name} {value:.3f}" for name, value in named.items() if value is not None]
    if record.val_cider is not None:
        parts.append(f"CIDEr {record.cider_text()}")
    shares = [
        f"{name} {share:.0%}{' (unused)' * (share < _UNUSED)}" for name, share in (record.attention or {}).items()
    ]
    if shares:
        parts.append(f"attention on {', '.join(shares)}")
    if not record.epoch:
        return f"untuned: {', '.join(parts)}"
    best = ", best so far" if record.best else ""
    return f"{record.phase} {record.epoch}/{epochs}: {', '.join(parts)} ({duration(record.seconds)}{best})"
