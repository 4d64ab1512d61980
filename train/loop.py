"""The training loop: cross-entropy, then self-critical training from the best of that."""

import math
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ..core.console import Progress, duration, notice
from ..core.device import seeded
from ..core.errors import require
from ..core.ranks import Ranks
from ..core.store.loader import Features, Loader
from ..evaluate.baselines import judge_captions
from ..models.decoder import Decoder
from ..trained.checkpoint import Checkpoint, Position
from ..trained.log import PHASES, EpochRecord, Log
from ..trained.settings import TrainSettings
from ..trained.writer import RunWriter
from .context import ContextDropout
from .data import Batch, Corpus
from .objectives import CrossEntropy, SelfCritical
from .optimiser import Optimiser
from .rewards import Reward, make_reward
from .stopping import Stopped, StopSignals
from .validation import Validation, judge_epoch

SECONDS_BETWEEN_SAVES = 300
_STEPS_BETWEEN_CHECKS = 200  # on a GPU, where reading the loss stalls the queue
_UNUSED = 0.02  # of the attention
_ALL = 0.995


class Phase:
    """A phase's objective and optimiser."""

    def __init__(
        self,
        name: str,
        model: Decoder,
        corpus: Corpus,
        settings: TrainSettings,
        ranks: Ranks,
        reward: Reward | None = None,
    ) -> None:
        self.name = name
        self.ranks = ranks
        self.seed = (settings.seed, PHASES.index(name))
        self.steps_per_epoch = math.ceil(len(corpus) / settings.batch_size)
        self.optimiser = Optimiser(model, settings, name, self.steps_per_epoch, ranks)
        if name == "xe":
            self.epochs = settings.epochs
            self.validate_every = settings.validate_every
            self.objective = CrossEntropy(model, corpus, settings, self.optimiser)
        else:
            self.epochs = settings.scst_epochs
            self.validate_every = 1
            reward = reward or make_reward(corpus, settings)
            self.objective = SelfCritical(model, corpus, settings, self.optimiser, reward)

    def step(self, number: int, features: Features, batch: Batch) -> Tensor:
        """Returns the loss or the reward, and after it the decoder's extra losses."""
        if len(batch.images):  # an epoch's last batch may have fewer images than there are processes
            with seeded(self.objective.device, *self.seed, number, self.ranks.rank):
                self.objective(features, batch)
        return self.optimiser.step(number)


