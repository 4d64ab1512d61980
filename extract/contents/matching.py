"""Which of a store's images each file of a batch is."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from ...core.store.near_duplicates import as_array, find_copies
from ...core.store.records import ImageRecord


class Matcher:
    """Pairs `found`, the batch's files, one to one with `known`, the store's images. Earlier steps win."""

    def __init__(self, found: Sequence[ImageRecord], known: Sequence[ImageRecord]) -> None:
        self.pairs: dict[ImageRecord, ImageRecord] = {}
        self._found = list(found)
        self._known = list(known)

    def by_content(self, source: int) -> None:
        """Identical files. Where there are several, names decide."""

        def last_name(record: ImageRecord) -> str:
            return record.mentions[source].file if source in record.mentions else record.file

        def own_name(record: ImageRecord) -> Hashable:
            mentioned = source in record.mentions or record.source == source
            return (record.checksum, last_name(record), record.present) if mentioned else None

        def with_captions(record: ImageRecord) -> Hashable:
            return (record.checksum, record.mentions[source].captions) if source in record.mentions else None

        for key in (
            own_name,
            lambda record: (record.checksum, record.file),
            lambda record: (record.checksum, posixpath.basename(record.file)),
            with_captions,
            lambda record: record.checksum,
        ):
            self.by_key(key, lambda record: bool(record.checksum))

    def by_likeness(self, may_be_replaced: Callable[[ImageRecord], bool]) -> None:
        """Re-saved or resized files that have taken the place of their originals."""
        if not self._found or not self._known:
            return
        records = self._found + self._known
        count = len(self._found)
        copies = find_copies(as_array([record.signature for record in records])).tolist()
        candidates = [(records[first], records[second]) for first, second in copies if first < count <= second]
        taken = set()
        for found, known in sorted(candidates, key=lambda pair: (pair[0].file != pair[1].file, not pair[1].present)):
            if found not in self.pairs and known not in taken and may_be_replaced(known):
                self.pairs[found] = known
                taken.add(known)
        self._drop_paired()

    def by_key(self, key: Callable[[ImageRecord], Hashable], eligible: Callable[[ImageRecord], bool]) -> None:
        """Pairs files with `eligible` images of the same key, unless that is None."""
        if not self._found:
            return
        waiting = defaultdict(list)
        for known in reversed(self._known):
            if eligible(known) and (value := key(known)) is not None:
                waiting[value].append(known)
        for found in self._found:
            if candidates := waiting.get(key(found)):
                self.pairs[found] = candidates.pop()
        self._drop_paired()

    def _drop_paired(self) -> None:
        taken = set(self.pairs.values())
        self._found = [record for record in self._found if record not in self.pairs]
        self._known = [record for record in self._known if record not in taken]
