"""Unpacking zip archives safely, in a way that can be interrupted."""

import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from ...core import limits
from ...core.console import Progress, size
from ...core.errors import CapError, require
from ...core.files import scratch_file
from .transfer import require_space

# What zipfile and its codecs raise on damaged, encrypted or exotic content.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile inflates the others without a bound on memory
_BLOCK = 1 << 20


class DamagedArchive(CapError):
    """The file is no whole zip archive: fetching it again may help."""


def unpack(archive: Path, folder: Path, *, members: Callable[[str], bool] | None = None) -> list[Path]:
    """Unpacks the files whose names `members` accepts, and returns their paths.

    Files already there are left alone if they equal the archive's, and are an error if they differ.
    """
    try:
        with zipfile.ZipFile(archive) as source:
            wanted = {folder / name: entry for name, entry in _files(archive, source, members).items()}
            missing = [path for path, entry in wanted.items() if not _is_there(archive, entry, path)]
            require_space(folder, sum(wanted[path].file_size for path in missing), f"unpacking {archive.name}")
            with Progress(f"Unpacking {archive.name}", len(missing), "files") as progress:
                for path in missing:
                    # Not synced one by one, which takes minutes for COCO: `_is_there` finds what a power cut emptied.
                    with source.open(wanted[path]) as packed, scratch_file(path) as partial:
                        with open(partial, "wb") as file:
                            shutil.copyfileobj(packed, file, _BLOCK)
                        os.replace(partial, path)
                    progress.advance()
            return list(wanted)
    except ZIP_ERRORS as error:
        raise DamagedArchive(f"{archive}: not a whole zip archive ({error}). Delete it and fetch it again.") from error
    except OSError as error:
        raise CapError(
            f"{error.filename or archive}: cannot be read ({error.strerror or error}). Mend that and try again."
        ) from error


def _files(archive: Path, source: zipfile.ZipFile, members: Callable[[str], bool] | None) -> dict[str, zipfile.ZipInfo]:
    """The entries to unpack by relative path, all checked before anything is written."""
    entries, remedy = source.infolist(), "Fetch the archive from a source that you trust."
    require(
        len(entries) <= limits.MAX_ARCHIVE_FILES,
        f"{archive}: holds {len(entries):,} files, over the limit of {limits.MAX_ARCHIVE_FILES:,}. {remedy}",
    )
    total = sum(entry.file_size for entry in entries)  # zipfile never yields more than an entry declares
    require(
        total <= limits.MAX_ARCHIVE_BYTES,
        f"{archive}: unpacks to {size(total)}, over the limit of {size(limits.MAX_ARCHIVE_BYTES)}. {remedy}",
    )
    files: dict[str, zipfile.ZipInfo] = {}
    for entry in entries:
        name = entry.filename.replace("\\", "/")
        path = PurePosixPath(name)
        # Windows reads a colon as a drive or a stream, and drops the spaces from ".. ".
        escapes = path.is_absolute() or ":" in name or any(not part.strip(". ") for part in path.parts)
        require(not escapes, f"{archive}: {name} would land outside the folder. {remedy}")
        require(not stat.S_ISLNK(entry.external_attr >> 16), f"{archive}: {name} is a link. {remedy}")
        if name.endswith("/") or not path.parts or "__MACOSX" in path.parts or (members and not members(str(path))):
            continue
        require(str(path) not in files, f"{archive}: holds {name} twice. {remedy}")
        require(entry.compress_type in ZIP_METHODS, f"{archive}: {name} is packed by an unusual method. {remedy}")
        files[str(path)] = entry
    return files


def _is_there(archive: Path, entry: zipfile.ZipInfo, path: Path) -> bool:
    if not path.exists():
        return False
    found, crc = path.stat().st_size, 0
    if found == 0 and entry.file_size:
        return False
    if found == entry.file_size:
        with open(path, "rb") as file:
            while block := file.read(_BLOCK):
                crc = zlib.crc32(block, crc)
    require(
        (found, crc) == (entry.file_size, entry.CRC),
        f"{path}: differs from the file of that name in {archive.name}. Move it away and run the command again.",
    )
    return True
