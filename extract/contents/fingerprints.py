"""Each image file's checksum and signature, by which a store knows it under any name."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...core import limits
from ...core.console import Progress
from ...core.files import write_bytes
from ...core.prefetch import cores, prefetched
from ...core.store.index import CHECKSUM_LENGTH
from ...core.store.near_duplicates import FEATURELESS, THUMBNAIL_SIDE, UNKNOWN
from ...core.store.records import ImageRecord
from ...dataset.packed import open_image, stat_image
from ...vision.images import UnreadableImage, load_image

_FILES_A_TASK = 64
_HASHED_SIDE = 64
_MIN_CONTRAST = 2  # the deviation of the grey levels, of 255; below it the hash is one of noise


class Fingerprint(NamedTuple):
    checksum: str = ""
    signature: bytes = UNKNOWN
    fault: str | None = None  # why the file is no usable image
    stamp: str = ""  # the file's size and dates when it was read


class Fingerprints:
    """Reads a file again only if its size or dates have changed, and decodes it only if its content is new.

    Any subset of the files may be asked for, and `save` keeps what other processes have saved.
    """

    def __init__(self, shard_folder: Path, records: Iterable[ImageRecord] = ()) -> None:
        self._path = shard_folder / "images.json"
        self._known = self._load()
        self._new: dict[str, list[str]] = {}
        self._learnt: dict[str, Fingerprint] = {}
        self._signatures = {record.checksum: record.signature for record in records if record.signature != UNKNOWN}

    def of(self, paths: Sequence[Path]) -> list[Fingerprint]:
        def measure(start: int) -> list[Fingerprint]:
            return [self._measure(path) for path in paths[start : start + _FILES_A_TASK]]

        in_parquet = any(".parquet" in str(path) for path in paths)  # which is cheap to read only in order
        threads = 1 if in_parquet else min(16, 2 * cores())
        found = []
        with Progress("checking images", len(paths)) as progress:
            for some in prefetched(measure, range(0, len(paths), _FILES_A_TASK), threads=threads, ahead=2 * threads):
                found += some
                progress.advance(len(some))
        return found

    def learn(self, path: Path, fingerprint: Fingerprint) -> None:
        """Takes what another process found. If it read a copy of the file, that still spares decoding this one."""
        self._learnt[str(path)] = fingerprint
        self._signatures.setdefault(fingerprint.checksum, fingerprint.signature)

    def save(self) -> None:
        """Call it under the index's lock."""
        if self._new:
            write_bytes(self._path, json.dumps(self._load() | self._new).encode())

    def _load(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads(self._path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _measure(self, path: Path) -> Fingerprint:
        try:
            status = stat_image(path)
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            known = self._known.get(str(path))
            if known and known[0] == stamp:
                return Fingerprint(known[1], bytes.fromhex(known[2]), stamp=stamp)
            learnt = self._learnt.get(str(path))
            checksum = learnt.checksum if learnt and learnt.stamp == stamp else _compute_checksum(path)
            signature = self._signatures.get(checksum) or compute_signature(_load_small(path))
        except UnreadableImage as error:
            return Fingerprint(fault=error.reason)
        except OSError as error:
            return Fingerprint(fault=f"cannot be read ({error.strerror})")
        self._known[str(path)] = self._new[str(path)] = [stamp, checksum, signature.hex()]
        return Fingerprint(checksum, signature, stamp=stamp)


def _compute_checksum(path: Path) -> str:
    with open_image(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:CHECKSUM_LENGTH]


def compute_signature(image: Image.Image) -> bytes:
    """Of an upright RGB image. `core/store/near_duplicates.py` compares these."""
    import imagehash

    small = image.resize((_HASHED_SIDE, _HASHED_SIDE), Image.Resampling.BILINEAR)
    if np.std(np.asarray(small.convert("L"))) < _MIN_CONTRAST:
        return FEATURELESS
    bits = imagehash.phash(small, hash_size=16).hash
    return np.packbits(bits).tobytes() + small.reduce(_HASHED_SIDE // THUMBNAIL_SIDE).tobytes()


def _load_small(path: Path) -> Image.Image:
    """A JPEG decodes several times as fast at a fraction of its size. `load_image` words any fault."""
    with suppress(Exception), open_image(path) as file:
        image = Image.open(file, formats=["JPEG"])
        if image.width * image.height <= limits.MAX_PIXELS:
            image.draft(None, (2 * _HASHED_SIDE, 2 * _HASHED_SIDE))
            return load_image(image)
    return load_image(path)
