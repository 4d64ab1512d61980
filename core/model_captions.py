"""Remembers which captions a model wrote, so that they are never taken for a person's.

Each folder that `cap caption` writes into gets one hidden file of hashes, which travels with the folder. A hash covers
the file's name, the image and the caption, because a person may well write the same sentence somewhere else. One
with an empty caption says only that a model wrote for that image.

A file that is saved under another name, or moved without the hidden file, is known by further hashes in cap's cache.
These hold no file name but a time, since a file that is older cannot be a copy.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath

from .errors import CapError
from .files import cache_folder, checksum, write_bytes, writing

HASHES = ".cap-model-captions"
_DIGITS = 16
_RECENT = "recent-model-captions"
_MAX_RECENT_BYTES = 8_000_000  # about 200,000 hashes


def record_model_sidecar(sidecar: Path, image: Path, captions: Sequence[str]) -> None:
    """Call it before writing the captions, so that a kill leaves none unrecorded."""
    _append(sidecar.parent, [_hash(sidecar, "", caption) for caption in (*captions, "")])
    with suppress(OSError):
        content = checksum(image)
        hashes = [_nameless_hash(key, caption) for caption in captions for key in ("", content)]
        _remember(hashes, (sidecar.parent / HASHES).stat().st_mtime_ns)


def record_model_table(path: Path, rows: Iterable[tuple[object, str]]) -> None:
    """Records a finished file of many images' captions. Each row is an image, as the file names it, and a caption.

    The file's checksum is recorded too, here and in the cache, so that it is still known after a move or a renaming.
    """
    rows = list(rows)
    whole = checksum(path)[:_DIGITS]
    hashes = [_hash(path, image, text) for image, caption in rows for text in (caption, "")]
    _append(path.parent, [whole, *hashes])
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        with open(cache_folder() / HASHES, "a", encoding="ascii") as file:
            file.write(f"{whole}\n")
    _remember([_nameless_hash(image, caption) for image, caption in rows], path.stat().st_mtime_ns)


class ModelCaptions:
    """Looks captions up in what was recorded. Reads each folder's hashes once."""

    def __init__(self) -> None:
        self._folders: dict[Path, frozenset[str]] = {}

    def _wrote(self, path: Path, caption: str, image: object) -> bool:
        """Whether a model wrote this caption into this file, and nobody has changed it."""
        hashes = self._hashes(path.parent)
        return bool(hashes) and _hash(path, image, caption) in hashes

    def status(self, path: Path, caption: str, image: object = "") -> str:
        """`unchecked` for a model's caption, `edited` for a person's in its place, and "" for any other."""
        if self._wrote(path, caption, image):
            return "unchecked"
        return "edited" if self._wrote(path, "", image) else ""

    def wrote_all(self, path: Path) -> bool:
        """Whether the file is, byte for byte, one that a model wrote."""
        hashes = self._hashes(path.parent) | self._hashes(cache_folder())
        return bool(hashes) and path.is_file() and checksum(path)[:_DIGITS] in hashes

    def wrote_elsewhere(self, modified: int, image: object, caption: str) -> bool:
        """Whether a model gave this caption to the image of this name, before the time `modified` in nanoseconds."""
        return bool(self._recent) and self._recent.get(_nameless_hash(image, caption), modified + 1) <= modified

    def wrote_beside(self, image: Path, sidecar: Path, caption: str) -> bool:
        """Whether a model wrote this caption for this very image, whatever the two files were called."""
        if not self._recent or _nameless_hash("", caption) not in self._recent:  # which spares reading the image
            return False
        return os.access(image, os.R_OK) and self.wrote_elsewhere(sidecar.stat().st_mtime_ns, checksum(image), caption)

    @cached_property
    def _recent(self) -> dict[str, int]:
        """Each hash with the earliest time at which it was written."""
        try:
            text = (cache_folder() / _RECENT).read_text("ascii", "replace")
        except OSError:
            return {}
        return {key: int(time) for key, time in reversed(re.findall(r"(\w+) (\d+)\n", text))}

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
    return _nameless_hash(f"{path.name.lower().replace('.xlsx', '.csv')}\n{name}", caption)


def _nameless_hash(image: object, caption: str) -> str:
    text = re.sub(r"\s+", "", caption).lstrip("'")
    return hashlib.sha256(f"{image}\n{text}".encode(errors="replace")).hexdigest()[:_DIGITS]


def _remember(hashes: Sequence[str], time: int) -> None:
    """Adds to the cache, which forgets its older half when it is full."""
    path = cache_folder() / _RECENT
    with suppress(OSError, CapError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "ab", buffering=0) as file:
            file.write("".join(f"{value} {time}\n" for value in hashes).encode())
        if path.stat().st_size > _MAX_RECENT_BYTES:
            write_bytes(path, path.read_bytes()[-_MAX_RECENT_BYTES // 2 :].partition(b"\n")[2])


def _append(folder: Path, hashes: Sequence[str]) -> None:
    """Appends in one write, since several parts of a job may share a folder."""
    path = folder / HASHES
    with writing(path), open(path, "ab", buffering=0) as file:
        file.write("".join(f"{value}\n" for value in hashes).encode())
