"""Writing the shards that a store lacks, and then its index."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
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
from .contents.contents import Contents
from .contents.losses import refuse_unreadable
from .contents.sources import add_command
from .importers.importing import imported_set
from .parts.notes import PartNotes
from .request import Proposal
from .sets import SetUpdate
from .shards.index_update import commit
from .shards.integrity import trust_new
from .shards.plan import ShardListing, ShardPlan, make_plan
from .shards.reuse import KnownFeatures
from .shards.writer import ShardTarget, fill_shards

_MAX_BYTES_AN_IMAGE = 16e6  # with this much free for each, nothing needs measuring

Work = dict[int, list[SetUpdate]]  # by a shard's number, the sets that lack it


class ShardFiller:
    """Writes shards from what is known already, and otherwise from the images."""

    def __init__(
        self, path: Path, old: Index | None, contents: Contents, sets: Sequence[SetUpdate], device: torch.device
    ) -> None:
        self.known = {update.features.name: KnownFeatures(path, old, update.features) for update in sets}
        self._path = path
        self._contents = contents
        self._sets = sets
        self._device = device

    def missing(self, plan: ShardPlan) -> Work:
        listing = ShardListing(plan.folder)
        return {
            number: [update for update in self._sets if not listing.find(plan.stem(update.features, number))]
            for number in plan.shards
        }

    def write(self, plan: ShardPlan, work: Work, check: Callable[[list[SkippedImage]], None]) -> None:
        """After each shard, `check` is given all images that could not be decoded."""
        work = {number: updates for number, updates in work.items() if updates}
        total = sum(len(plan.shards[number]) for number in work)
        if free_space(plan.folder) < total * _MAX_BYTES_AN_IMAGE:
            require_space(plan.folder, self._measure_space(plan, work), "extracting", estimate.SPACE_REMEDY)
        failed: dict[ImageRecord, str] = {}
        with Progress("extracting", total) as progress:
            for number, updates in work.items():
                images = plan.shards[number]
                paths = [self._contents.path_of(image) for image in images]
                targets = [self._target(plan, update, number) for update in updates]
                reasons = fill_shards(paths, targets, progress.advance)
                failed |= {images[place]: reason for place, reason in reasons.items()}
                check(as_skipped(failed))

    def has_all(self, update: SetUpdate, images: Sequence[ImageRecord]) -> bool:
        known = self.known[update.features.name]
        return all(known.in_store(image.checksum) for image in images)

    def _target(self, plan: ShardPlan, update: SetUpdate, number: int) -> ShardTarget:
        images = plan.shards[number]
        known = self.known[update.features.name]
        return ShardTarget(
            stem=plan.stem(update.features, number),
            network=None if self.has_all(update, images) else update.load(self._path, self._device),
            compression=update.features.compression,
            known=lambda place: known.get(images[place].checksum),
        )

    def _measure_space(self, plan: ShardPlan, work: Work) -> float:
        needed = 0.0
        for update in self._sets:
            features = update.features
            images = [image for number, updates in work.items() if update in updates for image in plan.shards[number]]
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


class StoreFiller:
    """Brings a store to what a proposal says."""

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
        self._shards = ShardFiller(path, old, self._contents, sets, device)
        self._handle_missing_files(proposal, prune=prune)
        shard_size = self._contents.shard_size(proposal.source)
        self._plan = make_plan(path, self._contents.present, old, shard_size, proposal.unreadable)

    def fill(self) -> None:
        self._take_from_parts()
        check = partial(refuse_unreadable, self._root, total=len(self._contents.present))
        self._shards.write(self._plan, self._shards.missing(self._plan), check)

    def commit(self) -> FeatureStore:
        """Brings the imported sets and the concepts up to date, and writes the index. Call it under its lock."""
        plan = self._plan
        trust_new(plan.folder)
        sets = [plan.assemble(update.features) for update in self._sets]
        self._skip_failed(sets[0])
        sets = [replace(features, shards=[shard for shard in features.shards if shard.rows]) for features in sets]
        index = self._contents.build_index(plan.id, plan.folder.name, self._old)
        earlier = self._old.sets.values() if self._old else []
        sets += [imported_set(self._path, index, features) for features in earlier if features.provenance.imported]

        latest = (self._old.sets if self._old else {}) | {features.name: features for features in sets}
        draft = FeatureStore(self._path, _index=replace(index, sets=latest))
        concepts = [concept_set(draft, grid, grid.concepts, self._device) for grid in sets if grid.concepts]
        return commit(self._path, index, [*sets, *filter(None, concepts)])

    def _handle_missing_files(self, proposal: Proposal, *, prune: bool) -> None:
        """An image whose file has gone or changed is fine until its features must be computed."""
        contents = self._contents
        known = self._shards.known.values()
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

    def _take_from_parts(self) -> None:
        """Their shards need only a new name. From one that was planned otherwise, the rows are copied."""
        plan = self._plan
        noted = PartNotes(plan.folder).shards()
        for update in self._sets if noted else ():
            plan.adopt(update.features)
            listing = ShardListing(plan.folder)
            spare = {}
            for number, images in noted:
                stem = replace(plan, shards={number: images}).provisional().stem(update.features, number)
                if path := listing.find(stem):
                    spare[path] = [image.checksum for image in images]
            self._shards.known[update.features.name].add_spare_shards(spare)

    def _skip_failed(self, features: FeatureSet) -> None:
        """Takes out the images that could be fingerprinted but not decoded whole. The next command tries them again."""
        failed = {}
        for images, shard in zip(self._plan.shards.values(), features.shards, strict=True):
            if shard.rows < len(images):
                reasons = ShardReader(self._plan.folder / shard.name).skipped
                failed |= {images[place]: reason for place, reason in reasons.items()}
        refuse_unreadable(self._root, as_skipped(failed), len(self._contents.present))
        self._contents.skipped += as_skipped(failed)
        self._contents.remove(failed)


def as_skipped(failed: dict[ImageRecord, str]) -> list[SkippedImage]:
    return [SkippedImage(image.file, reason, image.split, image.source) for image, reason in failed.items()]
