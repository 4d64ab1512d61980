"""Reading a store."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..console import Progress
from ..errors import CapError, require, shell_command, short_list
from ..settings import flag
from . import migration
from .index import SPLITS, FeatureSet, Index, StoreFile
from .index_file import read_index, shard_folder
from .provenance import Provenance
from .shards import ShardReader, damaged, is_intact

Rows = Sequence[int] | np.ndarray


class FeatureStore:
    """A store's images, captions and features. It holds no file open, so it may be shared, forked or pickled.

    store = FeatureStore("data/coco.h5")
    rows = store.rows("val")[:8]
    grids = store.read("resnet101", "grid", rows)
    """

    def __init__(self, path: str | Path, *, _index: Index | None = None) -> None:
        self.path = Path(path)
        self.index = _index or read_index(self.path)
        self.folder = shard_folder(self.path)
        self.sets = self.index.sets
        self._readers: dict[str, ShardReader] = {}

    def __len__(self) -> int:
        return len(self.index.files)

    def split_name(self, split: str) -> str:
        """`train`, `val`, `test` or `unlabelled`, from a name that may also be `karpathy-test` and the like."""
        name = split.removeprefix("karpathy-")
        choices = "train, val, test or unlabelled, or karpathy-test and the like"
        require(name in SPLITS, f"--split {split}: unknown. Choose {choices}.")
        require(
            name == split or self.index.karpathy,
            f"{self.path}: its split is not from Karpathy's file or Flickr8k's official lists. Use --split {name}.",
        )
        return name

    def rows(self, split: str) -> np.ndarray:
        """The rows of a split's images."""
        return np.flatnonzero(np.array(self.index.splits) == self.split_name(split))

    def captions(self, row: int) -> list[str]:
        """An image's captions, as written. Only those of a `train` image can be a model's."""
        return self.index.caption_texts[self._first_caption[row] : self._first_caption[row + 1]]

    def captioned_rows(self, split: str) -> np.ndarray:
        rows = self.rows(split)
        return rows[np.diff(self._first_caption)[rows] > 0]

    def columns(self, row: int) -> dict[str, str]:
        """The other columns of the image's row in its annotations."""
        return json.loads(self.index.columns[row])

    @cached_property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys(name for text in dict.fromkeys(self.index.columns) for name in json.loads(text)))

    @property
    def groups(self) -> np.ndarray:
        """A number for each row. Copies of one image share it, as do images with one value of `--group-column`."""
        return self.index.groups

    def image_path(self, row: int, folder: Path | None = None) -> Path:
        """Where the row's image is, though it need not exist.

        `folder` is `--images`: the new place of a source's folder, or a folder that holds the sources' folders.
        """
        file = self.index.files[row]
        number = int(self.index.source_numbers[row])
        root = Path(self.index.sources[number].root or "")
        if folder is None:
            return root / file
        folder = Path(folder)
        if len({source.root for source in self.index.sources}) == 1:
            return folder / file
        # Batches may have equal file names, so the file directly in `folder` may be another batch's image.
        for place in (folder / root.name, root, folder.parent / root.name):
            if (place / file.partition("/")[0]).exists() and (place != root or folder.name != root.name):
                return place / file
        is_namesake = self._name_counts[file] > 1 and root != Path(self.index.sources[0].root or "")
        return root / file if is_namesake and folder.name != root.name else folder / file

    def row_of(self, checksum: str) -> int | None:
        """The row of the image with this `image_checksum`, if the store has it."""
        return self._rows_by_checksum.get(checksum)

    def extract_command(self, **flags: object) -> str:
        """The command that changes just these flags. It names no folder, so images and captions stay as they are."""
        words: list[object] = [] if self.index.sources[0].root else ["FOLDER_OF_IMAGES"]
        words += ["--out", self.path]
        for name, value in flags.items():
            if isinstance(value, bool):
                words.append(flag(name if value else f"no_{name}"))
            else:
                words += [flag(name), value]
        return shell_command("cap", "extract", *words)

    def content_hash(self, sets: Mapping[str, FeatureSet]) -> str:
        """A hash that changes with anything that training reads. `sets` gives a set for each kind."""
        return self.index.content_hash(sets)

    def training_rows_at(self, content: str) -> np.ndarray | None:
        """The rows that a run trained on, if it recorded nothing but this content hash. None if that is not known."""
        return migration.training_rows_at(self.index, content)

    def sets_of(self, kind: str) -> list[FeatureSet]:
        return [features for features in self.sets.values() if features.kind == kind]

    def set_with(self, provenance: Provenance) -> FeatureSet:
        """The set that was made as a run's features were; otherwise an error with the difference."""
        found = self.sets_of(provenance.kind)
        nearest = min(found, key=lambda features: len(provenance.differences(features.provenance)), default=None)
        if nearest and not provenance.differences(nearest.provenance):
            return nearest
        problem = f"the store has no {provenance.model} features"
        if nearest:
            faults = "; ".join(provenance.differences(nearest.provenance))
            problem = f"{nearest.name} was not extracted as the run's features were: {faults}"
        flags = provenance.flags()
        remedy = f"Add them with: {self.extract_command(**flags)}" if flags else "Add them with `cap import`."
        raise CapError(f"{self.path}: {problem}. {remedy}")

    def read(self, feature_set: str, array: str, rows: Rows) -> np.ndarray:
        """The values of `/features/<feature_set>/<array>` at `rows`, in their order."""
        require(
            feature_set in self.sets, f"{self.path}: no feature set {feature_set}. It has {short_list(self.sets, 20)}."
        )
        arrays = self.sets[feature_set].arrays
        require(array in arrays, f"{self.path}: {feature_set} has no array {array}. It has {short_list(arrays)}.")
        shape, dtype = arrays[array]
        out = np.empty((len(rows), *shape), dtype)
        self.read_into(feature_set, {array: out}, rows)
        return out

    def read_into(self, feature_set: str, outs: Mapping[str, np.ndarray], rows: Rows) -> None:
        """Fills several of a set's arrays. Threads may call this at once."""
        rows = np.asarray(rows, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"{self.path} has rows 0 to {len(self) - 1}")
        shards = self.sets[feature_set].shards
        starts = np.cumsum([0] + [shard.rows for shard in shards])
        numbers = np.searchsorted(starts, rows, side="right") - 1
        for number in np.unique(numbers):
            places = np.flatnonzero(numbers == number)
            shard = shards[number]
            if shard.name not in self._readers:
                self._readers[shard.name] = ShardReader(self.located(shard))
            self._readers[shard.name].read(rows[places] - starts[number], outs, places)

    def located(self, file: StoreFile) -> Path:
        """The path of one of the store's files, if it is there and of the right size."""
        path = self.folder / file.name
        if not path.is_file():
            raise damaged(path, "this file of the store is missing", self._fix_command())
        if (size := path.stat().st_size) != file.size:
            raise damaged(path, f"this file of the store has {size:,} bytes, not {file.size:,}", self._fix_command())
        return path

    def check(self, sets: Sequence[FeatureSet], *, checksums: bool = False) -> None:
        """Raises an error that names the files that are missing, cut short or, with `checksums`, altered."""
        files = [file for features in sets for file in features.files]
        faults = []
        with Progress("checking", len(files), "files") as progress:
            for file in files:
                try:
                    path = self.located(file)
                    if checksums and not is_intact(path):
                        cause = "this file of the store was altered: its checksum is wrong"
                        raise damaged(path, cause, self._fix_command())
                except CapError as error:
                    faults.append(str(error))
                progress.advance()
        more = [f"So are {len(faults) - 10} more."] if len(faults) > 10 else []
        require(not faults, "\n".join(faults[:10] + more))

    def describe(self) -> dict[str, Any]:
        """What `cap info` shows."""
        counts = Counter(self.index.splits)
        group_sizes = np.unique(self.groups, return_counts=True)[1]
        images_by_source = Counter(self.index.source_numbers.tolist())
        return {
            "images": len(self),
            "captions": len(self.index.caption_texts),
            "splits": {name: counts[name] for name in SPLITS if counts[name]},
            "karpathy": self.index.karpathy,
            "photographs": self.index.sources[0].root,
            "sources": [
                asdict(source) | {"images": images_by_source[number]}
                for number, source in enumerate(self.index.sources)
            ],
            "machine_captions": int(self.index.caption_by_model.sum()),
            "groups": int((group_sizes > 1).sum()),
            "largest_group": int(group_sizes.max(initial=0)),
            "columns": self.column_names,
            "skipped": [{"file": image.file, "reason": image.reason} for image in self.index.skipped],
            "features": {
                name: {
                    "recipe": features.provenance.to_json(),
                    "arrays": {key: [len(self), *shape] for key, (shape, _) in features.arrays.items()},
                    "shards": len(features.shards),
                    "compression": features.compression,
                    "bytes": sum(file.size for file in features.files),
                }
                for name, features in self.sets.items()
            },
        }

    def _fix_command(self) -> str | None:
        has_networks = any(features.provenance.extracted for features in self.sets.values())
        return self.extract_command(verify=True) if has_networks else None

    @cached_property
    def _rows_by_checksum(self) -> dict[str, int]:
        return {checksum: row for row, checksum in enumerate(self.index.checksums) if checksum}

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(self.index.files)

    @cached_property
    def _first_caption(self) -> np.ndarray:
        return np.searchsorted(self.index.caption_images, np.arange(len(self) + 1))
