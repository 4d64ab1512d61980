"""Captioning a store's unlabelled images from their cached features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.console import Progress, notice
from ...core.device import choose_device, device_name
from ...core.errors import short_list
from ...core.files import checksum, digest
from ...core.store import FeatureStore
from ...core.store.loader import Features
from ...evaluate.runs import EvalSettings
from ...infer.journal import Journal
from ...trained.decoding import Ensemble
from ...trained.loading import load_ensemble
from ...trained.run import Run
from ...trained.teacher_captions import TeacherCaptions, image_key, teachable_rows

_SAMPLES = 5
_TEMPERATURE = 0.7


class Teacher:
    """A run or an ensemble. Its models are loaded only if an image still needs captions."""

    def __init__(self, runs: Sequence[Run], settings: EvalSettings) -> None:
        self.runs = runs
        self.settings = settings
        self.searching = replace(settings, captions=settings.beam)
        self.sampling = replace(settings, captions=_SAMPLES, sample=True, temperature=_TEMPERATURE)
        weights = [checksum(run.weights_path()) for run in runs]
        self.identity = digest([weights, self.searching.signature(), self.sampling.signature()])

    def caption(self, store: FeatureStore, journal: Journal) -> TeacherCaptions:
        """Takes what it can from the journal, and adds the rest to it batch by batch."""
        rows = teachable_rows(store)
        missing = np.array([row for row in rows if journal.get(self._key(store, row)) is None], np.int64)
        if len(missing):
            self._caption_missing(store, missing, journal, done=len(rows) - len(missing))
        captions = {image_key(store, row): journal.get(self._key(store, row)) for row in rows}
        return TeacherCaptions(self.identity, captions)

    def _key(self, store: FeatureStore, row: int) -> str:
        return digest([self.identity, image_key(store, row), store.index.columns[row]], 32)

    def _caption_missing(self, store: FeatureStore, rows: np.ndarray, journal: Journal, *, done: int) -> None:
        device = choose_device(self.settings.device)
        ensemble, loaders = load_ensemble(self.runs, store, self.settings, device, self.settings.images)
        names = short_list(run.folder for run in self.runs)
        notice(f"Captioning {len(rows):,} unlabelled images with {names}, on {device_name(device)}.")
        size = min(ensemble.batch_size(self.searching), ensemble.batch_size(self.sampling))
        batches = np.split(rows, range(size, len(rows), size))
        with Progress("teaching", done + len(rows), done=done) as progress:
            for batch, *features in zip(batches, *(loader.batches(batches) for loader in loaders), strict=True):
                written = self._write(ensemble, features, int(batch[0]))
                journal.add(zip((self._key(store, row) for row in batch), written, strict=True))
                progress.advance(len(batch))

    def _write(self, ensemble: Ensemble, features: Sequence[Features], first_row: int) -> list[list[str]]:
        beams = ensemble.decode(features, self.searching)
        samples = ensemble.decode(features, self.sampling, batch=first_row)
        return [[caption.text for caption in (*best, *drawn)] for best, drawn in zip(beams, samples, strict=True)]
