"""The steps that change a store as a whole: claiming it, writing its index, and clearing out what is stale."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ...core.errors import CapError, require, short_list
from ...core.files import locked
from ...core.outputs import remove_drafts
from ...core.store import FeatureStore, migration
from ...core.store.index import FeatureSet, Index
from ...core.store.index_file import files_of_neighbours, read_index, shard_folder, write_index
from ..parts.notes import PartNotes
from .integrity import trust_new
from .plan import STORE_FILE


def index_lock(path: Path) -> AbstractContextManager[None]:
    return locked(shard_folder(path) / "index.lock")


def existing_index(path: Path, overwrite: bool) -> Index | None:
    """The index at `path`, if any. Another kind of file there is refused, unless it may be overwritten."""
    require(path.suffix != ".shards" and not path.is_dir(), f"{path}: name the store's index, such as data/mine.h5.")
    if not path.exists() or not path.stat().st_size:
        return None
    try:
        return read_index(path)
    except CapError as error:
        if overwrite:
            return None
        raise CapError(f"{error}\nIt stays. Choose another name, or replace it with --overwrite.") from error


@contextmanager
def lock_for_writing(path: Path, job: str, part: int = 0, *, overwrite: bool = False) -> Generator[Index | None]:
    """Yields the index, if there is one. Only other parts of the same `job` may write to the store meanwhile."""
    existing_index(path, overwrite)  # before anything is made beside a file that is no store
    refusal = (
        f"{path}: another command is writing this store. Wait for it, or share the work: `cap extract --part I/N`."
    )
    own = shard_folder(path) / f"writer-{job}-{part}.lock"
    with ExitStack() as stack:
        with index_lock(path):
            for other in own.parent.glob("writer-*.lock"):
                if not other.name.startswith(f"writer-{job}-"):
                    with locked(other, refusal):
                        pass
                    other.unlink(missing_ok=True)
            stack.enter_context(locked(own, refusal))
        try:
            index = existing_index(path, overwrite)
            yield index and migration.before_rewriting(index)
        finally:
            with index_lock(path), suppress(OSError):
                stack.close()
                own.unlink()


def commit(path: Path, index: Index, sets: Sequence[FeatureSet]) -> FeatureStore:
    """Writes the index with just these sets, then removes the files that neither it nor another index names."""
    for features in sets:
        require(
            sum(shard.rows for shard in features.shards) == len(index.files),
            f"{path}: an image could be read for one feature set but not for another. "
            f"Run the command again; if that fails too, first drop {features.name} with `cap drop`.",
        )
    folder = shard_folder(path)
    index = replace(index, folder=folder.name, sets={features.name: features for features in sets})
    remove_drafts(path)
    write_index(path, index)
    named = {file.name for features in sets for file in features.files} | files_of_neighbours(path)
    for file in folder.iterdir():
        match = STORE_FILE.fullmatch(file.name)
        # A set that the index lacks may be an interrupted extraction, which its own command will take up.
        if match and match["set"] in index.sets and file.name not in named:
            file.unlink()
    PartNotes(folder).clear()
    trust_new(folder)
    return FeatureStore(path)


def drop(store: str | Path, name: str) -> int:
    """Removes a feature set, by its name or its model's, with the concepts fitted on it. Returns the bytes freed."""
    path = Path(store)
    read_index(path)
    with lock_for_writing(path, "drop") as index, index_lock(path):
        assert index is not None
        files = {file: match["set"] for file in shard_folder(path).iterdir() if (match := STORE_FILE.match(file.name))}
        known = sorted({*index.sets, *files.values()})
        networks = [features for features in index.sets.values() if features.kind != "concepts"]
        by_model = [features.name for features in networks if features.provenance.model == name]
        matches = [name] if name in known else by_model
        require(
            len(matches) == 1, f"{path}: {name} is not one feature set. Give one of {short_list(matches or known, 20)}."
        )
        dropped = {matches[0], f"concepts-{matches[0]}"}
        spared = files_of_neighbours(path)
        freed = 0
        # The files go first: on a full disk, there is no room for the new index until they have.
        for file, owner in files.items():
            if owner in dropped and file.name not in spared:
                freed += file.stat().st_size
                file.unlink()
        kept = [
            replace(features, concepts=0) if f"concepts-{features.name}" in dropped else features
            for features in index.sets.values()
            if features.name not in dropped
        ]
        commit(path, index, kept)
    return freed
