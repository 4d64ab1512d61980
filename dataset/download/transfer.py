"""Fetching a large file over a connection that may drop."""

import json
import os
import re
import ssl
import time
import urllib.error
import urllib.request
from http.client import HTTPException, HTTPResponse, InvalidURL
from pathlib import Path
from shutil import disk_usage

from ...core.console import Progress, notice, size
from ...core.errors import CapError, require
from ...core.files import PARTIAL, checksum, locked, sync, write_json

_TIMEOUT_SECONDS = 30
_PAUSES_SECONDS = (1, 2, 4, 8)  # after attempts that got no further than the ones before
_BLOCK = 1 << 20
_MEGABYTE = 1_000_000
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class _Interrupted(Exception):
    """A failure that another attempt may get past."""


def download(url: str, path: Path, *, sha256: str | None = None) -> Path:
    """Fetches `url` to `path`, going on from where an earlier call stopped. A file already there is kept."""
    require(url.lower().startswith(("http://", "https://")), f"{url}: not a web address. Start it with https://.")
    try:
        if not path.exists():
            # A second process waits here, and then finds the file.
            with locked(path.with_name(f".{path.name}.lock")):
                if not path.exists():
                    _Transfer(url, path, sha256).run()
                    return path
        require(
            sha256 is None or checksum(path) == sha256.lower(),
            f"{path}: is not the file at {url} (its SHA-256 differs). Move it away and run the command again.",
        )
    except OSError as error:
        raise CapError(
            f"{path}: cannot be written ({error.strerror or error}). Mend that and run the command again: "
            "it goes on from where it stopped."
        ) from error
    return path


def require_space(folder: Path, needed: int, purpose: str) -> None:
    """Refuses at once what would fill the disk that holds `folder`, which need not exist yet."""
    folder = folder.absolute()
    free = disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free
    require(
        needed <= free,
        f"{folder}: {purpose} needs {size(needed)}, but the disk has {size(free)} free. "
        "Make room or choose another --out.",
    )


class _Transfer:
    def __init__(self, url: str, path: Path, sha256: str | None) -> None:
        self.url, self.path, self.sha256 = url, path, sha256 and sha256.lower()
        self.partial = path.with_name(path.name + PARTIAL)
        self.record = path.with_name(f".{path.name}.version")  # which version of the file `partial` begins

    def run(self) -> None:
        furthest, pauses = self._held(), iter(_PAUSES_SECONDS)
        while True:
            try:
                self._attempt()
                break
            except _Interrupted as cause:
                if self._held() > furthest:
                    furthest, pauses = self._held(), iter(_PAUSES_SECONDS)
                elif (pause := next(pauses, None)) is not None:
                    time.sleep(pause)
                else:
                    raise CapError(
                        f"{self.url}: cannot be fetched ({cause}). Check the connection and run the command again: "
                        f"it goes on from where it stopped. Or fetch the file another way and save it as {self.path}."
                    ) from cause
        self._verify()
        sync(self.partial)
        os.replace(self.partial, self.path)
        self.record.unlink(missing_ok=True)

    def _held(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def _discard(self) -> None:
        self.partial.unlink(missing_ok=True)
        self.record.unlink(missing_ok=True)

    def _recorded(self) -> dict[str, object]:
        try:
            return dict(json.loads(self.record.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _attempt(self) -> None:
        known = self._recorded()
        validator = known.get("validator") if known.get("url") == self.url else None
        # Without a validator or a checksum, nothing would show that two versions had been joined.
        start = self._held() if validator or self.sha256 else 0
        if start and start == known.get("total"):
            return
        headers = {"User-Agent": "cap-captioning", "Accept-Encoding": "identity"}
        if start:
            headers["Range"] = f"bytes={start}-"
            if validator:
                headers["If-Range"] = str(validator)
        with self._open(headers) as response:
            if response.status == 206:
                span = re.fullmatch(r"bytes (\d{1,18})-\d+/(\d{1,18})", response.headers.get("Content-Range", ""))
                changed = validator and _validator(response) not in (None, validator)  # If-Range was ignored
                if not span or int(span[1]) != start or changed or known.get("total") not in (None, int(span[2])):
                    self._discard()
                    raise _Interrupted("the server sent a part that does not fit")
                total = int(span[2])
            else:
                if start:
                    notice(f"{self.path.name}: the server cannot resume, or the file has changed. Starting again.")
                self._discard()
                start, total = 0, response.length
            require_space(self.path.parent, (total or start) - start, self.path.name)
            write_json(self.record, {"url": self.url, "validator": _validator(response), "total": total})
            self._receive(response, start, total)

    def _open(self, headers: dict[str, str]) -> HTTPResponse:
        try:
            return urllib.request.urlopen(urllib.request.Request(self.url, headers=headers), timeout=_TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            error.close()
            answer = f"the server answers {error.code} {error.reason}"
            if error.code == 416 and "Range" in headers:
                self._discard()
            elif error.code not in _PASSING_STATUSES:
                raise CapError(
                    f"{self.url}: {answer}. Check the address, or fetch the file another way and save it as "
                    f"{self.path}."
                ) from error
            raise _Interrupted(answer) from error
        except (ValueError, InvalidURL) as error:
            raise CapError(f"{self.url}: not a usable web address ({error}). Correct it.") from error
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise CapError(
                    f"{self.url}: the server's certificate is not trusted ({cause.verify_message}). "
                    "Set SSL_CERT_FILE to your system's or your proxy's certificates."
                ) from error
            raise _Interrupted(str(cause)) from error

    def _receive(self, response: HTTPResponse, done: int, total: int | None) -> None:
        progress = Progress(self.path.name, total and total // _MEGABYTE, "MB", done=done // _MEGABYTE)
        with progress, open(self.partial, "ab") as file:
            while True:
                try:
                    block = response.read1(_BLOCK)  # unlike read, loses nothing that came before a timeout
                except (OSError, HTTPException, ValueError) as error:
                    raise _Interrupted(str(error)) from error
                if not block:
                    break
                done += file.write(block)
                progress.advance(done // _MEGABYTE - progress.done)
        if total is not None and done != total:
            raise _Interrupted(f"the connection closed after {done:,} of {total:,} bytes")

    def _verify(self) -> None:
        if self.sha256 and (found := checksum(self.partial)) != self.sha256:
            self._discard()
            raise CapError(
                f"{self.url}: what arrived has the SHA-256 {found}, not {self.sha256}, and was removed. "
                "Run the command again; if that does not help, the server holds another file."
            )


def _validator(response: HTTPResponse) -> str | None:
    """What If-Range may carry: a strong entity tag, else a date."""
    tag = response.headers.get("ETag")
    return tag if tag and not tag.startswith("W/") else response.headers.get("Last-Modified")
