"""Unpacking zip archives safely, in a way that can be interrupted."""

import stat
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from ...core import limits
from ...core.console import Progress, size
from ...core.errors import CapError, require
from ...core.files import writing

# What zipfile and its codecs raise on damaged, encrypted or exotic content.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile inflates the others without a bound on memory


class DamagedArchive(CapError):
    """The file is no whole zip archive: fetching it again may help."""


def unpack(archive: Path, folder: Path, *, members: Callable[[str], bool] = bool) -> list[Path]:
    """Unpacks the files whose names `members` accepts, and returns their paths. Replaces none that differs."""
    try:
        with writing(folder / archive.stem), zipfile.ZipFile(archive) as source:
            if problem := _past_limits(source.infolist()):
                raise CapError(f"{archive}: {problem}. Fetch the archive from a source that you trust.")
            files = [entry for entry in source.infolist() if entry.filename.rpartition("/")[2]]
            wanted = [entry for entry in files if members(entry.filename) and "__MACOSX/" not in entry.filename]
            missing = [entry for entry in wanted if not _is_there(archive, entry, folder / entry.filename)]
            limits.require_space(folder, sum(entry.file_size for entry in missing), f"unpacking {archive.name}")
            progress = Progress(f"Unpacking {archive.name}", len(missing), "files")
            with progress, TemporaryDirectory(prefix=".unpacking-", dir=folder) as staging:
                for entry in missing:
                    (folder / entry.filename).parent.mkdir(parents=True, exist_ok=True)
                    Path(source.extract(entry, staging)).replace(folder / entry.filename)
                    progress.advance()
            return [folder / entry.filename for entry in wanted]
    except ZIP_ERRORS as error:
        raise DamagedArchive(f"{archive}: not a whole zip archive ({error}). Delete it and fetch it again.") from error


def _past_limits(entries: list[zipfile.ZipInfo]) -> str | None:
    if len(entries) > limits.MAX_ARCHIVE_FILES:
        return f"holds {len(entries):,} files, over the limit of {limits.MAX_ARCHIVE_FILES:,}"
    if (total := sum(entry.file_size for entry in entries)) > limits.MAX_ARCHIVE_BYTES:
        return f"unpacks to {size(total)}, over the limit of {size(limits.MAX_ARCHIVE_BYTES)}"
    for entry in entries:
        # Windows reads a colon as a drive or a stream, and drops the spaces from ".. ".
        path = PureWindowsPath(entry.filename)
        if path.root or ":" in entry.filename or any(not part.strip(". ") for part in path.parts):
            return f"{entry.filename} would land outside the folder"
        if stat.S_ISLNK(entry.external_attr >> 16):
            return f"{entry.filename} is a link"
        if entry.compress_type not in ZIP_METHODS:
            return f"{entry.filename} is packed by an unusual method"
    return None


def _is_there(archive: Path, entry: zipfile.ZipInfo, path: Path) -> bool:
    """Files are not synced one by one, which takes minutes for COCO, so a power cut may have left one empty."""
    if not path.exists() or not path.stat().st_size:
        return False
    same = path.stat().st_size == entry.file_size and zlib.crc32(path.read_bytes()) == entry.CRC
    require(same, f"{path}: differs from the file of that name in {archive.name}. Move it away and try again.")
    return True
