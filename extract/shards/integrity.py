"""Finding damaged shards without reading a whole store every time. Call these under the index's lock."""

import json
from pathlib import Path

from ...core.console import Progress
from ...core.files import write_bytes
from ...core.store.shards import is_intact
from .plan import STORE_FILE

_STAMPS = "shards.json"  # each file's size and dates when it was last known to be whole


def remove_damaged(folder: Path, *, verify: bool) -> None:
    """Reads the files that have changed since they were last known to be whole, or with `verify` all of them."""
    known = {} if verify else _known(folder)
    stamps = _stamps(folder)
    doubtful = [name for name, stamp in stamps.items() if known.get(name) != stamp]
    with Progress("checking shards", len(doubtful), "shards") as progress:
        for name in doubtful:
            if not is_intact(folder / name):
                (folder / name).unlink()
                del stamps[name]
            progress.advance()
    _save(folder, stamps)


def trust_new(folder: Path) -> None:
    """Takes the files that have appeared since `remove_damaged` as whole: they were hashed as they were written."""
    known = _known(folder)
    _save(folder, {name: known.get(name, stamp) for name, stamp in _stamps(folder).items()})


def _stamps(folder: Path) -> dict[str, str]:
    files = [file for file in folder.iterdir() if file.suffix in (".h5", ".safetensors")]
    statuses = {file.name: file.stat() for file in files if STORE_FILE.fullmatch(file.name)}
    return {name: f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}" for name, stat in statuses.items()}


def _known(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _STAMPS).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _save(folder: Path, stamps: dict[str, str]) -> None:
    if stamps != _known(folder):
        write_bytes(folder / _STAMPS, json.dumps(stamps).encode())
