"""`cap import`: object features that were computed elsewhere, into a store."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.console import Progress, notice
from ...core.errors import CapError, require, shell_command, short_list
from ...core.limits import MAX_BOXES, require_space, too_many_failures
from ...core.settings import flag, refuse_unknown, setting
from ...core.store import FeatureStore
from ...core.store.index import FeatureSet, Index, Source
from ...core.store.index_file import shard_folder
from ...core.store.provenance import Provenance
from ...core.store.records import ImageRecord, read_records
from ...core.store.shards import writing_shard
from ...dataset import Entry, ReadSettings, Skipped
from ...dataset.dataset import find_dataset
from ...dataset.names import match_names
from ...vision.batching import to_float16
from ...vision.regions import pad_regions
from ..contents.contents import Contents
from ..contents.losses import describe_loss
from ..contents.sources import Batch, add_command, given_flags
from ..contents.splitting import SplitRule
from ..contents.update import BatchUpdate
from ..settings import StoreSettings
from ..shards.index_update import commit, existing_index, index_lock, lock_for_writing
from ..shards.integrity import remove_damaged
from ..shards.plan import ShardListing, make_plan, set_name
from . import FeatureSource, open_source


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
    settings = ImportSettings(**options)
    path = Path(store)
    there = existing_index(path, settings.overwrite)
    require(there or annotations, f"{path}: a new store needs captions. Name them with --annotations.")
    unused = [flag(name) for name in given_flags(settings) if name != "shard_size"]
    require(annotations or not unused, f"{short_list(unused)}: only for --annotations. Give those, or leave it out.")
    if annotations and there and there.sources[0].folder:
        command = add_command(path, there.sources[0].folder, annotations)
        notice(f"{path} keeps the captions that it has. To change them: {command}")
        annotations = ()
    batch = _read_annotations([Path(file) for file in annotations], settings, there) if annotations else None
    with (
        open_source(Path(source)) as opened,
        lock_for_writing(path, "import", overwrite=settings.overwrite) as old,
        index_lock(path),
    ):
        remove_damaged(shard_folder(path), verify=settings.verify)
        index = _index_of(path, batch, opened, old, settings) if batch else old
        assert index is not None
        provenance = Provenance(
            kind="objects",
            model=settings.name,
            imported=opened.layout,
            source=opened.fingerprint(),
            objects=settings.objects or max(opened.counts.values()),
            channels=opened.channels,
        )
        name = set_name(provenance, old)
        others = [features for features in (old.sets.values() if old else ()) if features.name != name]
        if batch:
            others = [imported_set(path, index, features) for features in others]
        wanted = FeatureSet(
            name=name, provenance=provenance, compression=settings.compress, origin=str(Path(source).resolve())
        )
        return commit(path, index, [*others, imported_set(path, index, wanted, opened)])


def imported_set(path: Path, index: Index, features: FeatureSet, source: FeatureSource | None = None) -> FeatureSet:
    """`features` for the index's images: the shards that are missing or out of date are read from the source."""
    plan = make_plan(path, [record for record in read_records(index) if record.present], index, None)
    stems = {number: plan.stem(features, number) for number in plan.shards}
    listing = ShardListing(plan.folder)
    missing = {stem: plan.shards[number] for number, stem in stems.items() if not listing.find(stem)}
    if missing and source:
        _fill(missing, source, features, len(index.files))
    elif missing:
        origin = Path(features.origin or "")
        drop = shell_command("cap", "drop", path, features.name)
        lost = (
            f"{origin}: the store's images changed, and {features.name} must be imported from here again. "
            f"Put the same features back, or run `{drop}`."
        )
        require(origin.exists(), lost)
        with open_source(origin) as reopened:
            require(reopened.fingerprint() == features.provenance.source, lost)
            try:
                _fill(missing, reopened, features, len(index.files))
            except CapError as error:
                raise CapError(f"{error}\nTo go on without these features, first run `{drop}`.") from error
    return plan.assemble(features)


def _read_annotations(files: list[Path], settings: ImportSettings, old: Index | None) -> Batch:
    recorded = (old.sources[0].flags if old else None) or {}
    flags = {name: value for name, value in (recorded | given_flags(settings)).items() if value != ""}
    reading = ReadSettings(**{name: flags[name] for name in ReadSettings.names() if name in flags})
    dataset = find_dataset(files[0].parent, reading, annotations=files, need_images=False)
    named = [os.path.abspath(file) for file in files]
    return Batch(0, [Source(annotations=named, found=named, flags=flags)], dataset)


def _index_of(path: Path, batch: Batch, source: FeatureSource, old: Index | None, settings: ImportSettings) -> Index:
    """An index of the annotated images that have features."""
    dataset = batch.dataset
    keys = _keys(dataset.images, source, len(dataset.images))
    images = [image for image in dataset.images if image.file in keys]
    lacking = [
        Skipped(image.file, "no imported features", image.split) for image in dataset.images if image.file not in keys
    ]
    for text in dataset.notices:
        notice(text)
    contents = Contents.of(old)
    dataset = replace(dataset, images=images, skipped=dataset.skipped + lacking)
    update = BatchUpdate(contents, replace(batch, dataset=dataset), fingerprints=None)
    update.apply()
    SplitRule.of(0, contents.sources, contents.records).check(settings)
    if not settings.prune and (loss := describe_loss(path, update)):
        raise CapError(loss)
    notice(contents.describe_split(dataset.split_from))
    plan = make_plan(path, contents.present, old, contents.shard_size(0))
    return contents.build_index(plan.id, plan.folder.name, old)


def _keys(images: Sequence[Entry] | Sequence[ImageRecord], source: FeatureSource, total: int) -> dict[str, str]:
    """The source's key for each file that has one. The others are named."""
    names = list(source.counts)
    files = [image.file for image in images]

    def matched(ids: Sequence[int | str | None]) -> dict[str, str]:
        found = zip(names, match_names(names, files, ids), strict=True)
        return {files[rows[0]]: name for name, rows in found if len(rows) == 1}

    # A source names all its images by id, or all by file: Flickr30k's are numbered like its files, not like its ids.
    keys = max(matched([image.id for image in images]), matched(()), key=len)
    lacking = [file for file in files if file not in keys]
    problem = f"{source.path}: has no features for {len(lacking):,} of {total:,} images: {short_list(lacking)}."
    require(
        len(lacking) < total and not too_many_failures(len(lacking), total),
        f"{problem} Its ids look like {short_list(names, 2)}. Give all its parts in one folder.",
    )
    if lacking:
        notice(problem)
    return keys


def _fill(missing: dict[Path, list[ImageRecord]], source: FeatureSource, features: FeatureSet, total: int) -> None:
    images = [image for members in missing.values() for image in members]
    most = features.provenance.objects
    keys = _keys(images, source, total)
    boxes = sum(min(source.counts[key], most) for key in keys.values())
    require_space(
        next(iter(missing)).parent, 2 * source.channels * boxes, "importing", "Make room, or lower --objects."
    )
    with Progress("importing", len(images)) as progress:
        for stem, members in missing.items():
            with writing_shard(stem, len(members), features.compression) as writer:
                for row, image in enumerate(members):
                    arrays = pad_regions([source.read(keys.get(image.file)).best(most)], most)
                    writer.put([row], to_float16(arrays, [f"{source.path}, image {image.file}"]))
                    progress.advance()
