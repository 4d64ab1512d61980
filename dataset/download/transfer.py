"""Fetching a large file over a connection that may drop."""

import time
from pathlib import Path

import requests
import urllib3

from ...core.console import Progress
from ...core.errors import CapError, require
from ...core.files import PARTIAL, checksum, locked, rename, sync, writing
from ...core.limits import require_space

_TIMEOUT_SECONDS = 30
_PAUSES_SECONDS = (1, 2, 4, 8)  # after attempts that got no further than the ones before
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_MEGABYTE = 1_000_000


def download(url: str, path: Path, *, sha256: str | None = None) -> Path:
    """Fetches `url` to `path`, going on from where an earlier call stopped. A file already there is kept."""
    partial = path.with_name(path.name + PARTIAL)
    version = path.with_name(f".{path.name}.version")
    with locked(path.with_name(f".{path.name}.lock")), writing(path):
        if path.exists():
            differs = f"{path}: is not the file at {url} (its SHA-256 differs). Move it away and run the command again."
            require(not sha256 or checksum(path) == sha256, differs)
            return path
        partial.touch()
        furthest = partial.stat().st_size
        pauses = list(_PAUSES_SECONDS)
        while cause := _attempt(url, partial, version, sha256):
            if partial.stat().st_size > furthest:
                furthest = partial.stat().st_size
                pauses = list(_PAUSES_SECONDS)
                continue
            require(pauses, f"{url}: cannot be fetched ({cause}). Run the command again, or save the file as {path}.")
            time.sleep(pauses.pop(0))
        if sha256 and (found := checksum(partial)) != sha256:
            partial.unlink()
            raise CapError(f"{url}: what arrived has the SHA-256 {found}, not {sha256}. Run the command again.")
        sync(partial)
        rename(partial, path)
        version.unlink(missing_ok=True)
    return path


def _is_whole(partial: Path, content_range: str | None, sha256: str | None) -> bool:
    """After the answer that there is nothing past its end. Not every server adds how long the file is."""
    if sha256:
        return checksum(partial) == sha256
    return content_range == f"bytes */{partial.stat().st_size}"


def _attempt(url: str, partial: Path, version: Path, sha256: str | None) -> Exception | None:
    """Fetches what `partial` lacks. Returns a failure that another attempt may get past."""
    known = version.read_text() if version.exists() else ""
    # Without a version or a checksum, nothing would show that two files had been joined.
    start = partial.stat().st_size if known or sha256 else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            tag = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
            resumed = response.status_code == 206
            if response.status_code == 416 and _is_whole(partial, response.headers.get("Content-Range"), sha256):
                return None
            if response.status_code == 416 or (resumed and tag != known):
                partial.write_bytes(b"")
                return CapError("the file has changed")
            response.raise_for_status()
            length = int(response.headers.get("Content-Length", 0))
            require_space(partial.parent, length, partial.stem)
            progress = Progress(partial.stem, length // _MEGABYTE or None, "MB")
            with progress, open(partial, "ab" if resumed else "wb") as file:
                version.write_text(tag)
                before = file.tell()
                while block := response.raw.read1(_MEGABYTE):  # unlike `read`, loses nothing when the connection drops
                    file.write(block)
                    progress.advance((file.tell() - before) // _MEGABYTE - progress.done)
    except ValueError as error:
        raise CapError(f"{url}: not a usable web address. Correct it, and start it with https://.") from error
    except requests.HTTPError as error:
        passing = error.response is not None and error.response.status_code in _PASSING_STATUSES
        require(passing, f"{error}. Check the address, or save the file as {partial.with_suffix('')}.")
        return error
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        return error
    return None
