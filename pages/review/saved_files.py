"""The files that the page saves: where earlier ones may lie, and what the next one is called."""

import glob
import re
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

import platformdirs

# A browser saves a second `x.csv` as `x (1).csv` or `x(1).csv`.
_COPY_NUMBER = re.compile(r" ?\(\d+\)(?=\.csv$)")
_REVIEWED = re.compile(r"-reviewed[-\d ()]*$")


def find_saved_files(captions: Sequence[Path], page: Path) -> list[Path]:
    """The reviews that are named after these files, in the folders where a person would have saved them."""
    folders = [*(path.parent for path in captions), Path(), page.parent, platformdirs.user_downloads_path()]
    patterns = [f"{glob.escape(_stem(path))}-reviewed*.csv" for path in captions]
    found: dict[Path, Path] = {}
    for folder in folders:
        for pattern in patterns:
            for path in sorted(folder.glob(pattern)):
                found.setdefault(path.resolve(), path)
    named = {path.resolve() for path in captions}
    return [path for resolved, path in found.items() if resolved not in named]


def choose_saved_path(captions: Path, protected: Iterable[Path]) -> Path:
    """`NAME-reviewed.csv` beside the captions, numbered if a `protected` file has that name."""
    taken = {_COPY_NUMBER.sub("", path.name) for path in protected}
    names = (f"{_stem(captions)}-reviewed{f'-{number}' if number > 1 else ''}.csv" for number in count(1))
    return captions.with_name(next(name for name in names if name not in taken))


def _stem(path: Path) -> str:
    return _REVIEWED.sub("", path.stem)
