"""Writing files so that a crash leaves either the old one or the new one."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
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
        raise CapError(f"{path}: cannot be written ({cause}). Mend that and run the command again.") from error


@contextmanager
def scratch_file(path: Path) -> Generator[Path]:
    """Yields a temporary name beside `path`, and removes whatever is left under it."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with writing(path):
            yield partial
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def replacing(path: Path) -> Generator[Path]:
    """Yields a temporary name to write; when the block ends, that file is synced and becomes `path`."""
    with scratch_file(path) as partial:
        yield partial
        sync(partial)
        rename(partial, path)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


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
    return Path(os.environ.get("CAP_CACHE") or platformdirs.user_cache_dir("cap", appauthor=False))
