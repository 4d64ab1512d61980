"""Which images of a store are scored: those of a split that none of the runs trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..core.console import notice
from ..core.errors import CapError, require, short_list
from ..core.store import FeatureStore
from ..trained.held_out import unseen_rows
from ..trained.run import Run
from .corpus import ImageId


@dataclass(frozen=True)
class EvalSplit:
    store: FeatureStore
    name: str
    rows: np.ndarray
    trained_on: int = 0  # the split's images that were left out, because a run or its parents trained on them
    notes: list[str] = field(default_factory=list)

    @property
    def ids(self) -> list[ImageId]:
        return [self.store.index.ids[row] for row in self.rows]

    def places_of(self, ids: Sequence[ImageId]) -> list[int]:
        """Where these images are in `rows`."""
        places = {image: place for place, image in enumerate(self.ids)}
        return [places[image] for image in ids]

    @property
    def skipped_files(self) -> list[str]:
        """The split's images that extraction could not read."""
        return [image.file for image in self.store.index.skipped if image.split == self.name]


def select_split(runs: Sequence[Run], store: FeatureStore, split: str) -> EvalSplit:
    name = store.split_name(split)
    rows = store.rows(name)
    require(len(rows), f"{store.path}: has no {name} images. Its splits are: {short_list(store.describe()['splits'])}.")
    selected = EvalSplit(store, name, rows)
    if len(store.captioned_rows(name)):  # without references, there is no score to inflate
        unseen = unseen_rows(runs, store, name)
        selected = EvalSplit(store, name, unseen.rows, unseen.left_out, list(unseen.notes))
    if files := selected.skipped_files:
        note = f"Scored without the {len(files):,} of this split that extraction skipped: {short_list(files)}."
        selected.notes.append(note)
    return selected


def select_shared_split(runs: Sequence[Run], split: str, features: Path | None) -> tuple[EvalSplit, list[EvalSplit]]:
    """The images to compare runs on and, for each run, the same images in a store that has its features.

    The images and their references are those of `features`, or else of the newest of the runs' own stores.
    """
    if features:
        shared = select_split(runs, FeatureStore(features), split)
        return shared, [shared] * len(runs)

    stores = _own_stores(runs)
    newest = max(stores, key=lambda store: store.path.stat().st_mtime_ns)
    shared = select_split(runs, newest, split)
    if len(stores) > 1:
        notice(f"Comparing on the images and references of {newest.path}. --features names another store.")
        shared.notes.append("The runs have different stores. The images and references are those of the newest.")
    sources = [shared if _has_features(newest, run) else select_split([run], run.open_store(), split) for run in runs]
    return _intersect(shared, sources)


def _own_stores(runs: Sequence[Run]) -> list[FeatureStore]:
    """Each once. A store that is gone matters only if all are."""
    stores = {}
    for run in runs:
        try:
            store = run.open_store()
        except CapError:
            continue
        stores[store.path.resolve()] = store
    return list(stores.values()) or [runs[0].open_store()]


def _has_features(store: FeatureStore, run: Run) -> bool:
    try:
        for provenance in run.config.networks.values():
            store.set_with(provenance)
    except CapError:
        return False
    return True


def _intersect(shared: EvalSplit, sources: Sequence[EvalSplit]) -> tuple[EvalSplit, list[EvalSplit]]:
    """Keeps the images that every source has, in the order of `shared`."""
    keys = _image_keys(shared)
    lookups = [dict(zip(_image_keys(source), source.rows, strict=True)) for source in sources]
    places = [place for place, key in enumerate(keys) if all(key in lookup for lookup in lookups)]
    stores = short_list(dict.fromkeys(split.store.path for split in (shared, *sources)))
    require(
        places,
        f"{stores}: these stores have no {shared.name} image in common. Extract every run's features into one "
        "store, and name it with --features.",
    )
    notes = list(dict.fromkeys(note for split in (shared, *sources) for note in split.notes))
    if lacking := len(keys) - len(places):
        notes.append(f"Left out {lacking:,} {shared.name} images for which not every run's store has features.")
    common = replace(shared, rows=shared.rows[places], notes=notes)
    aligned = [
        common if source is shared else replace(source, rows=np.array([lookup[keys[place]] for place in places]))
        for source, lookup in zip(sources, lookups, strict=True)
    ]
    return common, aligned


def _image_keys(split: EvalSplit) -> list[ImageId]:
    """What is the same for an image in any store: its content or, for imported features without images, its id."""
    index = split.store.index
    return [index.checksums[row] or index.ids[row] for row in split.rows]
