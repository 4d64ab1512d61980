"""`cap extract` and `cap add`: from a folder to a store, doing only what is missing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..core.console import notice, warn
from ..core.device import choose_device, device_name
from ..core.errors import CapError, shell_command, short_list
from ..core.files import digest
from ..core.ranks import join
from ..core.settings import parse_part
from ..core.store import FeatureStore
from ..core.store.index import Index
from ..core.store.index_file import shard_folder
from . import estimate
from .contents.contents import Contents
from .filling import StoreFiller
from .parts.names import find_names_once
from .parts.notes import PartNotes
from .parts.part import Part, Share
from .request import ExtractRequest, Proposal
from .sets import SetUpdate, choose_new_networks, plan_sets
from .settings import ExtractSettings
from .shards.index_update import existing_index, index_lock, lock_for_writing
from .shards.integrity import remove_damaged, trust_new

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
    device = choose_device(request.settings.device)
    share = Share(*parse_part(request.settings.part), join(device))
    if share.is_all:
        return _update_alone(request, device)
    return _update_with_others(request, device, share)


def _update_alone(request: ExtractRequest, device: torch.device) -> FeatureStore:
    path = request.store
    # The folder is read before the store is locked, so that a mistake in it leaves nothing behind.
    seen = _version_of(path)
    old = existing_index(path, request.settings.overwrite)
    _refuse_hopeless(request, old, 1)  # checks the flags, too
    proposal = request.propose(old)
    _refuse_hopeless(request, old, len(proposal.contents.present))

    with lock_for_writing(path, "alone", overwrite=request.settings.overwrite) as old:
        if _version_of(path) != seen:
            proposal = request.propose(old)
        with index_lock(path):
            _accept(request, proposal)
        filler = _fill(request, old, proposal, _load_sets(request, old, device), device)
        with index_lock(path):
            return _commit(request, old, proposal, filler)


def _update_with_others(request: ExtractRequest, device: torch.device, share: Share) -> FeatureStore | None:
    """Works ahead on a share of the shards. The last part then does what one process would, and finds it done."""
    path = request.store
    ranks = share.ranks
    notes = PartNotes(shard_folder(path))
    find_names = partial(find_names_once, notes.folder)
    seen = _version_of(path)
    old = existing_index(path, request.settings.overwrite)
    _refuse_hopeless(request, old, 1)
    part = Part(path, old, request.read(old, find_names), share)
    _refuse_hopeless(request, old, part.all_images)

    job = _job_name(request, part)
    with lock_for_writing(path, job, share.process, overwrite=request.settings.overwrite) as old:
        if _version_of(path) != seen:
            part = Part(path, old, request.read(old, find_names), share)
        with index_lock(path):
            notes.reopen(share.part)
            remove_damaged(shard_folder(path), verify=False)
        sets = _load_sets(request, old, device)
        ranks.barrier()
        part.work(sets, device)
        ranks.barrier()
        awaited = []
        if ranks.first:
            with index_lock(path):
                trust_new(shard_folder(path))
                awaited = notes.close(share.part, share.parts, part.task(sets))
                if not awaited:
                    proposal = request.propose(old)
                    _accept(request, proposal)
                    _commit(request, old, proposal, _fill(request, old, proposal, sets, device))
        if awaited := ranks.gather(awaited)[0]:
            others = short_list((f"{number + 1}/{share.parts}" for number in awaited), 8)
            notice(f"This part is done. The last to end writes the index. Still to end, with the same flags: {others}.")
            return None
        return FeatureStore(path)


def _refuse_hopeless(request: ExtractRequest, old: Index | None, images: int) -> None:
    choices = choose_new_networks(request.settings, old)
    estimate.refuse_hopeless(shard_folder(request.store), choices, images, request.settings.compress)


def _accept(request: ExtractRequest, proposal: Proposal) -> None:
    """Says what the command will do, or refuses it. Call it under the index's lock."""
    for text in proposal.notices:
        notice(text)
    if proposal.warning:
        warn(proposal.warning)
    if proposal.loss:
        raise CapError(proposal.loss)
    proposal.fingerprints.save()
    remove_damaged(shard_folder(request.store), verify=request.settings.verify)


def _load_sets(request: ExtractRequest, old: Index | None, device: torch.device) -> list[SetUpdate]:
    notice(f"Extracting on {device_name(device)}.")
    return plan_sets(request.settings, old, device, adding=request.adding)


def _fill(
    request: ExtractRequest, old: Index | None, proposal: Proposal, sets: list[SetUpdate], device: torch.device
) -> StoreFiller:
    filler = StoreFiller(request.store, old, proposal, sets, device, prune=request.settings.prune)
    filler.fill()
    return filler


def _commit(request: ExtractRequest, old: Index | None, proposal: Proposal, filler: StoreFiller) -> FeatureStore:
    store = filler.commit()
    _report(request.store, proposal.contents, proposal.source, old)
    return store


def _version_of(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def _job_name(request: ExtractRequest, part: Part) -> str:
    """Equal for the parts of one command, wherever their machines have the files."""
    flags = replace(request.settings, part=None, device="auto", images=None, weights=None, detector_weights=None)
    return digest([str(flags), request.adding, part.share.parts, part.names_digest])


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
