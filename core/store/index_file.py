"""The index as an HDF5 file, with virtual datasets over the shards. `docs/store-format.md` describes it."""

import io
import json
import os
from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..errors import CapError, require
from ..files import PARTIAL
from ..outputs import write_output
from . import migration
from .index import FeatureSet, Index, SkippedImage, Source, StoreFile
from .provenance import Provenance
from .relocation import relocate_sources

FORMAT_VERSION = 2
_DAMAGE = (OSError, KeyError, ValueError, TypeError, RuntimeError)
# The fields of `Index` that are datasets, with their paths.
_TEXTS = {
    "files": "images/file",
    "splits": "images/split",
    "checksums": "images/checksum",
    "columns": "images/columns",
    "histories": "images/history",
    "caption_texts": "captions/text",
    "former": "former",
    "early_train": "early/train",
    "early_hashes": "early/hashes",
}
_NUMBERS = {
    "source_numbers": ("images/source", np.int32),
    "shard_numbers": ("images/shard", np.int32),
    "signatures": ("images/signature", np.uint8),
    "groups": ("images/group", np.int64),
    "caption_images": ("captions/image", np.int64),
    "caption_by_model": ("captions/by_model", bool),
}


def default_shard_folder(path: Path) -> Path:
    """`set.shards` for `set.h5`, and `set.v1.shards` for `set.v1`."""
    path = path.resolve()
    return path.with_suffix(".shards") if path.suffix == ".h5" else path.with_name(f"{path.name}.shards")


def shard_folder(path: Path) -> Path:
    """The folder named after the index, unless the shards are in the one that the index records.

    That is so when the index alone was renamed or copied.
    """
    folder = default_shard_folder(path)
    with suppress(*_DAMAGE), _opened(path) as file:
        about = json.loads(file.attrs["about"])
        for candidate in (folder, folder.with_name(about["folder"]), path.resolve().with_suffix(".shards")):
            if any(candidate.glob(f"{about['id']}-*")):
                return candidate
    return folder


def files_of_neighbours(path: Path) -> set[str]:
    """The files in this store's folder that other indexes beside it name, such as a copy or a renamed one."""
    path = path.resolve()
    folder = shard_folder(path)
    names = set()
    for other in path.parent.iterdir():
        likely = other.suffix in (".h5", ".hdf5") or other.name.startswith(folder.stem)
        if not likely or not other.is_file() or other.name.endswith(PARTIAL) or other.resolve() == path:
            continue
        with suppress(*_DAMAGE), _opened(other) as file:
            if shard_folder(other).name == folder.name:
                names |= {shard.name for features in _read_sets(file).values() for shard in features.files}
    return names


def read_index(path: Path) -> Index:
    if not path.is_file():
        begun = shard_folder(path).is_dir()
        remedy = "Its extraction has not finished: run it again." if begun else "Make one with `cap extract`."
        raise CapError(f"{path}: there is no feature store here. {remedy}")
    try:
        with _opened(path) as file:
            require(file.attrs.get("format") == "cap-store", f"{path}: not a store's index. `cap extract` makes one.")
            version = file.attrs["format_version"]
            require(
                version <= FORMAT_VERSION,
                f"{path}: the store has format version {version}, and this cap reads {FORMAT_VERSION}. Upgrade cap.",
            )
            fields = _read_fields(file)
        if version == 1:
            return migration.from_version_1(fields)
        fields["sources"] = [Source(**source) for source in fields["sources"]]
        fields["skipped"] = [SkippedImage(**image) for image in fields["skipped"]]
        old_place = fields.pop("place", None)
        index = Index(**fields)
        if old_place in (None, _place_of(path)):
            return index
        return replace(index, sources=relocate_sources(index, old_place, _place_of(path)))
    except PermissionError as error:
        raise CapError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error
    except _DAMAGE as error:
        remedy = "If it is a store's index, `cap extract --overwrite` makes it again from the shards."
        raise CapError(f"{path}: cannot be read as HDF5 ({error}). {remedy}") from error


def _place_of(path: Path) -> str:
    return os.path.dirname(os.path.abspath(path))


@contextmanager
def _opened(path: Path) -> Generator[Any]:
    # Given a name, HDF5 refuses a file that this process already has open with other locking flags.
    with open(path, "rb") as raw, h5py.File(raw, "r") as file:
        yield file


def _read_fields(file: Any) -> dict[str, Any]:
    def texts(name: str) -> list[str]:
        return [value.decode("utf-8", "surrogatepass") for value in file[name][:]]

    return {
        **json.loads(file.attrs["about"]),
        **{field: texts(name) for field, name in _TEXTS.items() if name in file},
        **{field: file[name][:] for field, (name, _) in _NUMBERS.items() if name in file},
        "ids": file["images/id"][:].tolist() if file["images/id"].dtype.kind == "i" else texts("images/id"),
        "skipped": [json.loads(text) for text in texts("skipped")],
        "sets": _read_sets(file),
    }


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


def write_index(path: Path, index: Index) -> None:
    """Replaces the index in one step, and leaves an equal one untouched."""
    content = _index_bytes(index, _place_of(path))
    if not (path.exists() and path.read_bytes() == content):
        write_output(path, content, overwrite=True)  # whoever locked the store has checked what is there


def _index_bytes(index: Index, place: str) -> bytes:
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs["format"] = "cap-store"
        file.attrs["format_version"] = FORMAT_VERSION
        sources = [asdict(source) for source in index.sources]
        about = {"id": index.id, "folder": index.folder, "karpathy": index.karpathy, "sources": sources}
        file.attrs["about"] = json.dumps(about | {"place": place}, sort_keys=True)
        numbered = all(isinstance(value, int) for value in index.ids)
        file["images/id"] = np.array(index.ids, np.int64) if numbered else _encode(map(str, index.ids))
        for field, name in _TEXTS.items():
            file[name] = _encode(getattr(index, field))
        for field, (name, dtype) in _NUMBERS.items():
            file[name] = np.asarray(getattr(index, field), dtype)
        file["skipped"] = _encode(json.dumps(asdict(image)) for image in index.skipped)
        features = file.create_group("features")
        for name in sorted(index.sets):
            _write_set(features.create_group(name), index.sets[name], index)
    return buffer.getvalue()


def _encode(values: Iterable[str]) -> np.ndarray:
    # HDF5's strings end at the first NUL.
    encoded = [value.replace("\0", " ").encode("utf-8", "surrogatepass") for value in values]
    return np.array(encoded, h5py.string_dtype())


def _write_set(group: h5py.Group, features: FeatureSet, index: Index) -> None:
    about = asdict(features)
    del about["name"], about["provenance"]
    group.attrs["recipe"] = json.dumps(features.provenance.to_json(), sort_keys=True)
    group.attrs["about"] = json.dumps(about, sort_keys=True)
    for name, (shape, dtype) in sorted(features.arrays.items()):
        layout = h5py.VirtualLayout((len(index.files), *shape), dtype)
        start = 0
        for shard in features.shards:
            if shard.rows:
                source = f"{index.folder}/{shard.name}".replace("%", "%%")
                layout[start : start + shard.rows] = h5py.VirtualSource(source, name, (shard.rows, *shape), dtype)
                start += shard.rows
        layout.dcpl.set_obj_track_times(False)  # or equal indexes would differ
        # HDF5 silently gives the fill value for a source that it cannot open, so make that value stand out.
        group.create_virtual_dataset(name, layout, fillvalue=np.nan if np.dtype(dtype).kind == "f" else -1)