@dataclass(kw_only=True)
class Trainer:
    model: Decoder
    corpus: Corpus
    loader: Loader
    context_dropout: ContextDropout | None
    reward: Reward | None
    validation: Validation
    settings: TrainSettings
    ranks: Ranks
    writer: RunWriter
    has_parent: bool
    position: Position = field(default_factory=Position, init=False)
    phase: Phase = field(init=False)
    _signals: StopSignals = field(init=False)
    _metrics: list[Tensor] = field(default_factory=list, init=False)  # of the steps since the last check
    _kept_captions: list[str] = field(default_factory=list, init=False)  # of the validation images
    _saved_at: float = field(default=0.0, init=False)

    def fit(self, checkpoint: Checkpoint | None = None) -> None:
        optimiser_state = {}
        if checkpoint:
            position = self.position = checkpoint.position
            optimiser_state = checkpoint.optimiser
            self.model.load_weights(checkpoint.weights)
            done = f"{position.epoch} {position.phase} epochs and {position.batch} steps"
            notice(f"Resuming {self.writer.folder} after {done}.")

        with StopSignals(self.ranks) as self._signals:
            if self.position.phase == "xe":
                self._train_phase(optimiser_state)
                optimiser_state = {}
            if self.position.phase == "xe" and self.settings.scst_epochs:
                self._begin_scst()
            if self.position.phase == "scst":
                self._train_phase(optimiser_state)

        if self._kept_captions and self.ranks.first:
            held_out = self.validation.corpus
            if verdict := judge_captions(held_out.store, held_out.rows, self._kept_captions, self.settings.context):
                notice(verdict)

    def _begin_scst(self) -> None:
        """It starts from the best epoch of cross-entropy."""
        if self.position.log.best("xe"):
            self.model.load_weights(self.writer.best_weights("xe"))
        self.position = Position("scst", log=self.position.log)

    def _train_phase(self, optimiser_state: dict[str, Tensor]) -> None:
        self.phase = Phase(self.position.phase, self.model, self.corpus, self.settings, self.ranks, self.reward)
        if optimiser_state:
            self.phase.optimiser.restore(optimiser_state)
        self._saved_at = time.monotonic()
        untouched = not self.position.log and not self.position.batch
        if untouched and self.model.pretrained and len(self.validation.corpus):
            self._end_epoch(0, {})
        self._adopt_draft()

        while self.position.epoch < self.phase.epochs or self._unvalidated_epochs():
            if self._out_of_patience():
                self._announce_early_stop()
                return
            self._train_epoch()
            number = self.position.epoch + 1
            if number % self.phase.validate_every == 0 or number >= self.phase.epochs:
                self._end_epoch(number, self._epoch_means())
            else:
                self.position = Position(self.phase.name, number, seconds=self.position.seconds, log=self.position.log)

    def _train_epoch(self) -> None:
        position = self.position
        phase = self.phase
        buffer = self.settings.shuffle_buffer or 0
        whole_epoch = self.corpus.batches(
            self.settings.batch_size, self.ranks, shuffle=phase.seed, epoch=position.epoch, buffer=buffer
        )
        images_done = sum(len(batch.everyone) for batch in whole_epoch[: position.batch])
        batches = whole_epoch[position.batch :]
        context = None
        if self.context_dropout:
            context = self.context_dropout.draw(phase.seed, position.epoch, allow_gaps=phase.name == "xe")
            batches = [replace(batch, rewritten=context.rewritten) for batch in batches]
        epoch_key = len(position.log) * self.settings.validate_every + self._unvalidated_epochs()
        loaded = self.loader.batches(
            (self.corpus.rows[batch.images] for batch in batches),
            crop_seed=(self.settings.seed << 20) + epoch_key,
            buffer=buffer // self.ranks.count,
            context=context,
        )
        label = f"{phase.name} {position.epoch + 1}/{phase.epochs}"
        began = time.monotonic() - position.seconds

        with closing(loaded), Progress(label, len(self.corpus), done=images_done) as progress:
            for batch, features in zip(batches, loaded, strict=True):
                step = position.epoch * phase.steps_per_epoch + position.batch
                self._metrics.append(phase.step(step, features, batch))
                position.batch += 1
                position.seconds = time.monotonic() - began
                progress.advance(len(batch.everyone))
                if self.loader.device.type == "cpu" or len(self._metrics) == _STEPS_BETWEEN_CHECKS:
                    self._add_up_metrics()
                if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
                    self._save_checkpoint()
                self._stop_if_asked()
        self._add_up_metrics()
        self._require_finite_weights()

    def _unvalidated_epochs(self) -> int:
        """Those finished since the log's last line."""
        records = self.position.log.of(self.position.phase)
        return self.position.epoch - (records[-1].epoch if records else 0)

    def _epoch_means(self) -> dict[str, Any]:
        steps = self.position.batch
        extra_losses = {name: total / steps for name, total in self.position.extra_totals.items()}
        return {self.phase.objective.metric: self.position.total / steps, "extra_losses": extra_losses or None}

    def _end_epoch(self, number: int, means: dict[str, Any]) -> None:
        """Validates, saves and reports."""
        position = self.position
        with self.phase.optimiser.with_ema():
            scores = self.validation(untuned=not number and not self.has_parent)
            record = EpochRecord(
                phase=position.phase, epoch=number, seconds=round(position.seconds, 2), **means | scores
            )
            self._require_finite(math.isfinite(record.val_loss or 0))
            # A parent is scored for comparison, but it has not seen this run's captions, so it is never the model.
            if number or not self.has_parent:
                record = judge_epoch(record, position.log, self.settings.stop_on)
            self.writer.save_weights(record, self.model.saved_weights())
        if record.kept:
            self._kept_captions = self.validation.latest_captions
        self.position = Position(position.phase, number, log=Log([*position.log, record]))
        self._save_checkpoint()
        self.writer.write_tensorboard(record)
        self._adopt_draft()
        notice(self._describe_epoch(record))
        self._stop_if_asked()

    def _adopt_draft(self) -> None:
        if any(record.epoch for record in self.position.log):
            self.writer.adopt_draft()

    def _out_of_patience(self) -> bool:
        best = self.position.log.best(self.position.phase)
        patience = self.settings.patience
        return bool(patience and best and self.position.log[-1].epoch - best.epoch >= patience)

    def _announce_early_stop(self) -> None:
        position = self.position
        notice(
            f"Stopping {position.phase} early, after epoch {position.epoch} of {self.phase.epochs}: "
            f"validation has not improved for {self.settings.patience} epochs (--patience)."
        )

    def _add_up_metrics(self) -> None:
        """Moves the losses or rewards since the last call into the position's totals."""
        if not self._metrics:
            return
        main, *extras = torch.stack(self._metrics).T.tolist()
        self._metrics = []
        position = self.position
        position.total = sum(main, position.total)
        for name, values in zip(self.phase.objective.extra_losses, extras, strict=False):
            position.extra_totals[name] = sum(values, position.extra_totals.get(name, 0.0))
        self._require_finite(math.isfinite(position.total))

    def _require_finite_weights(self) -> None:
        self._require_finite(all(weight.isfinite().all() for weight in self.phase.optimiser.parameters.values()))

    def _require_finite(self, is_finite: bool) -> None:
        require(
            is_finite,
            f"{self.writer.folder}: the loss is not finite in {self.position.phase} epoch {self.position.epoch + 1}. "
            "The last good checkpoint stays. Train again with a lower --lr, or with --precision fp32.",
        )

    def _save_checkpoint(self) -> None:
        self._add_up_metrics()
        self._require_finite_weights()
        if self.ranks.first:
            checkpoint = Checkpoint(self.position, self.model.saved_weights(), self.phase.optimiser.state())
            self.writer.save_checkpoint(checkpoint)
        self._saved_at = time.monotonic()

    def _stop_if_asked(self) -> None:
        if number := self._signals.received():
            self._save_checkpoint()
            notice(f"Saved {self.writer.folder}. The same command with --resume goes on from here.")
            self.ranks.barrier()
            raise Stopped(number)

    def _describe_epoch(self, record: EpochRecord) -> str:
        figures = _figures(record)
        if not record.epoch:
            return f"{'parent' if self.has_parent else 'untuned'}: {figures}"
        best = ", best so far" if record.best else ""
        return f"{record.phase} {record.epoch}/{self.phase.epochs}: {figures} ({duration(record.seconds)}{best})"


def _figures(record: EpochRecord) -> str:
    named = {"loss": record.loss, "reward": record.reward}
    named |= {f"{name} loss": value for name, value in (record.extra_losses or {}).items()}
    named["validation loss"] = record.val_loss
    parts = [f"{name} {value:.3f}" for name, value in named.items() if value is not None]
    if record.val_cider is not None:
        parts.append(f"CIDEr {record.cider_text()}")
    # A level that has an attention to itself always gets all of it, which says nothing.
    shares = [_share_text(level, share) for level, share in (record.attention or {}).items() if share < _ALL]
    if shares:
        parts.append(f"attention on {', '.join(shares)}")
    return ", ".join(parts)


def _share_text(level: str, share: float) -> str:
    return f"{level} {share:.0%} (unused)" if share < _UNUSED else f"{level} {share:.0%}"
