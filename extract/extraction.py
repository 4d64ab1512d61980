"""`cap extract` and `cap add`: from a folder to a store, doing only what is missing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.console import notice, warn
from ..core.device import choose_device, device_name
from ..core.errors import CapError, shell_command
from ..core.files import digest
from ..core.ranks import join
from ..core.settings import parse_part
from ..core.store import FeatureStore
from ..core.store.index import Index
from ..core.store.index_file import shard_folder
from . import estimate
from .contents.contents import Contents
from .filling import ShardFiller
from .request import ExtractRequest
from .sets import choose_new_networks, plan_sets
from .settings import ExtractSettings
from .shards.index_update import existing_index, index_lock, lock_for_writing
from .shards.integrity import remove_damaged

_MAX_NAMED = 20


def extract(
    dataset: str | Path | None = None,
    *,
    out: str | Path | None = None,
    annotations: Sequence[str | Path] = (),
    preset: str | None = None,
    **options: Any,
) -> FeatureStore | None:
    """Extracts the folder `dataset` into the store `out`, by default `data/<folder name>.h5`.

    `options` are the flags of `cap extract`; those left out are as the store records them. Without `dataset`, an
    existing store `out` keeps its images and captions. Returns None only where other parts (`part="I/N"`) are
    unfinished.
    """
    return update_store(ExtractRequest.to_extract(dataset, out, annotations, ExtractSettings.parse(preset, options)))


def add(
    store: str | Path, folder: str | Path, *, annotations: Sequence[str | Path] = (), **options: Any
) -> FeatureStore | None:
    """Adds the images in `folder` to `store`, with the store's own networks. `options` are the flags of `cap add`."""
    return update_store(ExtractRequest.to_add(store, folder, annotations, options))


def update_store(request: ExtractRequest) -> FeatureStore | None:
    path = request.store
    settings = request.settings
    device = choose_device(settings.device)
    ranks = join(device)
    part, parts = parse_part(settings.part)
    share = slice(part + parts * ranks.rank, None, parts * ranks.count)

    # The folder is read before the store is locked, so that a mistake in it leaves nothing behind.
    seen = _version_of(path)
    old = existing_index(path, settings.overwrite)
    choices = choose_new_networks(settings, old)
    estimate.refuse_hopeless(shard_folder(path), choices, 1, settings.compress)  # checks the flags, too
    proposal = request.propose(old)
    estimate.refuse_hopeless(shard_folder(path), choices, len(proposal.contents.present), settings.compress)

    with lock_for_writing(path, _job_name(request, parts), share.start, overwrite=settings.overwrite) as old:
        if _version_of(path) != seen:
            proposal = request.propose(old)
        for text in proposal.notices:
            notice(text)
        if proposal.warning:
            warn(proposal.warning)
        if proposal.loss:
            raise CapError(proposal.loss)
        with index_lock(path):
            proposal.fingerprints.save()
            remove_damaged(shard_folder(path), verify=settings.verify and ranks.first)
        notice(f"Extracting on {device_name(device)}.")
        sets = plan_sets(settings, old, device, adding=request.adding)
        ranks.barrier()
        filler = ShardFiller(path, old, proposal, sets, device, prune=settings.prune)
        filler.fill(share)
        ranks.barrier()
        with index_lock(path):
            whole = filler.is_finished()
            if whole and ranks.first:
                filler.commit(overwrite=settings.overwrite)
                _report(path, proposal.contents, proposal.source, old)
        return FeatureStore(path) if ranks.gather(whole)[0] else None


def _version_of(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def _job_name(request: ExtractRequest, parts: int) -> str:
    """Equal for the parts of one command."""
    files = [str(path.resolve()) for path in (request.folder, *request.annotations) if path]
    return digest([str(replace(request.settings, part=None, device="auto")), files, request.adding, parts])


def _report(path: Path, contents: Contents, source: int, old: Index | None) -> None:
    skipped = [image for image in contents.skipped if image.source == source]
    for image in skipped[:_MAX_NAMED]:
        warn(f"Skipped {image.file}: {image.reason}.")
    if len(skipped) > _MAX_NAMED:
        warn(f"Skipped {len(skipped):,} in all; `{shell_command('cap', 'info', path)}` lists them.")
    changes = contents.changes
    tell = warn if changes.removed or changes.moved or changes.lost_captions else notice
    for line in changes.describe(done=True) if old else []:
        tell(line)
