"""One process's share of an extraction. It reads no image but its own, and writes nothing that the index names.

Which shard an image will be in depends on the content of all files. A part guesses it from their names, which is
right unless files were renamed or removed. A wrong guess costs a copy of the features, and never a wrong store.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ...core.files import digest
from ...core.ranks import Ranks
from ...core.store.index import Index, SkippedImage
from ...core.store.records import ImageRecord
from ..contents.contents import Contents
from ..contents.losses import refuse_unreadable
from ..filling import ShardFiller, as_skipped
from ..request import Reading
from ..sets import SetUpdate
from ..shards.plan import ShardPlan, make_plan
from .notes import PartNotes


@dataclass(frozen=True)
class Share:
    """Parts take the shards in turn, and the ranks of a part take its shards in turn."""

    part: int  # from 0
    parts: int
    ranks: Ranks

    @property
    def process(self) -> int:
        return self.part + self.parts * self.ranks.rank

    @property
    def processes(self) -> int:
        return self.parts * self.ranks.count

    @property
    def is_all(self) -> bool:
        return self.processes == 1


class Part:
    def __init__(self, path: Path, old: Index | None, reading: Reading, share: Share) -> None:
        batch = reading.batch
        self.share = share
        self._path = path
        self._old = old
        self._fingerprints = reading.fingerprints
        self._source = batch.number if batch else 0
        self._contents = Contents(sources=reading.sources)
        self._root = Path(reading.sources[self._source].root or "")

        names = [entry.file for entry in batch.dataset.images] if batch else []
        stored = reading.contents.present
        here = [record for record in stored if Path(reading.sources[record.source].root or "") == self._root]
        known = {record.file for record in here}
        new = [ImageRecord(source=self._source, file=name, checksum="") for name in names if name not in known]
        listed = set(names)
        self._listed = {*new, *(record for record in here if record.file in listed)}
        self._plan = make_plan(path, stored + new, old, self._contents.shard_size(self._source))
        self.all_images = len(stored) + len(new)
        self.names_digest = digest(names)

    def task(self, sets: Sequence[SetUpdate]) -> str:
        """Equal for parts whose work adds up to the whole."""
        networks = sorted(update.features.provenance.fingerprint() for update in sets)
        stored = self._old and self._old.checksums
        return digest([self.share.parts, self.names_digest, stored, networks, self._contents.shard_size(self._source)])

    def work(self, sets: Sequence[SetUpdate], device: torch.device) -> None:
        filler = ShardFiller(self._path, self._old, self._contents, sets, device)

        def needs_reading(images: Sequence[ImageRecord]) -> bool:
            return not self._listed.isdisjoint(images) or not all(filler.has_all(update, images) for update in sets)

        own = list(self._plan.shards.items())[self.share.process :: self.share.processes]
        plan, unreadable = self._read_images({number: images for number, images in own if needs_reading(images)})

        def check(failed: list[SkippedImage]) -> None:
            refuse_unreadable(self._root, unreadable + failed, self.all_images)

        check([])
        provisional = plan.provisional()
        unfinished = filler.missing(plan)
        work = {
            number: [
                update
                for update in updates
                if update in unfinished[number] and not filler.has_all(update, plan.shards[number])
            ]
            for number, updates in filler.missing(provisional).items()
        }
        filler.write(provisional, work, check)

    def _read_images(self, shards: dict[int, list[ImageRecord]]) -> tuple[ShardPlan, list[SkippedImage]]:
        """A plan of these shards with the files' real checksums, and the listed files that are no images."""
        notes = PartNotes(self._plan.folder)
        process = f"{self.share.process}-of-{self.share.processes}"
        notes.teach(self._fingerprints, self._contents.sources, process)
        images = [image for members in shards.values() for image in members]
        paths = [self._contents.path_of(image) for image in images]
        found = dict(zip(images, self._fingerprints.of(paths), strict=True))
        readable = {
            number: {image: found[image] for image in members if not found[image].fault}
            for number, members in shards.items()
        }
        notes.write_images(process, readable)
        planned = {
            number: [replace(image, checksum=file.checksum) for image, file in members.items()]
            for number, members in readable.items()
        }
        faults = {image: file.fault for image, file in found.items() if file.fault and image in self._listed}
        return replace(self._plan, shards=planned), as_skipped(faults)
