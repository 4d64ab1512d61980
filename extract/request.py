"""What a `cap extract` or `cap add` asks of a store, and what that would change. Nothing here writes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..core.errors import CapError, require, shell_command
from ..core.limits import free_space
from ..core.settings import refuse_unknown
from ..core.store.index import SPLITS, Index, Source
from ..core.store.index_file import read_index, shard_folder
from ..dataset.dataset import Dataset, find_dataset
from . import estimate
from .contents.contents import Contents
from .contents.fingerprints import Fingerprints
from .contents.losses import describe_loss, describe_misplaced, refuse_unreadable
from .contents.moves import recognise_move
from .contents.sources import Batch, given_flags, read_source
from .contents.splitting import SplitRule
from .contents.update import BatchUpdate
from .parts.notes import PartNotes
from .sets import choose_new_networks, extracted_sets
from .settings import DEFAULT_NETWORKS, ExtractSettings, FolderSettings
from .shards.index_update import existing_index

_DEFAULT_DATASET = Path("data/coco")


@dataclass(frozen=True)
class Reading:
    """A store's contents as they are, and what the command's folder says. No image has been read for it."""

    contents: Contents
    fingerprints: Fingerprints
    batch: Batch | None = None  # None leaves the store's images and captions as they are
    notices: Sequence[str] = ()

    @property
    def sources(self) -> list[Source]:
        return self.batch.sources if self.batch else self.contents.sources


@dataclass(frozen=True)
class Proposal:
    """A store's contents as they would be after the command."""

    contents: Contents
    fingerprints: Fingerprints
    source: int = 0  # the one that was read
    notices: Sequence[str] = ()
    loss: str | None = None  # why it needs --prune
    warning: str | None = None
    unreadable: Sequence[str] = ()  # files of that source


