"""Keeping the images that a run has trained on out of its scores."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..core.errors import CapError, require, short_list
from ..core.store import FeatureStore
from ..core.store.image_set import ImageSet
from .run import Run


@dataclass(frozen=True)
class TrainingImages:
    """What is known of the images that a run and its parents trained on."""

    images: ImageSet
    gap: str = ""  # why there may be more

    def __or__(self, other: "TrainingImages") -> "TrainingImages":
        return TrainingImages(self.images | other.images, self.gap or other.gap)


@dataclass(frozen=True)
class UnseenRows:
    rows: np.ndarray
    left_out: int
    notes: list[str]  # to show with the scores; they hold no path


def unseen_rows(runs: Sequence[Run], store: FeatureStore, split: str) -> UnseenRows:
    """The rows of `val` or `test` that none of the runs has trained on. Whoever asks for `train` gets it whole."""
    rows = store.rows(split)
    name = store.split_name(split)
    if name == "train" or not len(rows):
        return UnseenRows(rows, 0, [])
    seen = np.zeros(len(rows), bool)
    notes = []
    for run in runs:
        known = training_images(run, store)
        seen |= known.images.contains(store, rows)
        if known.gap:
            notes.append(f"{run.folder.resolve().name} may have trained on some of these images: {known.gap}.")
    require(
        not seen.all(),
        f"{store.path}: all of its {len(rows):,} {name} images were trained on by "
        f"{short_list(run.folder for run in runs)}, so none is left to score. Add new images with `cap add`.",
    )
    left_out = int(seen.sum())
    if left_out:
        who = "the run" if len(runs) == 1 else "one of the runs"
        notes.insert(0, f"Left out {left_out:,} of the {len(rows):,} {name} images, which {who} has trained on.")
    return UnseenRows(rows[~seen], left_out, notes)


def training_images(run: Run, store: FeatureStore) -> TrainingImages:
    """The images that the run records. If it records none, they are looked for in `store` and in its own store."""
    if run.trained_images is None:
        return _recovered(run, store, set())
    gap = "it goes back to a run from cap 0.1, whose store has changed or is gone"
    return TrainingImages(run.trained_images, gap if run.config.unrecorded_images else "")


def _recovered(run: Run, store: FeatureStore, visited: set[object]) -> TrainingImages:
    own = _own_images(run, store)
    parent_folder = run.parent_folder
    if parent_folder is None:
        return own
    if parent_folder not in visited:  # folders that were renamed may form a ring
        with suppress(CapError):
            parent = Run(parent_folder)
            if parent.trained_images is None:
                return own | _recovered(parent, store, visited | {parent_folder})
            return own | training_images(parent, store)
    return own | _unknown(store, "a run from cap 0.1 does not record its images, and its parent is gone")


def _own_images(run: Run, store: FeatureStore) -> TrainingImages:
    candidates = [store]
    with suppress(CapError):
        candidates.append(run.open_store())
    for candidate in candidates:
        rows = _training_rows(run, candidate)
        if rows is not None:
            return TrainingImages(ImageSet.of(candidate, rows))
    found = any(candidate.index.id == run.config.store.id for candidate in candidates)
    cause = "its store has changed since it was trained" if found else "its store is not here"
    return _unknown(store, f"{cause}, and a run from cap 0.1 does not record its images")


def _training_rows(run: Run, store: FeatureStore) -> np.ndarray | None:
    """The rows that the run trained on, if the store is or has been as the run found it."""
    sets = {kind: store.sets[record.set] for kind, record in run.config.features.items() if record.set in store.sets}
    if store.content_hash(sets) == run.config.store.content:
        return store.captioned_rows("train")
    return store.training_rows_at(run.config.store.content)


def _unknown(store: FeatureStore, gap: str) -> TrainingImages:
    return TrainingImages(ImageSet.of(store, np.zeros(0, np.int64)), gap)
