"""`cap import`: object features that were computed elsewhere, into a store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch

from ...core.console import Progress, notice
from ...core.errors import require, some
from ...core.limits import MAX_BOXES, too_many_failures
from ...core.settings import refuse_unknown, setting
from ...core.store import FeatureStore
from ...core.store.index import FeatureSet, Index, read_index
from ...core.store.provenance import Provenance
from ...core.store.shards import writing_shard
from ...dataset import Entry, Skipped
from ...dataset.dataset import Dataset, find_dataset
from ...dataset.names import coco_id
from ...vision.batching import to_float16
from ..estimate import require_space
from ..settings import StoreSettings
from ..shards.index_update import build_index, claimed, commit, index_lock
from ..shards.plan import Plan, finished, make_plan, refuse_losses, set_name
from . import FeatureSource, Regions, open_source


@dataclass(frozen=True, kw_only=True)
class ImportSettings(StoreSettings):
    objects: int | None = setting(None, "Keep each image's best N boxes. Default: all.", low=1, high=MAX_BOXES)
    name: str = setting("imported", "What `cap train --detector` calls these features.")


def import_features(
    source: str | Path, store: str | Path, *, annotations: Sequence[str | Path] = (), **options: Any
) -> FeatureStore:
    """Adds the features in `source` to `store`, which is made from `annotations` if it does not exist.

    `options` are the flags of `cap import`.
    """
    refuse_unknown(options, ImportSettings.names(), "import_features")
    settings, path = ImportSettings(**options), Path(store)
    require(path.exists() or annotations, f"{path}: a new store needs captions. Name them with --annotations.")
    if annotations and path.exists() and read_index(path).photographs:
        notice(f"{path} keeps the captions that it has; `cap extract` changes them.")
        annotations = ()
    files = [Path(file) for file in annotations]
    dataset = None
    if files:
        dataset = find_dataset(files[0].parent, settings, annotations=files, need_photographs=False)
    with open_source(Path(source)) as opened, claimed(path, "import") as old, index_lock(path):
        index = _index_of(path, dataset, opened, old, settings) if dataset else old
        assert index is not None
        provenance = Provenance(
            kind="objects",
            model=settings.name,
            imported=opened.layout,
            source=opened.fingerprint,
            objects=settings.objects or max(map(opened.count, opened.keys())),
            channels=opened.channels,
        )
        name = set_name(provenance, old)
        others = [features for features in (old.sets.values() if old else ()) if features.name != name]
        if dataset:
            others = [imported_set(path, index, features) for features in others]
        wanted = FeatureSet(
            name=name, provenance=provenance, compression=settings.compress, origin=str(Path(source).resolve())
        )
        return commit(path, index, [*others, imported_set(path, index, wanted, opened)])


def imported_set(path: Path, index: Index, features: FeatureSet, source: FeatureSource | None = None) -> FeatureSet:
    """`features` for the index's images: the shards that are missing or out of date are read from the source."""
    plan = _plan_of(path, index)
    stems = {number: plan.stem(features.name, features.provenance, number) for number in plan.shards}
    missing = {stem: plan.shards[number] for number, stem in stems.items() if not finished(stem, verify=True)}
    if missing and source:
        _fill(missing, source, features, len(index.files))
    elif missing:
        origin = Path(features.origin or "")
        lost = (
            f"{origin}: the store's images changed, and {features.name} must be imported from here again. "
            f"Put the same features back, or run: cap drop {path} {features.name}"
        )
        require(origin.exists(), lost)
        with open_source(origin) as reopened:
            require(reopened.fingerprint == features.provenance.source, lost)
            _fill(missing, reopened, features, len(index.files))
    return features.over(found for stem in stems.values() if (found := finished(stem)))


def _index_of(
    path: Path, dataset: Dataset, source: FeatureSource, old: Index | None, settings: ImportSettings
) -> Index:
    """An index of the annotated images that have features."""
    keys = _keys(dataset.images, source, len(dataset.images))
    lacking = [
        Skipped(image.file, "no imported features", image.split) for image in dataset.images if not keys[image.file]
    ]
    images = [image for image in dataset.images if keys[image.file]]
    dataset = replace(dataset, images=images, skipped=dataset.skipped + lacking)
    for text in dataset.notices:
        notice(text)
    if not settings.prune:
        refuse_losses(path, dataset, old, limited=False)
    plan = make_plan(path, dataset, {image.file: "" for image in images}, old, shard_size=settings.shard_size)
    return build_index(plan, [], folder=None)


def _plan_of(path: Path, index: Index) -> Plan:
    images = [
        Entry(file, key if isinstance(key, int) else None) for file, key in zip(index.files, index.ids, strict=True)
    ]
    rows = groupby(range(len(images)), lambda row: int(index.shard_numbers[row]))
    shards = {number: [images[row] for row in members] for number, members in rows}
    return Plan(
        path, index.id, Dataset(path.parent, images), dict(zip(index.files, index.checksums, strict=True)), shards
    )


def _keys(images: Sequence[Entry], source: FeatureSource, total: int) -> dict[str, str | None]:
    """The source's key for each file. Those without one are named."""
    known = {key.lstrip("0") or "0": key for key in source.keys()} | {key: key for key in source.keys()}  # noqa: SIM118

    def key_of(image: Entry) -> str | None:
        file = PurePosixPath(image.file)
        names = (image.id, image.file, file.name, file.stem, coco_id(file.name))
        return next((known[str(name)] for name in names if name is not None and str(name) in known), None)

    keys = {image.file: key_of(image) for image in images}
    lacking = [file for file, key in keys.items() if key is None]
    problem = f"{source.path}: has no features for {len(lacking):,} of {total:,} images: {some(lacking)}."
    require(
        len(lacking) < total and not too_many_failures(len(lacking), total),
        f"{problem} Its ids look like {some(source.keys(), 2)}. Give all its parts in one folder.",
    )
    if lacking:
        notice(problem)
    return keys


def _fill(missing: dict[Path, list[Entry]], source: FeatureSource, features: FeatureSet, total: int) -> None:
    images, most = [image for members in missing.values() for image in members], features.provenance.objects
    keys = _keys(images, source, total)
    boxes = sum(min(source.count(key), most) for key in keys.values() if key)
    require_space(next(iter(missing)).parent, 2 * source.channels * boxes)
    nothing = Regions(np.zeros((0, source.channels), np.float32))
    with Progress("importing", len(images)) as progress:
        for stem, members in missing.items():
            with writing_shard(stem, len(members), features.compression) as writer:
                for row, image in enumerate(members):
                    key = keys[image.file]
                    arrays = _padded(source.read(key) if key else nothing, most)
                    writer.put([row], to_float16(arrays, [f"{source.path}, image {key}"]))
                    progress.advance()


def _padded(regions: Regions, most: int) -> dict[str, torch.Tensor]:
    """A batch of one image, with its best `most` regions. Boxes and scores that the source lacks are zero."""
    count = len(regions.features)
    cut = regions.scores is not None and count > most
    kept = (np.argsort(-np.asarray(regions.scores), kind="stable") if cut else np.arange(count))[:most]
    arrays = {
        "objects": np.zeros((1, most, regions.features.shape[1]), np.float32),
        "boxes": np.zeros((1, most, 4), np.float32),
        "scores": np.zeros((1, most), np.float32),
        "labels": np.full((1, most), -1, np.int32),
    }
    for array, values in zip(
        arrays.values(), (regions.features, regions.boxes, regions.scores, regions.labels), strict=True
    ):
        if values is not None:
            array[0, : len(kept)] = values[kept]
    arrays["count"] = np.array([len(kept)], np.int32)
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
