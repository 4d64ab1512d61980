"""What a store's index holds: images, captions, where they came from, and the feature sets."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..files import digest
from .near_duplicates import SIGNATURE_BYTES
from .provenance import Provenance
from .shards import ShardReader

HELD_OUT = ("val", "test")
UNLABELLED = "unlabelled"
SPLITS = ("train", *HELD_OUT, UNLABELLED)
CHECKSUM_LENGTH = 20


def image_checksum(content: bytes) -> str:
    """The checksum by which stores and the feature cache know an image file."""
    return hashlib.sha256(content).hexdigest()[:CHECKSUM_LENGTH]


@dataclass(frozen=True)
class StoreFile:
    name: str
    size: int
    rows: int = 0


@dataclass(frozen=True, kw_only=True)
class FeatureSet:
    """The arrays of one provenance, for every image."""

    name: str
    provenance: Provenance
    compression: str
    shards: list[StoreFile] = field(default_factory=list)
    arrays: dict[str, tuple[tuple[int, ...], str]] = field(default_factory=dict)  # one image's shape, and the type
    origin: str | None = None  # the path of the user's own weights, or of imported features
    predictor: StoreFile | None = None
    names: list[str] = field(default_factory=list)  # of the labels or concepts
    concepts: int = 0  # of a grid: how many to predict for each image, once there are captions to fit them on

    def over(self, paths: Iterable[Path]) -> Self:
        """The set, made of these shards."""
        readers = [ShardReader(path) for path in paths]
        shards = [StoreFile(reader.path.name, reader.path.stat().st_size, reader.rows) for reader in readers]
        arrays = {name: (array.shape, array.dtype) for reader in readers for name, array in reader.arrays.items()}
        return replace(self, shards=shards, arrays=arrays)

    @property
    def kind(self) -> str:
        """`grid`, `objects` or `concepts`."""
        return self.provenance.kind

    @property
    def files(self) -> list[StoreFile]:
        return self.shards + ([self.predictor] if self.predictor else [])


@dataclass(frozen=True, kw_only=True)
class Source:
    """A folder that the store was filled from, and how it was read. Paths are absolute."""

    folder: str | None = None  # as the command named it; None if features were imported without images
    root: str | None = None  # the folder that the images' file names start from
    annotations: list[str] = field(default_factory=list)  # the files that `--annotations` named
    found: list[str] = field(default_factory=list)  # the files that were read, named or not
    flags: dict[str, Any] | None = None  # the reading flags; None if they are not known

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return replace(
            self,
            folder=self.folder and change(self.folder),
            root=self.root and change(self.root),
            annotations=list(map(change, self.annotations)),
            found=list(map(change, self.found)),
        )


@dataclass(frozen=True)
class SkippedImage:
    file: str
    reason: str
    split: str | None = None
    source: int = 0


@dataclass(frozen=True, kw_only=True)
class Index:
    id: str
    folder: str  # of the shards, beside the index
    sources: list[Source]  # the first is that of `cap extract`, the others are those of `cap add`
    karpathy: bool
    # One value for each image:
    ids: Sequence[int | str]
    files: list[str]
    splits: list[str]
    source_numbers: np.ndarray
    shard_numbers: np.ndarray
    checksums: list[str]  # empty strings if features were imported without images
    signatures: np.ndarray  # see `near_duplicates`
    groups: np.ndarray
    columns: list[str]  # JSON objects
    histories: list[str]  # JSON objects; see `records`
    # One value for each caption:
    caption_images: np.ndarray  # ascending
    caption_texts: list[str]
    caption_by_model: np.ndarray
    former: list[str]  # JSON objects: the images that have left the store
    skipped: list[SkippedImage]
    sets: dict[str, FeatureSet]
    # For runs that know their store only by its content hash; see `migration`.
    early_train: list[str] = field(default_factory=list)
    early_hashes: list[str] = field(default_factory=list)

    def content_hash(self, sets: Mapping[str, FeatureSet]) -> str:
        files = {kind: [file.name for file in features.files] for kind, features in sets.items()}
        return digest([files, self.splits, self.caption_images.tolist(), self.caption_texts])

    @classmethod
    def plain(cls, **fields: Any) -> Self:
        """An index of unrelated images from one source, with people's captions, unless `fields` say more."""
        images = len(fields["files"])
        defaults = {
            "sources": [Source()],
            "source_numbers": np.zeros(images, np.int32),
            "signatures": np.zeros((images, SIGNATURE_BYTES), np.uint8),
            "groups": np.arange(images),
            "columns": ["{}"] * images,
            "histories": ["{}"] * images,
            "caption_by_model": np.zeros(len(fields["caption_texts"]), bool),
            "former": [],
        }
        return cls(**defaults | fields)
