"""The student on the human captions alone, against the teacher.

On images unlike those of its pretraining, `vlm` can be worse than a light decoder, and would drag its student down.
"""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ...core.console import notice
from ...core.errors import require
from ...core.files import digest
from ...core.store import FeatureStore
from ...evaluate.runs import EvalSettings
from ...evaluate.split import select_split
from ...infer.journal import Journal
from ...models.registry import name_of
from ...train import train
from ...train.plan import sets_now
from ...train.request import TrainRequest
from ...trained.context import content_hash
from ...trained.files import is_run
from ...trained.run import Run
from .summary import validation_cider
from .teacher import Teacher


@dataclass(frozen=True)
class Trial:
    """Validation CIDEr."""

    teacher: float
    alone: float


def needs_trial(teachers: Sequence[Run], store: FeatureStore) -> bool:
    """A light teacher is such a model already."""
    has_captions = len(store.captioned_rows("train")) and len(store.captioned_rows("val")) > 1
    return bool(has_captions) and all(run.config.pretrained for run in teachers)


class StudentAlone:
    """A run beside the student's folder, which lasts until the student is finished."""

    def __init__(self, out: Path, request: TrainRequest, recipe: str | None) -> None:
        self.folder = out.with_name(f"{out.name}.alone")
        self._request = request
        self._recipe = recipe
        require(
            not is_run(self.folder) or Run(self.folder).config.ablation,
            f"{self.folder}: is in the way of a trial for {out.name}. Move it, or choose another --out.",
        )

    def compare(self, teacher: Teacher, store: FeatureStore, journal: Journal) -> Trial:
        """Trains it, and scores both. After a kill, it does only what is left."""
        notice("Training the student on the human captions alone, to see whether the teacher is better.")
        run = self._train(store)
        alone = self.as_teacher()
        key = digest([teacher.identity, alone.identity, run.config.store.content], 32)
        if journal.get(key) is None:
            val = select_split([*teacher.runs, run], store, "val")
            scores = (validation_cider(each.runs, each.settings, val) for each in (teacher, alone))
            journal.add([(key, asdict(Trial(*scores)))])
        return Trial(**journal.get(key))

    def as_teacher(self) -> Teacher:
        run = Run(self.folder)
        flags = {"decoder": [self._request.decoder] if run.config.own_code else [], "device": self._request.device}
        return Teacher([run], EvalSettings.for_run(run.config.training, flags))

    def remove(self) -> None:
        if is_run(self.folder):
            shutil.rmtree(self.folder)

    def _train(self, store: FeatureStore) -> Run:
        if is_run(self.folder) and not self._is_current(Run(self.folder), store):
            self.remove()
        options = {"recipe": self._recipe, "resume": True, "ablation": True, **self._request.asked}
        return Run(train(self._request.decoder, store.path, out=self.folder, **options))

    def _is_current(self, run: Run, store: FeatureStore) -> bool:
        """Whether a stopped command left it with these settings, and this content of the store."""
        sets = sets_now(store, {kind: record.set for kind, record in run.config.features.items()})
        same_store = content_hash(store, sets, run.config.training.context) == run.config.store.content
        return same_store and run.config.model == name_of(self._request.decoder) and self._request.describes(run, store)
