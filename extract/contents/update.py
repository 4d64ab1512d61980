"""Applies a batch to a store's contents. Only what a source says differently from last time changes an image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...core.store.index import HELD_OUT, SkippedImage
from ...core.store.near_duplicates import UNKNOWN, are_copies, as_array
from ...core.store.records import ImageRecord, Mention, hash_captions
from ...dataset import Entry
from ...dataset.packed import image_exists
from .captions import REMOVED, update_captions
from .changes import Changes
from .contents import Contents
from .fingerprints import Fingerprint, Fingerprints
from .groups import find_groups
from .matching import Matcher
from .sources import Batch
from .splitting import SplitRule, assign_splits


class BatchUpdate:
    def __init__(self, contents: Contents, batch: Batch, fingerprints: Fingerprints | None) -> None:
        """There are no `fingerprints` where features are imported without their images."""
        self.contents = contents
        self.batch = batch
        self.images_before = sum(record.source == batch.number for record in contents.present)
        self.unreadable: list[SkippedImage] = []
        self.unlisted: list[ImageRecord] = []  # the source's images that it no longer has
        self.overwritten: list[ImageRecord] = []  # those whose files now show something else
        self.misplaced: list[ImageRecord] = []  # files that show something else than their reviewer saw
        self._reviewed: dict[ImageRecord, str] = {}  # the checksum of what the reviewer saw
        self._changes = contents.changes
        self._fingerprints = fingerprints
        self._inherited: dict[ImageRecord, str | None] = {}
        self._restated: dict[ImageRecord, Mention | None] = {}  # each with what the source said before
        self._successors: dict[ImageRecord, ImageRecord] = {}

    def apply(self, *, resplit: bool = False) -> None:
        contents = self.contents
        contents.sources = self.batch.sources
        self._sign_older_images()
        found = self._read_files()
        pairs = self._match(found)
        self._drop_reviews_of_other_images(pairs)
        self._handle_unmatched(found, set(pairs.values()))
        for new in found:
            self._take(new, pairs.get(new))
        # An image that replaced another takes its row, so the other shards stay as they are.
        contents.records = [self._successors.get(record, record) for record in contents.records]
        contents.records += self._successors
        contents.groups = find_groups(contents.records)
        self._update_splits(resplit=resplit)
        self._update_skipped()
        if self.batch.number == 0 and not self.batch.adding:
            contents.karpathy = self.batch.dataset.karpathy
        contents.karpathy = contents.karpathy and all(map(_keeps_benchmark, contents.present))

    def _measure(self, paths: Sequence[Path]) -> list[Fingerprint]:
        return self._fingerprints.of(paths) if self._fingerprints else [Fingerprint()] * len(paths)

    def _sign_older_images(self) -> None:
        """Gives a signature to each image that lacks one and is still where it was."""
        unsigned = [record for record in self.contents.present if record.checksum and record.signature == UNKNOWN]
        paths = [self.contents.path_of(record) for record in unsigned]
        for record, fingerprint in zip(unsigned, self._measure(paths), strict=True):
            if fingerprint.checksum == record.checksum:
                record.signature = fingerprint.signature

    def _read_files(self) -> list[ImageRecord]:
        """A new record for each readable file of the batch."""
        dataset = self.batch.dataset
        fingerprints = self._measure([dataset.root / entry.file for entry in dataset.images])
        group_column = (self.contents.sources[0].flags or {}).get("group_column")
        found = []
        for entry, fingerprint in zip(dataset.images, fingerprints, strict=True):
            if fingerprint.fault:
                self.unreadable.append(SkippedImage(entry.file, fingerprint.fault, entry.split, self.batch.number))
            else:
                found.append(_record_of(entry, fingerprint, self.batch.number, group_column))
                if entry.review and entry.review.checksum and fingerprint.checksum:
                    self._reviewed[found[-1]] = entry.review.checksum
        return found

    def _drop_reviews_of_other_images(self, pairs: Mapping[ImageRecord, ImageRecord]) -> None:
        """A folder may hold new images under the names that an earlier review gives."""
        number = self.batch.number
        for new, seen in self._reviewed.items():
            record = pairs.get(new)
            if seen == new.checksum or (record and _was_saved_again(record, new, seen)):
                continue
            self.misplaced.append(new)
            new.captions = ()
            new.checked_at = 0
            new.columns = {}
            new.group = None
            new.mentions = {number: Mention(new.file, "")}

    @property
    def fits_no_review(self) -> bool:
        return 0 < len(self.misplaced) == len(self._reviewed)

    def _match(self, found: Sequence[ImageRecord]) -> Mapping[ImageRecord, ImageRecord]:
        files = {record.file for record in found}

        def is_vacated(record: ImageRecord) -> bool:
            overwritten = self._lies_here(record) and record.file in files
            return not record.present or overwritten or self._is_followed(record) or not self._exists(record)

        def may_change_content(record: ImageRecord) -> bool:
            # A folder that is used for one batch after another has new images under old names.
            return record.present and self._lies_here(record) and (not self.batch.adding or record.signature == UNKNOWN)

        matcher = Matcher(found, self.contents.records)
        matcher.by_content(self.batch.number)
        matcher.by_likeness(is_vacated)
        matcher.by_key(lambda record: record.file, may_change_content)
        matcher.by_key(lambda record: record.id, may_change_content)
        return matcher.pairs

    def _lies_here(self, record: ImageRecord) -> bool:
        return self.contents.sources[record.source].root == self.batch.source.root

    def _is_followed(self, record: ImageRecord) -> bool:
        """Whether the image leaves the store if the batch lacks it."""
        if self.batch.adding or not self._lies_here(record):
            return False
        return record.source == self.batch.number or not self._exists(record)

    def _exists(self, record: ImageRecord) -> bool:
        return image_exists(self.contents.path_of(record))

    def _handle_unmatched(self, found: Sequence[ImageRecord], matched: set[ImageRecord]) -> None:
        by_file = {record.file: record for record in found}
        gone = []
        for record in self.contents.present:
            if record in matched:
                continue
            if self._is_followed(record):
                self.unlisted.append(record)
                if not self._find_elsewhere(record):
                    gone.append(record)
            elif self._lies_here(record) and record.file in by_file:
                self._give_up_name(record, by_file[record.file])
        self.contents.remove(gone)

    def _give_up_name(self, record: ImageRecord, new: ImageRecord) -> None:
        """`cap add` found another image in this one's place. Both get a row."""
        batch = self.batch
        self._inherited[new] = record.split  # it may be an edit of the same picture
        is_recorded = batch.source.annotations and not batch.insists
        if is_recorded and record.mentions.get(batch.number) == new.mentions[batch.number]:
            new.captions = ()  # they were written for the earlier image
            new.by_model = False
        record.file += " (replaced)"  # or it would be shown as the other image

    def _find_elsewhere(self, record: ImageRecord) -> bool:
        """Hands the image to another source that still has it."""
        for number, mention in record.mentions.items():
            path = Path(self.contents.sources[number].root or "") / mention.file
            if number != self.batch.number and self._measure([path])[0].checksum == record.checksum:
                record.source = number
                record.file = mention.file
                return True
        return False

    def _take(self, new: ImageRecord, record: ImageRecord | None) -> None:
        """Adds the file `new`, or lets it update the `record` of its image."""
        if record is None:
            self.contents.records.append(new)
            self._changes.added.append(new)
            return
        number = self.batch.number
        returning = not record.present
        if record.checksum != new.checksum and not returning:
            record = self._change_content(record, new)
        if returning:
            self._changes.added.append(record)
        self._update_place(record, new)
        record.present = True
        record.group = new.group if number == record.source else new.group or record.group
        record.columns = {**record.columns, **new.columns}
        before = record.mentions.get(number)
        update_captions(record, new, self.batch, Changes() if returning else self._changes)
        record.mentions[number] = new.mentions[number]
        if new.stated_split and new.stated_split != (before and before.split):
            self._restated[record] = before

    def _change_content(self, record: ImageRecord, new: ImageRecord) -> ImageRecord:
        """The record for an image's new content. Unless that is a copy, the old is remembered in case it comes back."""
        if not record.checksum:  # its features were imported, and this is the first sight of the image
            return record
        if not are_copies(*as_array([record.signature, new.signature])):
            successor = replace(record, mentions=dict(record.mentions))
            self._successors[record] = successor
            self.overwritten.append(successor)
            record.present = False
            record.shard = None
            record = successor
        self._changes.replaced.append(record)
        return record

    def _update_place(self, record: ImageRecord, new: ImageRecord) -> None:
        before = self.contents.path_of(record)
        if not record.present or not (self._lies_here(record) or self._exists(record)):
            record.source = new.source
        if self._lies_here(record):
            record.file = new.file
        if record.source == new.source and (new.source == 0 or record.id is None):
            record.id = new.id
        record.checksum = new.checksum
        record.signature = new.signature
        if record.present and self.contents.path_of(record) != before:
            self._changes.renamed.append(record)

    def _update_splits(self, *, resplit: bool) -> None:
        contents = self.contents
        before = {record: record.split for record in contents.present}
        by_model = [record for record in contents.present if record.by_model]
        if resplit:
            self._inherited.clear()
            for record in contents.records:
                record.split = None
        else:
            self._follow_new_content()
            self._move_restated()
        assign_splits(contents.records, contents.groups, contents.sources, self._inherited)
        self._changes.moved = [record for record, split in before.items() if split and split != record.split]
        self._changes.unused_captions = [record for record in by_model if not record.captions]
        self._changes.captioned = [record for record in self._changes.captioned if record.captions]

    def _follow_new_content(self) -> None:
        """A file that was overwritten with a copy of another image joins that image's split."""
        successors = set(self._successors.values())
        for group in self.contents.groups:
            splits = {record.split for record in group if record not in successors} - {None}
            for record in successors.intersection(group):
                if splits and record.split and record.split not in splits and not record.stated_split:
                    record.split = min(splits, key=lambda split: split == "train")

    def _move_restated(self) -> None:
        """A changed split in the annotations moves the image, and with it those of its group that state none."""
        rule = SplitRule.of(self.batch.number, self.contents.sources, self.contents.records)
        moved = set()
        for record, before in self._restated.items():
            stated = record.mentions[self.batch.number].split
            was_carved = stated == "train" and rule.may_hold_out(record.split)
            if record.split in (None, stated) or (was_carved and record.split != (before and before.split)):
                continue
            if self.batch.adding and before is None:  # a batch's split is meant for its new images
                self._changes.kept_splits.append(record)
                continue
            record.split = stated
            moved.add(record)
        for group in self.contents.groups:
            if leader := next((record for record in group if record in moved), None):
                for record in group:
                    if record.split and not record.stated_split:
                        record.split = leader.split

    def _update_skipped(self) -> None:
        number = self.batch.number
        splits = {record.file: record.split for record in self.contents.records if record.source == number}
        skipped = [SkippedImage(image.file, image.reason, image.split, number) for image in self.batch.dataset.skipped]
        own = [replace(image, split=image.split or splits.get(image.file)) for image in skipped + self.unreadable]
        paths = set(map(self.contents.path_of, self.contents.present)) if self.contents.skipped else set()
        others = [
            image
            for image in self.contents.skipped
            if image.source != number and self.contents.path_of(image) not in paths
        ]
        self.contents.skipped = sorted(others + own, key=lambda image: image.source)


