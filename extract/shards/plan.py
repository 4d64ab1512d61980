"""Which images go into which shard, and what the shards are called.

The plan follows from the data set and the index alone, so every process arrives at the same one. A shard's name
holds a hash of its provenance and its photographs, so a shard is up to date exactly when a file of that name exists.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import require, short_list
from ...core.files import digest
from ...core.limits import too_many_failures
from ...core.store.index import Index
from ...core.store.index_file import shard_folder
from ...core.store.provenance import Provenance
from ...core.store.shards import ShardReader
from ...dataset import Entry
from ...dataset.dataset import Dataset

_MOST_SHARDS, _LEAST_SHARD_SIZE = 200, 256
_ID_LENGTH = 8
STORE_FILE = re.compile(r"(?P<id>[0-9a-f]{8})-(?P<set>.+)-(\d{4,}|predictor)-[0-9a-f]{12}[-.].*")


@dataclass(frozen=True)
class ShardPlan:
    path: Path
    id: str
    dataset: Dataset
    checksums: Mapping[str, str]  # by file; empty strings where there are no photographs
    shards: dict[int, list[Entry]]

    @property
    def folder(self) -> Path:
        return shard_folder(self.path)

    def stem(self, name: str, provenance: Provenance, number: int) -> Path:
        """A shard's path, up to its checksum."""
        content: list[Any] = [self.checksums[image.file] for image in self.shards[number]]
        if provenance.imported:
            content += [image.file if image.id is None else image.id for image in self.shards[number]]
        return self.folder / f"{self.id}-{name}-{number:04}-{digest([provenance.to_json(), content])}"


def finished(stem: Path) -> Path | None:
    """The shard under `stem`, if there is one. Of several, the one that could read the most photographs."""
    paths = sorted(stem.parent.glob(f"{stem.name}-*.h5"))
    if len(paths) > 1:
        return max(paths, key=lambda path: ShardReader(path).rows)
    return paths[0] if paths else None


def make_plan(
    path: Path, dataset: Dataset, checksums: Mapping[str, str], index: Index | None, *, shard_size: int | None
) -> ShardPlan:
    """Images stay in the shard that they had, and new ones get new shards."""
    homes = _homes(index)
    shards: dict[int, list[Entry]] = defaultdict(list)
    new = []
    for image in sorted(dataset.images, key=lambda image: image.file):
        number = homes.get(image.file, homes.get(image.id))
        (new if number is None else shards[number]).append(image)
    size = shard_size or max(_LEAST_SHARD_SIZE, math.ceil(len(dataset.images) / _MOST_SHARDS))
    for number, start in enumerate(range(0, len(new), size), max(shards, default=-1) + 1):
        shards[number] = new[start : start + size]
    store_id = index.id if index else _id_of_begun_store(path) or digest(sorted(checksums.items()), _ID_LENGTH)
    return ShardPlan(path, store_id, dataset, checksums, dict(sorted(shards.items())))


def refuse_losses(path: Path, dataset: Dataset, index: Index | None, *, limited: bool) -> None:
    """A wrong folder, or a --limit on a full store, would throw hours of work away."""
    if index is None:
        return
    present = {image.file for image in dataset.images} | {image.id for image in dataset.images}
    lost = [file for file, key in zip(index.files, index.ids, strict=True) if present.isdisjoint((file, key))]
    require(
        not lost or not (limited or len(lost) > len(index.files) / 2 or too_many_failures(len(lost), len(index.files))),
        f"{path}: {len(lost):,} of the store's {len(index.files):,} images would be removed ({short_list(lost, 3)}). "
        "Name another store, or give --prune if that is meant.",
    )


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


def _homes(index: Index | None) -> dict[Any, int]:
    if index is None:
        return {}
    numbers = index.shard_numbers.tolist()
    homes: dict[Any, int] = {}
    return homes | dict(zip(index.ids, numbers, strict=True)) | dict(zip(index.files, numbers, strict=True))


def _id_of_begun_store(path: Path) -> str | None:
    matches = [STORE_FILE.fullmatch(shard.name) for shard in shard_folder(path).glob("*.h5")]
    return min((match["id"] for match in matches if match), default=None)
