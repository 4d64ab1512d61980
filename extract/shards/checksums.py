"""Checksums of the photographs, which tell a replaced one from one that was only copied or touched."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...core.console import Progress
from ...core.files import write_bytes
from ...core.prefetch import cores, prefetched
from ...dataset import Entry
from ...dataset.packed import open_photograph, stat_photograph

_FILES_A_TASK = 64


class Checksums:
    """Reads a photograph again only if its size or dates changed since `save`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "photographs.json"
        try:
            self._known: dict[str, list[str]] = dict(json.loads(self._path.read_bytes()))
        except (OSError, ValueError, TypeError):
            self._known = {}
        self._seen: dict[str, list[str]] = {}

    def of(self, root: Path, files: Sequence[str]) -> dict[str, str]:
        def measure(start: int) -> dict[str, list[str]]:
            return {file: self._measure(root, file) for file in files[start : start + _FILES_A_TASK]}

        in_parquet = any(".parquet/" in file for file in files)  # which is cheap to read only in order
        threads = 1 if in_parquet else min(16, 2 * cores())
        with Progress("checking photographs", len(files)) as progress:
            for found in prefetched(measure, range(0, len(files), _FILES_A_TASK), threads=threads, ahead=2 * threads):
                self._seen.update(found)
                progress.advance(len(found))
        return {file: self._seen[file][1] for file in files}

    def save(self) -> None:
        if self._seen != self._known:
            write_bytes(self._path, json.dumps(self._seen).encode())

    def _measure(self, root: Path, file: str) -> list[str]:
        try:
            status = stat_photograph(root / file)
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            known = self._known.get(file)
            if known and known[0] == stamp:
                return known
            with open_photograph(root / file) as photograph:
                return [stamp, hashlib.file_digest(photograph, "sha256").hexdigest()[:20]]
        except OSError:
            return ["", "unreadable"]


def shared_between_splits(images: Sequence[Entry], checksums: Mapping[str, str]) -> list[list[Entry]]:
    """Groups of identical photographs that lie in more than one split."""
    groups = defaultdict(list)
    for image in images:
        groups[checksums[image.file]].append(image)
    groups.pop("unreadable", None)
    return [group for group in groups.values() if len({image.split for image in group}) > 1]
