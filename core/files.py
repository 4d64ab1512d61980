"""Writing files so that a crash leaves either the old one or the new one.

Everything is written under a draft's name (`scratch_file`) and renamed when it is whole (`replacing`).
"""

import glob
import hashlib
import json
import os
import secrets
import shutil
import sys
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .errors import CapError

PARTIAL = ".partial"
_PAUSES = (0.05, 0.2, 0.5, 1, 2) if sys.platform == "win32" else ()  # seconds


def sync(path: Path) -> None:
    with open(path, "r+b") as file:
        os.fsync(file.fileno())


def rename(new: Path, old: Path) -> None:
    """`os.replace`, with patience on Windows, where it fails while a virus scanner reads either file."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return os.replace(new, old)
        time.sleep(pause)
    os.replace(new, old)


@contextmanager
def writing(path: Path) -> Generator[None]:
    """Makes `path`'s folder, and turns a failure to write, such as a full disk, into an error that names it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise CapError(f"{path}: cannot be written ({cause}). Fix that and run the command again.") from error


@contextmanager
def scratch_file(path: Path, *, unique: bool = False) -> Generator[Path]:
    """Yields a draft's name beside `path`, and removes the file or folder that is left under it.

    In cap's own folders the name is fixed, so the next attempt reuses what a kill left. Among the user's files it must
    be `unique`: neither a file of theirs nor another command's draft.
    """
    name = _draft_prefix(path) + secrets.token_hex(4) if unique else path.name
    draft = path.with_name(name + PARTIAL)
    try:
        with writing(path):
            yield draft
    finally:
        _discard(draft)


@contextmanager
def replacing(path: Path, *, unique: bool = False) -> Generator[Path]:
    """Yields a draft's name to write. When the block ends, that file is synced and becomes `path`."""
    with scratch_file(path, unique=unique) as draft:
        yield draft
        sync(draft)
        rename(draft, path)


def find_drafts(path: Path) -> list[Path]:
    """The unique drafts of `path`, of running commands and of killed ones."""
    return list(path.resolve().parent.glob(f"{glob.escape(_draft_prefix(path))}????????{PARTIAL}"))


def _draft_prefix(path: Path) -> str:
    resolved = path.resolve()
    return f"{resolved.name[:50]}.cap-{digest(str(resolved), 4)}"  # short, as a name has at most 255 bytes


def _discard(draft: Path) -> None:
    with suppress(OSError):
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=1) + "\n").encode())


def checksum(path: Path) -> str:
    """The SHA-256 of a file."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any, length: int = 12) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


@contextmanager
def locked(path: Path, refusal: str | None = None) -> Generator[None]:
    """Holds a lock that ends with the process. If another holds it: raises `refusal`, or without one, waits."""
    lock = FileLock(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0 if refusal else -1)
    except Timeout:
        raise CapError(refusal) from None
    except OSError as error:
        raise CapError(f"{path.parent}: cannot be written ({error.strerror}). Choose another --out.") from error
    try:
        yield
    finally:
        lock.release()


def cache_folder() -> Path:
    """Where compiled kernels and downloaded tools are kept: `$CAP_CACHE`, else the system's place for caches."""
    if folder := os.environ.get("CAP_CACHE"):
        return Path(folder)
    import platformdirs

    return platformdirs.user_cache_path("cap", appauthor=False)
