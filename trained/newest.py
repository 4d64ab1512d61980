"""The run that a command takes when none is named. Finding it imports no torch."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.errors import CapError
from ..core.store import FeatureStore
from .files import BEST, CONFIG, WEIGHTS, is_run
from .migration import migrate_config, version_of

_ROOT = Path("runs")
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, AttributeError, CapError)


def newest_run_folder() -> Path:
    """The run under `runs/` that was trained last. An ablation's rows do not count, nor does a folder in a run."""
    folders = [path.parent for pattern in (f"*/{BEST}", f"*/*/{BEST}") for path in _ROOT.glob(pattern)]
    runs = [folder for folder in folders if is_run(folder) and not is_run(folder.parent) and not _is_ablation(folder)]
    if not runs:
        raise CapError(f"{_ROOT}: holds no trained run. Train one with `cap train`, or name one with --run.")
    return max(runs, key=_last_trained)


def newest_store() -> Path | None:
    """The store of the newest run, if there is one and it is still there."""
    with suppress(*_UNREADABLE):
        folder = newest_run_folder()
        record = _read_config(folder)["store"]
        return find_store(folder, record["relative"], record["path"], record["id"]).path
    return None


def find_store(run: Path, relative: str, absolute: str, store_id: str) -> FeatureStore:
    """A run's store, where it was or where it has moved together with the run."""
    places = [(run.resolve() / relative).resolve(), Path(absolute)]
    found = [path for path in places if path.is_file()]
    for path in found:
        store = FeatureStore(path)
        if store.index.id == store_id:
            return store
    if found:
        raise CapError(f"{found[0]}: is not the store that {run} was trained on. Name one with --features.")
    raise CapError(f"{run}: its store, {absolute}, is no longer there. Name one with --features.")


def _read_config(folder: Path) -> Any:
    written = json.loads((folder / CONFIG).read_bytes())
    return migrate_config(written, version_of(written, folder), folder)


def _is_ablation(folder: Path) -> bool:
    with suppress(*_UNREADABLE):  # if it is the newest, opening it will name the damage
        return _read_config(folder)["ablation"]
    return False


def _last_trained(folder: Path) -> int:
    return max((folder / name).stat().st_mtime_ns for name in WEIGHTS if (folder / name).exists())
