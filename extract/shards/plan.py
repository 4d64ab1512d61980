"""Which images go into which shard, and what the shards are called.

The plan follows from the data set and the index alone, so every process arrives at the same one. A shard's name
holds a hash of its provenance and its images, so a shard is up to date exactly when a file of that name exists.
"""

import math
import os
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ...core.files import digest, rename
from ...core.store.index import FeatureSet, Index
from ...core.store.index_file import shard_folder
from ...core.store.provenance import Provenance
from ...core.store.records import ImageRecord
from ...core.store.shards import ShardReader

_MAX_SHARDS = 200
_MIN_SHARD_SIZE = 256
_ID_LENGTH = 8
_PROVISIONAL_ID = "0" * _ID_LENGTH
STORE_FILE = re.compile(r"(?P<id>[0-9a-f]{8})-(?P<set>.+)-(\d{4,}|predictor)-[0-9a-f]{12}[-.].*")


class ShardListing:
    """A folder's shards by their stems, from one listing of it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names = defaultdict(list)
        for name in sorted(os.listdir(folder)):
            if name.endswith(".h5"):
                self._names[name.rpartition("-")[0]].append(name)

    def find(self, stem: Path) -> Path | None:
        """The shard under `stem`, if there is one. Of several, the one that could read the most images."""
        paths = [self._folder / name for name in self._names.get(stem.name, ())]
        if len(paths) > 1:
            return max(paths, key=lambda path: ShardReader(path).rows)
        return paths[0] if paths else None


@dataclass(frozen=True)
class ShardPlan:
    folder: Path
    id: str
    shards: dict[int, list[ImageRecord]]

    def stem(self, features: FeatureSet, number: int) -> Path:
        """A shard's path, up to its checksum."""
        images = self.shards[number]
        content: list[Any] = [image.checksum for image in images]
        if features.provenance.imported:
            content += [image.file if image.id is None else image.id for image in images]
        return self.folder / f"{self.id}-{features.name}-{number:04}-{digest([features.provenance.to_json(), content])}"

    def provisional(self) -> Self:
        """The plan under which parts write. A new store's id hashes all of its images, which no part knows."""
        return replace(self, id=_PROVISIONAL_ID)

    def adopt(self, features: FeatureSet) -> None:
        """Gives their final names to the provisional shards that hold just what this plan wants."""
        listing = ShardListing(self.folder)
        provisional = self.provisional()
        for number in self.shards:
            if path := listing.find(provisional.stem(features, number)):
                rename(path, path.with_name(self.id + path.name.removeprefix(_PROVISIONAL_ID)))

    def assemble(self, features: FeatureSet) -> FeatureSet:
        """The set, made of its finished shards."""
        listing = ShardListing(self.folder)
        return features.over(path for number in self.shards if (path := listing.find(self.stem(features, number))))


def make_plan(
    path: Path,
    images: Sequence[ImageRecord],
    index: Index | None,
    shard_size: int | None,
    unreadable: Sequence[str] = (),
) -> ShardPlan:
    """Images stay in their shard and their order, whatever their names now are. New ones get new shards.

    The `unreadable` files, which are sorted, keep their places. So a part knows its shards from the names alone.
    """
    new = [image for image in images if image.shard is None]
    total = (len(index.files) if index else 0) + len(new) + len(unreadable)
    size = shard_size or max(_MIN_SHARD_SIZE, math.ceil(total / _MAX_SHARDS))
    first_free = max((image.shard + 1 for image in images if image.shard is not None), default=0)
    for place, image in enumerate(new):
        image.shard = first_free + (place + bisect(unreadable, image.file)) // size
    shards = defaultdict(list)
    for image in images:
        shards[image.shard].append(image)
    if index:
        store_id = index.id
    else:
        names = sorted((image.file, image.checksum) for image in images)
        store_id = _id_of_begun_store(path) or digest(names, _ID_LENGTH)
    return ShardPlan(shard_folder(path), store_id, dict(sorted(shards.items())))


def slug(model: str) -> str:
    return re.sub(r"[^A-Za-z0-9._]+", "-", model)[-60:].strip("-.") or "features"


def set_name(provenance: Provenance, index: Index | None) -> str:
    """The name of the set of this provenance: the one it has, else the model's, made unique."""
    sets = index.sets if index else {}
    for features in sets.values():
        if features.provenance == provenance:
            return features.name
    name = slug(provenance.model)
    return f"{name}-{provenance.fingerprint(4)}" if name in sets else name


def _id_of_begun_store(path: Path) -> str | None:
    matches = [STORE_FILE.fullmatch(shard.name) for shard in shard_folder(path).glob("*.h5")]
    return min({match["id"] for match in matches if match} - {_PROVISIONAL_ID}, default=None)
