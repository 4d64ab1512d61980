"""`cap extract`: from a data set's folder to a store, doing only what is missing."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from ..core.console import Progress, notice
from ..core.device import choose_device, device_name
from ..core.errors import require, require_choice
from ..core.files import digest
from ..core.limits import free_space, require_space
from ..core.ranks import join
from ..core.settings import parse_part, refuse_unknown
from ..core.store import FeatureStore
from ..core.store.index import Index, SkippedImage
from ..core.store.index_file import shard_folder
from ..core.store.shards import ShardReader
from ..dataset.dataset import Dataset, find_dataset
from ..dataset.packed import is_packed
from ..vision.batching import PreparedImage, prepare
from ..vision.images import UnreadableImage
from . import estimate
from .concepts import concept_set
from .importers.importing import imported_set
from .sets import SetUpdate, set_updates
from .settings import PRESETS, ExtractSettings
from .shards.checksums import Checksums
from .shards.index_update import (
    build_index,
    check_failures,
    commit,
    existing_index,
    index_lock,
    lock_for_writing,
    unreadable_in,
)
from .shards.integrity import remove_damaged, trust_new
from .shards.plan import ShardPlan, finished, make_plan, refuse_losses
from .shards.writer import fill_shards

_MOST_NAMED = 20
_MOST_BYTES_AN_IMAGE = 16e6  # with this much free for each, nothing needs measuring


def extract(
    dataset: str | Path = "data/coco",
    *,
    out: str | Path | None = None,
    annotations: Sequence[str | Path] = (),
    preset: str | None = None,
    **options: Any,
) -> FeatureStore | None:
    """Extracts the folder `dataset` into the store `out`, by default `data/<folder name>.h5`.

    `options` are the flags of `cap extract`. Returns None only where other parts (`part="I/N"`) are unfinished.
    """
    path, found, settings = _begin(dataset, out, annotations, preset, options)
    device = choose_device(settings.device)
    notice(f"Extracting on {device_name(device)}.")
    ranks = join(device)
    part, parts = parse_part(settings.part)
    for text in found.notices:
        notice(text)
    estimate.refuse_hopeless(path, found, settings, device)
    job = digest([str(asdict(replace(settings, part=None, device="auto"))), str(found.root), parts])
    share = slice(part + parts * ranks.rank, None, parts * ranks.count)
    with lock_for_writing(path, job, share.start, overwrite=settings.overwrite) as old:
        if not settings.prune:
            refuse_losses(path, found, old, limited=settings.limit is not None)
        jobs = set_updates(settings, old, device)
        plan = _plan(path, found, old, settings, first=ranks.first)
        ranks.barrier()
        _fill(plan, jobs, list(plan.shards)[share], settings, device)
        ranks.barrier()
        with index_lock(path):
            whole = all(finished(job.stem(plan, number)) for job in jobs for number in plan.shards)
            if whole and ranks.first:
                _finish(plan, jobs, old, Path(dataset), settings, device)
        return FeatureStore(path) if ranks.gather(whole)[0] else None


def dry_run(
    dataset: str | Path, *, out: Path | None, annotations: Sequence[Path], preset: str | None, **options: Any
) -> dict[str, Any]:
    path, found, settings = _begin(dataset, out, annotations, preset, options)
    return estimate.survey(path, found, settings, choose_device(settings.device))


def _begin(
    dataset: str | Path,
    out: str | Path | None,
    annotations: Sequence[str | Path],
    preset: str | None,
    options: dict[str, Any],
) -> tuple[Path, Dataset, ExtractSettings]:
    refuse_unknown(options, ExtractSettings.names(), "extract")
    if preset:
        require_choice("--preset", preset, PRESETS)
    settings, folder = ExtractSettings(**{**PRESETS.get(preset or "", {}), **options}), Path(dataset)
    require(
        folder.is_dir() or (is_packed(folder) and folder.exists()) or (annotations and settings.images),
        f"{folder}: no such folder. Name the folder with your photographs and captions, or run `cap download`.",
    )
    found = find_dataset(
        folder,
        settings,
        annotations=[Path(file) for file in annotations],
        images=settings.images,
        limit=settings.limit,
    )
    return (
        Path(out or Path("data") / f"{folder.stem if folder.is_file() else folder.resolve().name}.h5"),
        found,
        settings,
    )


def _plan(path: Path, dataset: Dataset, old: Index | None, settings: ExtractSettings, *, first: bool) -> ShardPlan:
    cache = Checksums(shard_folder(path))
    checksums = cache.of(dataset.root, [image.file for image in dataset.images])
    with index_lock(path):
        cache.save()
        remove_damaged(shard_folder(path), verify=settings.verify and first)
    if warning := estimate.duplicates_notice(dataset, checksums):
        notice(warning)
    return make_plan(path, dataset, checksums, old, shard_size=settings.shard_size)


def _is_done(plan: ShardPlan, job: SetUpdate, number: int) -> bool:
    """Whether the shard is there, and lacks no photograph that failed for a passing cause and can now be read."""
    path = finished(job.stem(plan, number))
    if path is None:
        return False
    for place, reason in ShardReader(path).skipped.items():
        photograph = plan.dataset.root / plan.shards[number][place].file
        if UnreadableImage.may_pass(reason) and isinstance(prepare(str(photograph), photograph, []), PreparedImage):
            return False
    return True


def _fill(
    plan: ShardPlan, jobs: list[SetUpdate], numbers: list[int], settings: ExtractSettings, device: torch.device
) -> None:
    pending_sets = {number: [job for job in jobs if not _is_done(plan, job, number)] for number in numbers}
    work = {number: pending for number, pending in pending_sets.items() if pending}
    paths = {number: [plan.dataset.root / image.file for image in plan.shards[number]] for number in work}
    total = sum(map(len, paths.values()))
    if free_space(plan.folder) < total * _MOST_BYTES_AN_IMAGE:
        needed = total * estimate.concept_bytes(settings)
        for job in jobs:
            if own := [path for number in work if job in work[number] for path in paths[number]]:
                needed += len(own) * estimate.stored_bytes(job.loaded(plan, device), own, job.features.compression)
        require_space(plan.folder, needed, "extracting", estimate.SPACE_REMEDY)
    unreadable: list[SkippedImage] = []
    with Progress("extracting", total) as progress:
        for number, pending in work.items():
            targets = [(job.stem(plan, number), job.loaded(plan, device), job.features.compression) for job in pending]
            unreadable += unreadable_in(plan, number, fill_shards(paths[number], targets, progress.advance))
            check_failures(plan, unreadable)
    with index_lock(plan.path):
        trust_new(plan.folder)


def _finish(
    plan: ShardPlan,
    jobs: list[SetUpdate],
    old: Index | None,
    folder: Path,
    settings: ExtractSettings,
    device: torch.device,
) -> None:
    """Brings the imported sets and the concepts up to date, and writes the index."""
    sets = [job.features.over(filter(None, (finished(job.stem(plan, n)) for n in plan.shards))) for job in jobs]
    unreadable = [
        image
        for number, shard in zip(plan.shards, sets[0].shards, strict=True)
        for image in unreadable_in(plan, number, ShardReader(plan.folder / shard.name).skipped)
    ]
    check_failures(plan, unreadable)
    index, earlier = build_index(plan, unreadable, folder=folder), list(old.sets.values()) if old else []
    sets += [imported_set(plan.path, index, features) for features in earlier if features.provenance.imported]

    # Another part may have fitted the concepts a moment ago.
    written = existing_index(plan.path, settings.overwrite)
    latest = written.sets if written else {}
    draft = FeatureStore(plan.path, _index=replace(index, sets=latest | {each.name: each for each in sets}))
    counts = {each.provenance.source: each.provenance.concepts for each in earlier if each.kind == "concepts"}
    if settings.concepts:
        counts[sets[0].name] = settings.concepts
    sets += filter(None, [concept_set(draft, draft.sets[name], count, device) for name, count in counts.items()])
    commit(plan.path, index, sets)

    for image in index.skipped[:_MOST_NAMED]:
        notice(f"Skipped {image.file}: {image.reason}.")
    if len(index.skipped) > _MOST_NAMED:
        notice(f"Skipped {len(index.skipped):,} in all; `cap info {plan.path}` lists them.")
