"""The steps that change a store as a whole: claiming it, writing its index, and clearing out what is stale."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.errors import CapError, require, short_list
from ...core.files import locked
from ...core.limits import too_many_failures
from ...core.outputs import remove_drafts
from ...core.store import FeatureStore
from ...core.store.index import FeatureSet, Index, SkippedImage, Source
from ...core.store.index_file import files_of_neighbours, read_index, shard_folder, write_index
from .integrity import trust_new
from .plan import STORE_FILE, ShardPlan


def index_lock(path: Path) -> AbstractContextManager[None]:
    return locked(shard_folder(path) / "index.lock")


def existing_index(path: Path, overwrite: bool) -> Index | None:
    """The index at `path`, if any. Another kind of file there is refused, unless it may be overwritten."""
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
    require(path.suffix != ".shards" and not path.is_dir(), f"{path}: name the store's index, such as data/mine.h5.")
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
            yield existing_index(path, overwrite)
        finally:
            with index_lock(path), suppress(OSError):
                stack.close()
                own.unlink()


def check_failures(plan: ShardPlan, unreadable: Sequence[SkippedImage]) -> None:
    total = len(plan.dataset.images)
    require(
        len(unreadable) < total and not too_many_failures(len(unreadable), total),
        f"{plan.dataset.root}: {len(unreadable):,} of {total:,} photographs cannot be read, such as "
        f"{short_list((f'{image.file} ({image.reason})' for image in unreadable), 3)}. "
        "Is it the right folder, and did the download finish?",
    )


def unreadable_in(plan: ShardPlan, number: int, reasons: Mapping[int, str]) -> list[SkippedImage]:
    images = plan.shards[number]
    return [SkippedImage(images[place].file, reason, images[place].split) for place, reason in reasons.items()]


def build_index(plan: ShardPlan, unreadable: Sequence[SkippedImage], *, folder: Path | None) -> Index:
    """An index, as yet without sets, of the plan's images. `folder` is the data set's, if it has photographs."""
    dataset, lost = plan.dataset, {image.file for image in unreadable}
    kept = [(number, image) for number, images in plan.shards.items() for image in images if image.file not in lost]
    images = [image for _, image in kept]
    ids = [image.id for image in images if image.id is not None]
    return Index.plain(
        id=plan.id,
        folder=plan.folder.name,
        sources=[Source(folder=folder and str(folder.resolve()), root=folder and str(dataset.root))],
        karpathy=dataset.karpathy,
        ids=ids if len(ids) == len(images) else [image.file for image in images],
        files=[image.file for image in images],
        splits=[image.split or "test" for image in images],
        shard_numbers=np.array([number for number, _ in kept]),
        checksums=[plan.checksums[image.file] for image in images],
        caption_images=np.repeat(np.arange(len(images)), [len(image.captions) for image in images]),
        caption_texts=[caption for image in images for caption in image.captions],
        skipped=[*(SkippedImage(image.file, image.reason, image.split) for image in dataset.skipped), *unreadable],
        sets={},
    )


def commit(path: Path, index: Index, sets: Sequence[FeatureSet]) -> FeatureStore:
    """Writes the index with just these sets, then removes the files that neither it nor another index names."""
    for features in sets:
        require(
            sum(shard.rows for shard in features.shards) == len(index.files),
            f"{path}: a photograph could be read for one feature set but not for another. "
            f"Run the command again; if that fails too, first drop {features.name} with `cap drop`.",
        )
    index = replace(index, folder=shard_folder(path).name, sets={features.name: features for features in sets})
    remove_drafts(path)
    write_index(path, index)
    named = {file.name for features in sets for file in features.files} | files_of_neighbours(path)
    for file in shard_folder(path).iterdir():
        match = STORE_FILE.fullmatch(file.name)
        # A set that the index lacks may be an interrupted extraction, which its own command will take up.
        if match and match["set"] in index.sets and file.name not in named:
            file.unlink()
    trust_new(shard_folder(path))
    return FeatureStore(path)


def drop(store: str | Path, name: str) -> int:
    """Removes a feature set, by its name or its model's, with the concepts fitted on it. Returns the bytes freed."""
    path = Path(store)
    read_index(path)
    with lock_for_writing(path, "drop") as index, index_lock(path):
        assert index is not None
        files = {file: match["set"] for file in shard_folder(path).iterdir() if (match := STORE_FILE.match(file.name))}
        known = sorted({*index.sets, *files.values()})
        by_model = [
            key for key, each in index.sets.items() if each.kind != "concepts" and each.provenance.model == name
        ]
        matches = [name] if name in known else by_model
        require(
            len(matches) == 1, f"{path}: {name} is not one feature set. Give one of {short_list(matches or known, 20)}."
        )
        doomed = {matches[0], f"concepts-{matches[0]}"}
        commit(path, index, [features for key, features in index.sets.items() if key not in doomed])
        freed, spared = 0, files_of_neighbours(path)
        for file in (file for file, owner in files.items() if owner in doomed and file.name not in spared):
            freed += file.stat().st_size
            file.unlink()
    return freed
