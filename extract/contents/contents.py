"""A store's images and captions while a command changes them, and the index that follows from them."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from ...core.errors import short_list
from ...core.store.index import HELD_OUT, SPLITS, UNLABELLED, Index, SkippedImage, Source
from ...core.store.near_duplicates import as_array
from ...core.store.records import ImageRecord, read_records
from ...dataset.entries import counted
from .changes import Changes
from .groups import Group

_FIRST_FREE_ID = 10**9  # far above those of the published data sets, whose images may be added later


@dataclass
class Contents:
    sources: list[Source] = field(default_factory=list)
    records: list[ImageRecord] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    skipped: list[SkippedImage] = field(default_factory=list)
    karpathy: bool = False
    changes: Changes = field(default_factory=Changes)

    @classmethod
    def of(cls, index: Index | None) -> Self:
        if index is None:
            return cls()
        records = read_records(index)
        groups: dict[int, Group] = {}
        for record, number in zip(records, index.groups.tolist(), strict=False):
            groups.setdefault(number, []).append(record)
        return cls(list(index.sources), records, list(groups.values()), list(index.skipped), index.karpathy)

    @property
    def present(self) -> list[ImageRecord]:
        return [record for record in self.records if record.present]

    def path_of(self, record: ImageRecord | SkippedImage) -> Path:
        return Path(self.sources[record.source].root or "") / record.file

    def remove(self, records: Iterable[ImageRecord]) -> None:
        """The images lose their rows, but the store remembers them."""
        gone = dict.fromkeys(records)
        added = set(self.changes.added)
        for record in gone:
            record.present = False
            record.shard = None
        self.changes.removed += [record for record in gone if record not in added]
        self.changes.added = [record for record in self.changes.added if record not in gone]

    def shown_splits(self, records: Sequence[ImageRecord]) -> list[str]:
        """The splits as readers see them. A held-out image stays so without captions, or it could be trained on."""
        nothing_captioned = not any(record.captions for record in self.records)
        keeps_uncaptioned = (self.sources[0].flags or {}).get("uncaptioned")

        def show(record: ImageRecord) -> str:
            if record.split and (record.captions or record.split in HELD_OUT):
                return record.split
            # A folder without any captions is there to be captioned, as a test split is.
            return "test" if nothing_captioned and not keeps_uncaptioned and record.source == 0 else UNLABELLED

        return [show(record) for record in records]

    def shard_size(self, source: int) -> int | None:
        return ((self.sources[0].flags or {}) | (self.sources[source].flags or {})).get("shard_size")

    def describe_split(self, stated_by: Sequence[str]) -> str:
        """`stated_by` says where the data states a split."""
        counts = Counter(self.shown_splits(self.present))
        sizes = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS if counts[split] or split != UNLABELLED)
        if len(self.sources) > 1:
            return f"Split, over all of the store's sources: {sizes}."
        origins = list(stated_by)
        if any(record.split and record.split != record.stated_split for record in self.present):
            origins.append("a draw by the images' content (--val-share and --test-share set its shares)")
        return f"Split: {sizes}" + (f", from {' and '.join(origins)}." if origins else ".")

    def describe_torn_groups(self) -> str | None:
        """Names the groups that lie in several splits."""
        placed = ([record for record in group if record.present and record.split] for group in self.groups)
        torn = [group for group in placed if len({record.split for record in group}) > 1]
        if not torn:
            return None
        examples = ({record.split: record for record in group}.values() for group in torn)
        named = (" = ".join(f"{record.file} ({record.split})" for record in example) for example in examples)
        drawn = any(record.split != record.stated_split for group in torn for record in group)
        remedy = "`cap extract --resplit` joins them" if drawn else "The data's own split is kept"
        count = counted(len(torn), "group")
        return f"Duplicates or related images lie in different splits, in {count}: {short_list(named, 3)}. {remedy}."

    def build_index(self, store_id: str, folder: str, old: Index | None) -> Index:
        """An index without feature sets. Every image must have its shard."""
        records = sorted(self.present, key=lambda record: record.shard or 0)
        group_of = {record: number for number, group in enumerate(self.groups) for record in group}
        numbers: dict[int, int] = {}
        counts = [len(record.captions) for record in records]
        return Index(
            id=store_id,
            folder=folder,
            sources=self.sources,
            karpathy=self.karpathy,
            ids=self._unique_ids(records),
            files=[record.file for record in records],
            splits=self.shown_splits(records),
            source_numbers=np.array([record.source for record in records]),
            shard_numbers=np.array([record.shard for record in records]),
            checksums=[record.checksum for record in records],
            signatures=as_array([record.signature for record in records]),
            groups=np.array([numbers.setdefault(group_of[record], len(numbers)) for record in records]),
            columns=[json.dumps(dict(record.columns)) for record in records],
            histories=[record.history() for record in records],
            caption_images=np.repeat(np.arange(len(records)), counts),
            caption_texts=[caption for record in records for caption in record.captions],
            caption_by_model=np.repeat([record.by_model for record in records], counts),
            former=[record.as_former() for record in self.records if not record.present and record.split],
            skipped=self.skipped,
            sets={},
            early_train=old.early_train if old else [],
            early_hashes=old.early_hashes if old else [],
        )

    def _unique_ids(self, records: Sequence[ImageRecord]) -> list[int | str]:
        """Integers if the first source gives one to each image, else file names. Earlier sources keep theirs."""
        by_source = sorted(records, key=lambda record: record.source)
        numbered = all(record.id is not None for record in by_source if record.source == by_source[0].source)
        free = itertools.count(max([_FIRST_FREE_ID, *(record.id + 1 for record in records if record.id is not None)]))
        ids: dict[ImageRecord, int | str] = {}
        taken: set[int | str | None] = {None}
        for record in by_source:
            if numbered:
                candidates = itertools.chain([record.id], free)
            else:
                folder = Path(self.sources[record.source].root or "").name
                numbered_names = (f"{folder}-{number}/{record.file}" for number in itertools.count(2))
                candidates = itertools.chain([record.file, f"{folder}/{record.file}"], numbered_names)
            ids[record] = next(key for key in candidates if key is not None and key not in taken)
            taken.add(ids[record])
        return [ids[record] for record in records]