@dataclass(frozen=True)
class ExtractRequest:
    store: Path
    folder: Path | None  # None leaves the store's images and captions as they are
    annotations: Sequence[Path]
    settings: ExtractSettings
    adding: bool = False

    @classmethod
    def to_extract(
        cls,
        dataset: str | Path | None,
        out: str | Path | None,
        annotations: Sequence[str | Path],
        settings: ExtractSettings,
    ) -> Self:
        folder = Path(dataset or _DEFAULT_DATASET)
        store = Path(out or Path("data") / f"{folder.stem if folder.is_file() else folder.resolve().name}.h5")
        files = _as_paths(annotations)
        old = existing_index(store, settings.overwrite) if out and not dataset else None
        if old and old.sources[0].folder:
            reads = files or given_flags(settings) or settings.images or settings.limit or settings.resplit
            return cls(store, Path(old.sources[0].folder) if reads else None, files, settings)
        return cls(store, folder, files, settings)

    @classmethod
    def to_add(
        cls, store: str | Path, folder: str | Path, annotations: Sequence[str | Path], options: Mapping[str, Any]
    ) -> Self:
        refuse_unknown(options, [name for name in FolderSettings.names() if name != "overwrite"], "add")
        settings = ExtractSettings(**options)
        path = Path(store)
        start = shell_command("cap", "extract", folder, "--out", path)
        require(path.exists(), f"{path}: there is no feature store here. Check the path, or start one with: {start}")
        kinds = {features.kind for features in extracted_sets(read_index(path))}
        require(kinds, f"{path}: has no network that could compute a new image's features. Add one with `cap extract`.")
        require("grid" in kinds or not settings.weights, f"--weights: {path} has no backbone. Leave the flag out.")
        has_use = "objects" in kinds or not settings.detector_weights
        require(has_use, f"--detector-weights: {path} has no detector. Leave the flag out.")
        return cls(path, Path(folder), _as_paths(annotations), settings, adding=True)

    def read(self, old: Index | None, find: Callable[..., Dataset] = find_dataset) -> Reading:
        contents = Contents.of(old)
        fingerprints = Fingerprints(shard_folder(self.store), contents.records)
        if self.folder is None:
            return Reading(contents, fingerprints)
        batch = read_source(
            self.store,
            recognise_move(contents.sources, contents.records, self.folder, fingerprints),
            contents.records,
            self.folder,
            self.annotations,
            self.settings,
            adding=self.adding,
            find=find,
        )
        has_captions = any(record.captions for record in contents.records)
        finds_nothing = batch.guessed and has_captions and not batch.dataset.sources and not self.adding
        if self.settings.resplit and (finds_nothing or batch.sources[0].flags is None):
            raise CapError(
                f"--resplit: {self.store} does not record which splits came with its data. "
                f"Extract {batch.sources[0].folder} into it, and name the captions with --annotations."
            )
        if finds_nothing and not self.settings.prune:
            kept = f"Found no captions in {self.folder}, so {self.store} keeps its images and captions as they are."
            return Reading(contents, fingerprints, notices=[f"{kept} Name the captions with --annotations."])
        return Reading(contents, fingerprints, batch)

    def propose(self, old: Index | None) -> Proposal:
        reading = self.read(old)
        contents = reading.contents
        fingerprints = reading.fingerprints
        PartNotes(shard_folder(self.store)).teach(fingerprints, reading.sources)
        batch = reading.batch
        if batch is None:
            return Proposal(contents, fingerprints, notices=reading.notices)
        dataset = batch.dataset
        update = BatchUpdate(contents, batch, fingerprints)
        update.apply(resplit=self.settings.resplit)
        refuse_unreadable(dataset.root, update.unreadable, len(dataset.images))
        misplaced = describe_misplaced(update)
        if self.annotations and update.fits_no_review:
            raise CapError(misplaced)
        SplitRule.of(batch.number, contents.sources, contents.records).check(self.settings)
        notices = [*dataset.notices, contents.describe_split(dataset.split_from)]
        if torn := contents.describe_torn_groups():
            notices.append(torn)
        if old and not self.adding and not self.settings.resplit and _changes_shares(old, self.settings):
            command = shell_command("cap", "extract", "--out", self.store, "--resplit")
            notices.append(f"The new shares apply to new images only. To draw the split again: {command}")
        loss = None if self.settings.prune else describe_loss(self.store, update, limited=bool(self.settings.limit))
        unreadable = [image.file for image in update.unreadable]
        return Proposal(contents, fingerprints, batch.number, notices, loss, misplaced, unreadable)

    def survey(self) -> dict[str, Any]:
        """What `--dry-run` reports. It loads no network."""
        old = existing_index(self.store, self.settings.overwrite)
        choices = choose_new_networks(self.settings, old)
        costs = [choice.estimate() for choice in choices]
        proposal = self.propose(old)
        contents = proposal.contents
        images = contents.present
        splits = Counter(contents.shown_splits(images))
        new_bytes = sum(cost.bytes_per_image for cost in costs)
        if any(choice.kind == "grid" for choice in choices):
            concepts = self.settings.concepts
            new_bytes += estimate.concept_bytes(DEFAULT_NETWORKS["concepts"] if concepts is None else concepts)
        old_bytes = sum(map(estimate.uncompressed_bytes, old.sets.values())) if old else 0
        source = contents.sources[proposal.source]
        return {
            "store": str(self.store),
            "photographs": source.root,
            "annotations": source.found,
            "images": len(images),
            "captions": sum(len(image.captions) for image in images),
            "splits": {name: splits[name] for name in SPLITS if splits[name]},
            "skipped": [{"file": image.file, "reason": image.reason} for image in contents.skipped],
            "changes": contents.changes.counts(),
            "bytes": len(images) * new_bytes + len(contents.changes.added) * old_bytes,
            "exact": all(cost.exact for cost in costs),
            "free": free_space(shard_folder(self.store)),
            "notices": [
                *proposal.notices,
                *(contents.changes.describe(done=False) if old else []),
                *filter(None, [proposal.warning, proposal.loss]),
            ],
        }


def _as_paths(files: Sequence[str | Path] | Path) -> list[Path]:
    return [Path(files)] if isinstance(files, str | Path) else [Path(file) for file in files]


def _changes_shares(old: Index, settings: ExtractSettings) -> bool:
    recorded = old.sources[0].flags or {}
    return any(getattr(settings, name) not in (None, recorded.get(name)) for name in ("val_share", "test_share"))
