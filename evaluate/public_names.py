"""Tables and reports are shown to others, so they name runs and files without the owner's folders."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..core.files import cache_folder

_FOLDERS = re.compile(r".*[/\\]", re.DOTALL)


def public_name(path: Path) -> str:
    """`runs/han` for a run in cap's own `runs/`, and otherwise the last part of the path."""
    if len(path.parts) == 2 and path.parts[0] == "runs":
        return path.as_posix()
    return Path(os.path.abspath(path)).name


def public_names(paths: Sequence[Path]) -> list[str]:
    """Equal names are numbered in their order: `run (1)`, `run (2)`."""
    names = [public_name(path) for path in paths]
    totals = Counter(names)
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} ({seen[name]})" if totals[name] > 1 else name)
    return numbered


def without_folders(text: str, paths: Iterable[object]) -> str:
    """A note, with each of these paths cut to its public name. Whatever is not a path is passed over."""
    names = {str(cache_folder().absolute()): "$CAP_CACHE"}
    for given in paths:
        if isinstance(given, str | os.PathLike):
            path = Path(given)
            spellings = [os.fspath(given), str(path), os.path.abspath(path), str(path.resolve())]
            names |= {spelling: public_name(path) for spelling in spellings if len(Path(spelling).parts) > 1}
    longest_first = sorted(names, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda match: names[match[0]], text)


def public_value(value: str) -> str:
    """A setting that may be a path, such as a model's folder."""
    return _FOLDERS.sub("", value.rstrip("/\\"))
