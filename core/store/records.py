"""All that a store knows about each image, as objects that a command can change."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .index import Index
from .near_duplicates import UNKNOWN


class Mention(NamedTuple):
    """What one source said about an image when it was last read. Only a change from this changes the image."""

    file: str
    captions: str  # their hash
    split: str | None = None


@dataclass(eq=False, slots=True, kw_only=True)
class ImageRecord:
    source: int  # the source whose folder has the file
    file: str
    checksum: str
    signature: bytes = UNKNOWN
    id: int | None = None
    split: str | None = None  # train, val or test; once it is given, it outlasts the image's captions and its row
    group: str | None = None  # its value of `--group-column`
    captions: tuple[str, ...] = ()
    by_model: bool = False  # whether a model wrote the captions
    author: int = 0  # the source that last changed the captions
    checked_at: float = 0  # when they were last reviewed, in seconds since 1970; 0 if that is not known
    columns: Mapping[str, str] = field(default_factory=dict)
    mentions: dict[int, Mention] = field(default_factory=dict)  # by source
    shard: int | None = None  # None until it has a row
    present: bool = True  # False once it has left the store

    @property
    def has_references(self) -> bool:
        """Whether a person wrote or checked its captions."""
        return bool(self.captions) and not self.by_model

    @property
    def stated_split(self) -> str | None:
        """The split that the user's annotations give it, if any."""
        stated = [mention.split for mention in self.mentions.values() if mention.split]
        return self.split if self.split in stated else next(iter(stated), None)

    def history(self) -> str:
        return encode_history(self.split, self.group, self.author, self.mentions, self.checked_at)

    def as_former(self) -> str:
        """What is kept of an image that has left: enough to give it its split and corrections if it comes back."""
        corrected = len(self.mentions) > 1
        mentions = self.mentions if corrected else {n: m._replace(captions="") for n, m in self.mentions.items()}
        kept = {
            "source": self.source,
            "file": self.file,
            "checksum": self.checksum,
            "signature": self.signature.hex(),
            "captions": self.captions if corrected else (),
            "by_model": self.by_model and corrected,
        }
        history = encode_history(self.split, self.group, self.author, mentions, self.checked_at if corrected else 0)
        return json.dumps(kept | json.loads(history))


def hash_captions(captions: Sequence[str], kind: str = "") -> str:
    """Equal for the same captions in any order. `kind` tells apart, say, a model's from a person's."""
    if not captions and not kind:
        return ""
    return hashlib.sha256("\n".join([kind, *sorted(captions)]).encode(errors="replace")).hexdigest()[:12]


def encode_history(
    split: str | None, group: str | None, author: int, mentions: Mapping[int, Mention], checked_at: float = 0
) -> str:
    history = {"split": split, "group": group, "author": author, "mentions": mentions}
    return json.dumps(history | {"checked_at": checked_at} if checked_at else history)


def read_records(index: Index) -> list[ImageRecord]:
    """The store's images in the order of their rows, and then those that have left it."""
    starts = np.searchsorted(index.caption_images, np.arange(len(index.files) + 1)).tolist()
    records = []
    for row, key in enumerate(index.ids):
        captions = tuple(index.caption_texts[starts[row] : starts[row + 1]])
        record = ImageRecord(
            source=int(index.source_numbers[row]),
            file=index.files[row],
            checksum=index.checksums[row],
            signature=index.signatures[row].tobytes(),
            id=key if isinstance(key, int) else None,
            captions=captions,
            by_model=bool(captions) and bool(index.caption_by_model[starts[row]]),
            columns=json.loads(index.columns[row]),
            shard=int(index.shard_numbers[row]),
            **json.loads(index.histories[row]),
        )
        records.append(record)
    for former in map(json.loads, index.former):
        decoded = {"signature": bytes.fromhex(former["signature"]), "captions": tuple(former["captions"])}
        records.append(ImageRecord(**former | decoded, present=False))
    for record in records:  # JSON has neither integer keys nor tuples
        record.mentions = {int(source): Mention(*mention) for source, mention in record.mentions.items()}
    return records
