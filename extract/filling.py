"""Writing the shards that a store lacks, and then its index."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ..core.console import Progress
from ..core.errors import CapError, require, short_list
from ..core.limits import free_space, require_space
from ..core.store import FeatureStore
from ..core.store.index import FeatureSet, Index, SkippedImage
from ..core.store.records import ImageRecord
from ..core.store.shards import ShardReader
from ..dataset.entries import counted
from . import estimate
from .concepts import concept_set
from .contents.losses import refuse_unreadable
from .contents.sources import add_command
from .importers.importing import imported_set
from .request import Proposal
from .sets import SetUpdate
from .shards.index_update import commit, existing_index, index_lock
from .shards.integrity import trust_new
from .shards.plan import find_shard, make_plan
from .shards.reuse import KnownFeatures
from .shards.writer import ShardTarget, fill_shards

_MAX_BYTES_AN_IMAGE = 16e6  # with this much free for each, nothing needs measuring


class ShardFiller:
    def __init__(
        self,
        path: Path,
        old: Index | None,
        proposal: Proposal,
        sets: Sequence[SetUpdate],
        device: torch.device,
        *,
        prune: bool,
    ) -> None:
        self._path = path
        self._old = old
        self._contents = proposal.contents
        self._root = Path(self._contents.sources[proposal.source].root or "")
        self._sets = sets
        self._device = device
        self._known = {update.features.name: KnownFeatures(path, old, update.features) for update in sets}
        self._handle_missing_files(proposal, prune=prune)
        self._plan = make_plan(path, self._contents.present, old, self._contents.shard_size(proposal.source))

    def fill(self, share: slice) -> None:
        """Writes this process's share of the missing shards."""
        plan = self._plan
        work = {}
        for number in list(plan.shards)[share]:
            if missing := [update for update in self._sets if not find_shard(plan.stem(update.features, number))]:
                work[number] = missing
        total = sum(len(plan.shards[number]) for number in work)
        if free_space(plan.folder) < total * _MAX_BYTES_AN_IMAGE:
            require_space(plan.folder, self._measure_space(work), "extracting", estimate.SPACE_REMEDY)
        failed: dict[ImageRecord, str] = {}
        with Progress("extracting", total) as progress:
            for number, updates in work.items():
                images = plan.shards[number]
                paths = [self._contents.path_of(image) for image in images]
                reasons = fill_shards(paths, [self._target(update, number) for update in updates], progress.advance)
                failed |= {images[place]: reason for place, reason in reasons.items()}
                refuse_unreadable(self._root, _as_skipped(failed), len(self._contents.present))
        with index_lock(self._path):
            trust_new(plan.folder)

    def is_finished(self) -> bool:
        return all(self._plan.is_finished(update.features) for update in self._sets)

    def commit(self, *, overwrite: bool) -> None:
        """Brings the imported sets and the concepts up to date, and writes the index. Call it under its lock."""
        plan = self._plan
        sets = [plan.assemble(update.features) for update in self._sets]
        self._skip_failed(sets[0])
        sets = [replace(features, shards=[shard for shard in features.shards if shard.rows]) for features in sets]
        index = self._contents.build_index(plan.id, plan.folder.name, self._old)
        earlier = self._old.sets.values() if self._old else []
        sets += [imported_set(self._path, index, features) for features in earlier if features.provenance.imported]

        # Another part may have fitted the concepts a moment ago.
        written = existing_index(self._path, overwrite)
        latest = (written.sets if written else {}) | {features.name: features for features in sets}
        draft = FeatureStore(self._path, _index=replace(index, sets=latest))
        concepts = [concept_set(draft, grid, grid.concepts, self._device) for grid in sets if grid.concepts]
        commit(self._path, index, [*sets, *filter(None, concepts)])

    def _handle_missing_files(self, proposal: Proposal, *, prune: bool) -> None:
        """An image whose file has gone or changed is fine until its features must be computed."""
        contents = self._contents
        known = self._known.values()
        needed = [image for image in contents.present if not all(sets.in_store(image.checksum) for sets in known)]
        found = proposal.fingerprints.of([contents.path_of(image) for image in needed])
        missing = [image for image, file in zip(needed, found, strict=True) if file.checksum != image.checksum]
        if missing and not prune:
            source = contents.sources[missing[0].source]
            there = source.folder and Path(source.folder).exists()
            command = add_command(self._path, source.folder or "") if there else add_command(self._path, "NEW_PLACE")
            raise CapError(
                f"{source.root}: {counted(len(missing), 'image')} of the store must be read again, but the files have "
                f"gone or changed ({short_list((image.file for image in missing), 3)}). If they have moved or were "
                f"saved again, first run `{command}`. To remove them from the store, give --prune."
            )
        contents.remove(missing)
        require(contents.present, f"{self._path}: none of its images' files is left. Put them back.")

    def _target(self, update: SetUpdate, number: int) -> ShardTarget:
        images = self._plan.shards[number]
        known = self._known[update.features.name]
        only_copies = all(known.in_store(image.checksum) for image in images)
        return ShardTarget(
            stem=self._plan.stem(update.features, number),
            network=None if only_copies else update.load(self._path, self._device),
            compression=update.features.compression,
            known=lambda place: known.get(images[place].checksum),
        )

    def _measure_space(self, work: dict[int, list[SetUpdate]]) -> float:
        needed = 0.0
        for update in self._sets:
            features = update.features
            images = [
                image for number, updates in work.items() if update in updates for image in self._plan.shards[number]
            ]
            if rows := sum(shard.rows for shard in features.shards):
                image_bytes = sum(shard.size for shard in features.shards) / rows
            elif images:
                paths = [self._contents.path_of(image) for image in images]
                network = update.load(self._path, self._device)
                image_bytes = estimate.measure_stored_bytes(network, paths, features.compression)
            else:
                continue
            needed += len(images) * (image_bytes + estimate.concept_bytes(features.concepts))
        return needed

    def _skip_failed(self, features: FeatureSet) -> None:
        """Takes out the images that could be fingerprinted but not decoded whole. The next command tries them again."""
        failed = {}
        for images, shard in zip(self._plan.shards.values(), features.shards, strict=True):
            if shard.rows < len(images):
                reasons = ShardReader(self._plan.folder / shard.name).skipped
                failed |= {images[place]: reason for place, reason in reasons.items()}
        refuse_unreadable(self._root, _as_skipped(failed), len(self._contents.present))
        self._contents.skipped += _as_skipped(failed)
        self._contents.remove(failed)


def _as_skipped(failed: dict[ImageRecord, str]) -> list[SkippedImage]:
    return [SkippedImage(image.file, reason, image.split, image.source) for image, reason in failed.items()]
