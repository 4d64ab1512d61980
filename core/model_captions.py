"""Remembers which captions a model wrote, so that they are never taken for a person's.

Each folder that `cap caption` writes into gets one hidden file of hashes, which travels with the folder. A hash covers
the file's name, the image and the caption, because a person may well write the same sentence somewhere else. One
with an empty caption says only that a model wrote for that image.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from .files import cache_folder, checksum, writing

HASHES = ".cap-model-captions"
_DIGITS = 16


def record_model_captions(written: Mapping[Path, Sequence[str]]) -> None:
    """Records each sidecar's captions. Call it before writing them, so that a kill leaves none unrecorded."""
    by_folder = defaultdict(list)
    for path, captions in written.items():
        by_folder[Path(path).parent] += [_hash(Path(path), "", caption) for caption in (*captions, "")]
    for folder, hashes in by_folder.items():
        _append(folder, hashes)


def record_model_table(path: Path, rows: Iterable[tuple[object, str]]) -> None:
    """Records a finished file of many images' captions. Each row is an image, as the file names it, and a caption.

    The file's checksum is recorded too, here and in the cache, so that it is still known after a move or a renaming.
    """
    whole = checksum(path)[:_DIGITS]
    hashes = [_hash(path, image, text) for image, caption in rows for text in (caption, "")]
    _append(path.parent, [whole, *hashes])
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        with open(cache_folder() / HASHES, "a", encoding="ascii") as file:
            file.write(f"{whole}\n")


class ModelCaptions:
    """Looks captions up in what was recorded. Reads each folder's hashes once."""

    def __init__(self) -> None:
        self._folders: dict[Path, frozenset[str]] = {}

    def wrote(self, path: Path, caption: str, image: object = "") -> bool:
        """Whether a model wrote this caption into this file, and nobody has changed it."""
        hashes = self._hashes(path.parent)
        return bool(hashes) and _hash(path, image, caption) in hashes

    def status(self, path: Path, caption: str, image: object = "") -> str:
        """`unchecked` for a model's caption, `edited` for a person's in its place, and "" for any other."""
        if self.wrote(path, caption, image):
            return "unchecked"
        return "edited" if self.wrote(path, "", image) else ""

    def wrote_all(self, path: Path) -> bool:
        """Whether the file is, byte for byte, one that a model wrote."""
        hashes = self._hashes(path.parent) | self._hashes(cache_folder())
        return bool(hashes) and path.is_file() and checksum(path)[:_DIGITS] in hashes

    def knows(self, folder: Path) -> bool:
        """Whether anything was recorded in this folder."""
        return bool(self._hashes(folder))

    def _hashes(self, folder: Path) -> frozenset[str]:
        if folder not in self._folders:
            path = folder / HASHES
            self._folders[folder] = frozenset(
                path.read_text("ascii", "replace").split() if os.path.isfile(path) else ()
            )
        return self._folders[folder]


def _hash(path: Path, image: object, caption: str) -> str:
    """Leaves out what a spreadsheet or an editor may change unasked: spacing, leading zeros, and xlsx for CSV."""
    name = PureWindowsPath(str(image)).stem.lstrip("0")
    text = re.sub(r"\s+", "", caption).lstrip("'")
    key = "\n".join([path.name.lower().replace(".xlsx", ".csv"), name, text])
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:_DIGITS]


def _append(folder: Path, hashes: Sequence[str]) -> None:
    """Appends in one write, since several parts of a job may share a folder."""
    path = folder / HASHES
    with writing(path), open(path, "ab", buffering=0) as file:
        file.write("".join(f"{value}\n" for value in hashes).encode())
