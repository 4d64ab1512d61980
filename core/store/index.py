"""The store's index: images, captions, provenance, and virtual datasets over the shards."""

import io
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from ..errors import CapError, require
from ..files import PARTIAL
from ..outputs import write_output
from .provenance import Provenance
from .shards import ShardReader

FORMAT_VERSION = 1
SPLITS = ("train", "val", "test")
_DAMAGE = (OSError, KeyError, ValueError, TypeError, RuntimeError)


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


@dataclass(frozen=True)
class SkippedImage:
    file: str
    reason: str
    split: str | None = None
    shard: int = -1  # the shard that tried it, if any did


@dataclass(frozen=True)
class Index:
    id: str
    folder: str  # of the shards, beside the index
    dataset: str | None  # the folder that was extracted
    photographs: str | None
    karpathy: bool
    ids: Sequence[int | str]
    files: list[str]
    splits: list[str]
    shard_numbers: np.ndarray
    checksums: list[str]  # of the photographs
    caption_images: np.ndarray  # ascending
    caption_texts: list[str]
    skipped: list[SkippedImage]
    sets: dict[str, FeatureSet]


def shard_folder(path: Path) -> Path:
    """`set.shards` for `set.h5`, and `set.v1.shards` for `set.v1`."""
    path = path.resolve()
    short, long = path.with_suffix(".shards"), path.with_name(f"{path.name}.shards")
    made_with_short = path.exists() and short.is_dir() and not long.is_dir()  # as all stores of version 0.1 were
    return short if path.suffix == ".h5" or made_with_short else long


def files_of_neighbours(path: Path) -> set[str]:
    """The files in this store's folder that other indexes beside it name, such as a copy or a renamed one."""
    path, names = path.resolve(), set()
    folder = shard_folder(path)
    for other in path.parent.iterdir():
        likely = other.suffix in (".h5", ".hdf5") or other.name.startswith(folder.stem)
        if likely and other.is_file() and not other.name.endswith(PARTIAL) and other.resolve() != path:
            with suppress(*_DAMAGE), h5py.File(other, "r", locking=False) as file:
                if folder.name in (shard_folder(other).name, json.loads(str(file.attrs["about"]))["folder"]):
                    names |= {each.name for features in _read_sets(file).values() for each in features.files}
    return names


def read_index(path: Path) -> Index:
    if not path.is_file():
        begun = shard_folder(path).is_dir()
        remedy = "Its extraction has not finished: run it again." if begun else "Make one with `cap extract`."
        raise CapError(f"{path}: there is no feature store here. {remedy}")
    try:
        with h5py.File(path, "r", locking=False) as file:
            require(file.attrs.get("format") == "cap-store", f"{path}: not a store's index. `cap extract` makes one.")
            version = file.attrs["format_version"]
            require(
                version == FORMAT_VERSION,
                f"{path}: the store has format version {version}, and this cap reads {FORMAT_VERSION}. Upgrade cap.",
            )
            return _read(file)
    except _DAMAGE as error:
        remedy = "If it is a store's index, `cap extract --overwrite` makes it again from the shards."
        raise CapError(f"{path}: cannot be read as HDF5 ({error}). {remedy}") from error


def _read_sets(file: Any) -> dict[str, FeatureSet]:
    sets = {}
    for name, group in file["features"].items():
        about = json.loads(group.attrs["about"])
        about["shards"] = [StoreFile(**shard) for shard in about["shards"]]
        about["predictor"] = about["predictor"] and StoreFile(**about["predictor"])
        about["arrays"] = {key: (tuple(shape), dtype) for key, (shape, dtype) in about["arrays"].items()}
        provenance = Provenance.from_json(json.loads(group.attrs["recipe"]))
        sets[name] = FeatureSet(name=name, provenance=provenance, **about)
    return sets


def _read(file: Any) -> Index:
    def texts(name: str) -> list[str]:
        return [value.decode("utf-8", "surrogatepass") for value in file[name][:]]

    return Index(
        **json.loads(file.attrs["about"]),
        ids=file["images/id"][:].tolist() if file["images/id"].dtype.kind == "i" else texts("images/id"),
        files=texts("images/file"),
        splits=texts("images/split"),
        shard_numbers=file["images/shard"][:],
        checksums=texts("images/checksum"),
        caption_images=file["captions/image"][:],
        caption_texts=texts("captions/text"),
        skipped=[SkippedImage(**json.loads(text)) for text in texts("skipped")],
        sets=_read_sets(file),
    )


def write_index(path: Path, index: Index) -> None:
    """Replaces the index in one step, and leaves an equal one untouched."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs["format"], file.attrs["format_version"] = "cap-store", FORMAT_VERSION
        about = ("id", "folder", "dataset", "photographs", "karpathy")
        file.attrs["about"] = json.dumps({key: getattr(index, key) for key in about})
        numbered = all(isinstance(value, int) for value in index.ids)
        file["images/id"] = np.array(index.ids, np.int64) if numbered else _texts(map(str, index.ids))
        file["images/file"] = _texts(index.files)
        file["images/split"] = _texts(index.splits)
        file["images/shard"] = np.asarray(index.shard_numbers, np.int32)
        file["images/checksum"] = _texts(index.checksums)
        file["captions/image"] = np.asarray(index.caption_images, np.int64)
        file["captions/text"] = _texts(index.caption_texts)
        file["skipped"] = _texts(json.dumps(asdict(image)) for image in index.skipped)
        features = file.create_group("features")
        for name in sorted(index.sets):
            _write_set(features.create_group(name), index.sets[name], index)
    if not (path.exists() and path.read_bytes() == buffer.getvalue()):
        write_output(path, buffer.getvalue(), overwrite=True)  # whoever claimed the store has checked what is there


def _texts(values: Iterable[str]) -> np.ndarray:
    # HDF5's strings end at the first NUL.
    encoded = [value.replace("\0", " ").encode("utf-8", "surrogatepass") for value in values]
    return np.array(encoded, h5py.string_dtype())


def _write_set(group: h5py.Group, features: FeatureSet, index: Index) -> None:
    about = asdict(features)
    del about["name"], about["provenance"]
    group.attrs["recipe"] = json.dumps(features.provenance.to_json(), sort_keys=True)
    group.attrs["about"] = json.dumps(about, sort_keys=True)
    for name, (shape, dtype) in sorted(features.arrays.items()):
        layout, start = h5py.VirtualLayout((len(index.files), *shape), dtype), 0
        for shard in features.shards:
            if shard.rows:
                source = f"{index.folder}/{shard.name}".replace("%", "%%")
                layout[start : start + shard.rows] = h5py.VirtualSource(source, name, (shard.rows, *shape), dtype)
                start += shard.rows
        layout.dcpl.set_obj_track_times(False)  # or equal indexes would differ
        # HDF5 silently gives the fill value for a source that it cannot open, so make that value stand out.
        group.create_virtual_dataset(name, layout, fillvalue=np.nan if np.dtype(dtype).kind == "f" else -1)
