"""Reading a folder for a store: as the command says, and otherwise as the store recorded."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...core.console import warn
from ...core.errors import CapError, require, shell_command
from ...core.settings import flag
from ...core.store.index import Source
from ...core.store.records import ImageRecord
from ...dataset import DatasetSettings, ReadSettings
from ...dataset.dataset import Dataset, Selection
from ...dataset.packed import is_packed
from ..settings import FolderSettings, StoreSettings
from .moves import follow_move, lies_apart, moved_path

RECORDED_FLAGS = (*DatasetSettings.names(), "uncaptioned", "machine_captions", "shard_size")


@dataclass(frozen=True)
class Batch:
    """One source, as it reads now."""

    number: int
    sources: list[Source]  # all of the store's, with this one up to date
    dataset: Dataset
    adding: bool = False  # `cap add` removes nothing, whereas `cap extract` follows the folder
    insists: bool = False  # whether its captions hold even if they are the same as last time
    elsewhere: bool = False  # whether the source was last read from another folder
    guessed: bool = False  # whether neither the command nor the store says how to read it

    @property
    def source(self) -> Source:
        return self.sources[self.number]


def read_source(
    store: Path,
    sources: Sequence[Source],
    records: Sequence[ImageRecord],
    folder: Path,
    annotations: Sequence[Path],
    settings: FolderSettings,
    *,
    adding: bool,
    find: Callable[..., Dataset],
) -> Batch:
    """`find` is `find_dataset`, or stands for it."""
    named = [os.path.abspath(path) for path in annotations]
    number = _choose_source(sources, records, folder, named, adding=adding)
    read = partial(_read, store, sources, records, folder, named, settings, adding=adding, find=find)
    try:
        return read(number)
    except CapError as error:
        if not adding or named or not 0 < number < len(sources) or not sources[number].annotations:
            raise
        # The folder may hold a new batch, of which the last one's annotations know nothing.
        warn(f"Passed over the annotations that {folder} was last added with. {str(error).splitlines()[0]}")
        return read(len(sources))


def _read(
    store: Path,
    sources: Sequence[Source],
    records: Sequence[ImageRecord],
    folder: Path,
    named: list[str],
    settings: FolderSettings,
    number: int,
    *,
    adding: bool,
    find: Callable[..., Dataset],
) -> Batch:
    old = sources[number] if number < len(sources) else Source(flags={"uncaptioned": True} if adding else {})
    elsewhere = old.folder is not None and not _is_same(old.folder, folder)
    source = _bring_up_to_date(old, folder, named, settings, elsewhere=elsewhere)
    others = [follow_move(other, old, os.path.abspath(folder)) if elsewhere else other for other in sources]
    flags = source.flags or {}
    apart = lies_apart(source)
    require(
        folder.is_dir() or (is_packed(folder) and folder.exists()) or (source.annotations and apart),
        f"{folder}: no such folder. Name the folder with your images and captions, or run `cap download`.",
    )
    selection = Selection(
        limit=settings.limit,
        uncaptioned=flags.get("uncaptioned", adding),
        also=_kept_without_captions(records, number, settings),
        machine_captions=bool(flags.get("machine_captions")),
        ignored=[Path(file) for other in others for file in other.annotations if file not in old.found],
        stored=() if adding else _files_of_other_sources(others, records, number),
    )
    try:
        dataset = find(
            folder,
            ReadSettings(**{name: flags[name] for name in ReadSettings.names() if name in flags}),
            annotations=[Path(file) for file in source.annotations],
            images=Path(source.root or "") if apart else None,
            selection=selection,
        )
    except CapError as error:
        advice = _recorded_advice(store, source, named, settings)
        if elsewhere:
            advice.append(f"If this is a new batch, add it with: {add_command(store, folder, named)}")
        raise CapError("\n".join([str(error), *advice])) from error
    is_known = old.flags is not None and len(source.annotations) >= len(old.annotations)
    source = replace(source, root=str(dataset.root), found=[str(path) for path in dataset.sources])
    return Batch(
        number=number,
        sources=[*others[:number], source, *others[number + 1 :]],
        dataset=dataset,
        adding=adding,
        insists=adding and bool(named),
        elsewhere=elsewhere,
        guessed=not is_known and not named and not settings.column_flags,
    )


def given_flags(settings: StoreSettings) -> dict[str, Any]:
    """Those of the command's flags that a source records."""
    values = {name: getattr(settings, name, None) for name in RECORDED_FLAGS}
    return {name: value for name, value in values.items() if value is not None}


def add_command(store: Path, folder: Path | str, annotations: Sequence[Path | str] = ()) -> str:
    named = [word for file in annotations for word in ("--annotations", file)]
    return shell_command("cap", "add", store, folder, *named)


def _choose_source(
    sources: Sequence[Source], records: Sequence[ImageRecord], folder: Path, named: list[str], *, adding: bool
) -> int:
    """The number of the source that the command means. One past the last is a new source."""
    here = [number for number, source in enumerate(sources) if source.folder and _is_same(source.folder, folder)]
    if 0 in here and not (adding and named):
        return 0
    # The same folder with other annotations, such as corrections, is a source of its own.
    if exact := [number for number in here if named and set(named) == set(sources[number].found)]:
        return exact[-1]
    if adding:
        return here[-1] if here and not named else len(sources)
    homes = {record.source for record in records if record.present}
    return next((number for number in reversed(here) if number in homes), 0)


def _bring_up_to_date(
    old: Source, folder: Path, named: list[str], settings: FolderSettings, *, elsewhere: bool
) -> Source:
    place = os.path.abspath(folder)
    annotations = old.annotations
    root = old.root if lies_apart(old) else None
    if elsewhere:
        annotations = [moved for file in annotations if os.path.exists(moved := moved_path(file, old, place))]
        root = root and moved_path(root, old, place)
    if settings.images:
        root = os.path.abspath(settings.images)
    # An empty value, as in `--group-column ""`, withdraws a recorded flag.
    flags = {name: value for name, value in ((old.flags or {}) | given_flags(settings)).items() if value != ""}
    return Source(folder=place, root=root, annotations=named or annotations, flags=flags)


def _kept_without_captions(records: Sequence[ImageRecord], number: int, settings: FolderSettings) -> set[str]:
    """The source's files that are in the store without a caption from it."""
    mentioned = [record for record in records if record.present and number in record.mentions]
    if settings.uncaptioned is False:
        mentioned = [record for record in mentioned if record.captions]
    return {record.mentions[number].file for record in mentioned if not record.captions or record.author != number}


def _files_of_other_sources(sources: Sequence[Source], records: Sequence[ImageRecord], number: int) -> set[Path]:
    others = (record for record in records if record.present and record.source != number)
    return {Path(sources[record.source].root or "", record.file) for record in others}


def _recorded_advice(store: Path, source: Source, named: list[str], settings: FolderSettings) -> list[str]:
    """Names the flags that the user did not type."""
    words = [] if named else [word for file in source.annotations for word in ("--annotations", file)]
    if lies_apart(source) and not settings.images:
        words += ["--images", source.root]
    for name, value in (source.flags or {}).items():
        if name in ReadSettings.names() and getattr(settings, name) is None:
            words += [flag(name), value]
    remedy = 'Give a flag again to change it, or a column flag as "" to drop it.'
    return [f"{store} records {shell_command(*words)}. {remedy}"] if words else []


def _is_same(recorded: str, folder: Path) -> bool:
    return Path(recorded).resolve() == folder.resolve()