def _record_of(entry: Entry, fingerprint: Fingerprint, source: int, group_column: str | None) -> ImageRecord:
    by_model = bool(entry.machine_captions) and not entry.captions
    captions = entry.machine_captions if by_model else entry.captions
    said = REMOVED if entry.removed else hash_captions(captions, "model" if by_model else "")
    return ImageRecord(
        source=source,
        file=entry.file,
        checksum=fingerprint.checksum,
        signature=fingerprint.signature,
        id=entry.id,
        group=entry.group or entry.columns.get(group_column or "") or None,
        captions=captions,
        by_model=by_model,
        author=source,
        checked_at=entry.review.checked_at if entry.review else 0,
        columns=entry.columns,
        mentions={source: Mention(entry.file, said, entry.split)},
    )


def _was_saved_again(record: ImageRecord, new: ImageRecord, seen: str) -> bool:
    """Whether `new` is a copy of the image `seen` in a review, now or when the store last took that review."""
    if record.checksum != new.checksum and not are_copies(*as_array([record.signature, new.signature])):
        return False
    said = new.mentions[new.source].captions
    return record.checksum == seen or any(mention.captions == said for mention in record.mentions.values())


def _keeps_benchmark(record: ImageRecord) -> bool:
    """Whether the image leaves the first source's val and test as they were published."""
    stated = record.mentions[0].split if 0 in record.mentions else None
    return record.split == stated or (record.split not in HELD_OUT and stated not in HELD_OUT)
