"""The names of a data set's images, for parts. One reads the annotations, and the others take its list."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from ...core.files import digest, locked, write_bytes
from ...dataset import Entry, ReadSettings
from ...dataset.dataset import Dataset, Selection, as_folder, find_dataset
from ...dataset.folders import list_files
from ...dataset.names import is_image


def find_names_once(
    cache: Path,
    source: Path,
    settings: ReadSettings,
    *,
    annotations: Sequence[Path],
    images: Path | None,
    selection: Selection,
) -> Dataset:
    """`find_dataset`, with nothing of an image but its name.

    A list that is out of date only misplaces work, since the last part reads the data set itself.
    """
    folder, only = as_folder(source)
    root = Path(os.path.abspath(images or folder))
    files = (only or list_files(folder)) if folder.is_dir() else []
    others = [*annotations, *(folder / file for file in files if not is_image(file))]
    sizes = [path.stat().st_size for path in others if path.exists()]
    chosen = [selection.limit, selection.uncaptioned, selection.machine_captions, sorted(selection.also)]
    named = [path.name for path in annotations]
    key = digest([str(settings), chosen, named, files, sizes, list_files(root) if images else None])
    path = cache / f"names-{key}.json"
    with locked(cache.with_suffix(".lock")):
        try:
            names, sources = json.loads(path.read_bytes())
        except FileNotFoundError:
            dataset = find_dataset(source, settings, annotations=annotations, images=images, selection=selection)
            names = [entry.file for entry in dataset.images]
            sources = [file.name for file in dataset.sources]
            write_bytes(path, json.dumps([names, sources]).encode())
    return Dataset(root, [Entry(name) for name in names], sources=[Path(name) for name in sources])
