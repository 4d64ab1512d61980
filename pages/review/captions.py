"""Reading the captions that are to be reviewed, and finding their photographs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import CapError, require, short_list
from ...dataset import Reader, ReadSettings, match_names
from ...dataset.folders import list_photographs
from ...dataset.packed import photograph_exists
from ...dataset.reading import checked_caption

CHECKED = ("accepted", "edited")


@dataclass(frozen=True, kw_only=True)
class Item:
    file: str  # as the saved file will name it
    photograph: Path | None
    caption: str
    confidence: float | None
    status: str  # one of `CHECKED`, from an earlier review, or unchecked
    split: str


def read_items(path: Path, images: Path | None, settings: ReadSettings) -> list[Item]:
    """One for each caption, in the file's order. Of the several that `cap caption --captions` gives, the best."""
    records = list(Reader(settings).records(path))
    located = _locate(list(dict.fromkeys(str(record.name) for record in records)), path, images)
    items, seen = [], set()
    for record in records:
        name, row = str(record.name), {str(key).strip().lower(): value for key, value in (record.row or {}).items()}
        if "score" in row and name in seen:
            continue
        seen.add(name)
        file, photograph = located[name]
        for caption in record.captions or [""]:
            item = Item(
                file=file,
                photograph=photograph,
                caption=checked_caption(caption, path, record.where).strip(),
                confidence=_confidence(row, f"{path}, {record.where}"),
                status=row["status"] if row.get("status") in CHECKED else "unchecked",
                split=str(record.split or ""),
            )
            items.append(item)
    return items


def _locate(names: Sequence[str], path: Path, images: Path | None) -> dict[str, tuple[str, Path | None]]:
    """Paths that lead somewhere from here are taken as they are. Otherwise a folder is searched for the names."""
    if not images:
        direct = {name: (name, Path(name) if photograph_exists(Path(name)) else None) for name in names}
        if any(photograph for _, photograph in direct.values()):
            return direct
    folder = images or path.parent
    files, located = list_photographs(folder), {}
    for name, rows in zip(names, match_names(names, files), strict=True):
        meant = [files[row] for row in rows]
        require(len(meant) < 2, f"{path}: {name} could mean {short_list(meant)}. Name a narrower folder with --images.")
        located[name] = (meant[0], folder / meant[0]) if meant else (name, None)
    require(
        any(photograph for _, photograph in located.values()),
        f"{path}: none of its photographs ({short_list(names, 3)}) is under {folder}. Name their folder with --images.",
    )
    return located


def _confidence(row: Mapping[str, Any], where: str) -> float | None:
    written = row.get("confidence")
    if written is None or not str(written).strip():
        return None
    try:
        value = float(str(written).replace(",", "."))  # a spreadsheet may have saved it with a decimal comma
    except ValueError:
        raise CapError(f"{where}: the confidence {written!r:.40} is no number. Mend it or empty the cell.") from None
    return value if math.isfinite(value) else None
