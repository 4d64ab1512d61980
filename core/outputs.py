"""The rule for files that a user names: cap replaces only what it wrote and nobody changed, unless told to overwrite.

A single output leaves a receipt in the cache, named by its path and its checksum. A folder of outputs, such as an
export, lists its files and their checksums in `LISTING`, so it is still known after it has been moved.
"""

import os
import shutil
import time
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from .errors import require, short_list
from .files import cache_folder, checksum, digest, find_drafts, locked, rename, replacing, scratch_file, sync

LISTING = ".cap-files.sha256"  # as `sha256sum` writes it

_CLUTTER = {"thumbs.db", "desktop.ini", "__pycache__", "__macosx", "icon\r"}  # besides hidden files
_MANY_RECEIPTS = 10_000
_RECEIPT_SECONDS = 90 * 24 * 3600

Listing = set[tuple[str, str]]  # a file's name within the folder, and its checksum


def is_own(path: Path) -> bool:
    """Whether cap wrote exactly this content at this path, as a single output."""
    return path.is_file() and _receipt(path, checksum(path)).exists()


def check_output(path: Path, overwrite: bool) -> None:
    """Refuses what `output_file` would refuse. Call it before the work, so that the user need not wait to hear."""
    if not path.exists():
        return
    require(not path.is_dir(), f"{path}: is a folder. Give a file's name.")
    require(path.is_file(), f"{path}: is not a regular file. Give a file's name.")
    require(
        overwrite or not path.stat().st_size or is_own(path),
        f"{path}: already exists, and is not as cap left it. Choose another name, or replace it with --overwrite.",
    )


@contextmanager
def output_file(path: Path, overwrite: bool) -> Generator[Path]:
    """Yields a new name to write. When the block ends, that file becomes `path`."""
    check_output(path, overwrite)
    with replacing(path.resolve() if path.is_symlink() else path, unique=True) as draft:
        yield draft
        check_output(path, overwrite)
        _leave_receipt(path, checksum(draft))  # before the renaming, so that a kill never leaves a file without one


def write_output(path: Path, content: bytes, overwrite: bool) -> None:
    with output_file(path, overwrite) as draft:
        draft.write_bytes(content)


def remove_drafts(path: Path) -> None:
    """Removes what killed commands left of a file. The caller must know that no other command is writing it."""
    for draft in find_drafts(path):
        draft.unlink()


@contextmanager
def output_folder(folder: Path, overwrite: bool, *, unlisted: Collection[str] = ()) -> Generator[Path]:
    """Yields a new folder to fill. When the block ends, its files replace those that were last put into `folder`.

    All other files stay. `unlisted` names the files of an earlier output that has no listing.
    """
    require(folder.is_dir() or not folder.exists(), f"{folder}: is a file. Give a folder's name.")
    if not overwrite:
        _refuse_foreign(folder, _visible_files(folder))
    _remove_dead_drafts(folder)
    with scratch_file(folder.resolve(), unique=True) as scratch, locked(scratch / "lock"):
        draft = scratch / "files"
        draft.mkdir()
        yield draft
        _move_in(draft, folder, overwrite, unlisted)


def _move_in(draft: Path, folder: Path, overwrite: bool, unlisted: Collection[str]) -> None:
    names = {path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()}
    if not overwrite:
        _refuse_foreign(folder, (name for name in sorted(names) if os.path.lexists(folder / name)))
    for name in names:
        require(not (folder / name).is_dir(), f"{folder / name}: is a folder. Move it, or choose another --out.")
        sync(draft / name)
    old = _read_listing(folder)
    new = {(name, checksum(draft / name)) for name in names}
    stale = {name for name, expected in old if name not in names and _has_checksum(folder, name, expected)}
    stale |= {name for name in unlisted if name not in names and (overwrite or is_own(folder / name))}

    _write_listing(draft, new)
    if not folder.exists():
        rename(draft, folder.resolve())
        return
    _write_listing(folder, old | new)  # so that, after a kill, both the old files and the new ones are known
    for name in stale:
        _remove(folder, name)
    for path in sorted(draft.rglob("*"), key=lambda path: (path.name == LISTING, path)):
        target = folder / path.relative_to(draft)
        if path.is_dir():
            target.mkdir(exist_ok=True)
        else:
            rename(path, target)


def _refuse_foreign(folder: Path, names: Iterator[str]) -> None:
    listing = _read_listing(folder)
    foreign = []
    for name in names:
        path = folder / name
        if not (path.is_file() and _is_known(path, name, listing)):
            foreign.append(name)
        if len(foreign) == 3:  # enough to name; the folder may hold a million images
            break
    require(
        not foreign,
        f"{folder}: holds files that are not as cap left them ({short_list(foreign)}). Choose another folder, or "
        "give --overwrite, which replaces the files of the same names and keeps the rest.",
    )


def _is_known(path: Path, name: str, listing: Listing) -> bool:
    content = checksum(path)
    return (name, content) in listing or _receipt(path, content).exists()


def _visible_files(folder: Path) -> Iterator[str]:
    """Without what file managers, version control and Python leave behind."""

    def is_visible(name: str) -> bool:
        return not name.startswith(".") and name.lower() not in _CLUTTER

    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(filter(is_visible, folders))
        for name in sorted(filter(is_visible, files)):
            yield Path(parent, name).relative_to(folder).as_posix()


def _has_checksum(folder: Path, name: str, expected: str) -> bool:
    """A listing may come from someone else, so a name that leads out of the folder counts for nothing."""
    path = folder / name
    return path.is_file() and path.resolve().is_relative_to(folder.resolve()) and checksum(path) == expected


def _remove(folder: Path, name: str) -> None:
    """Removes a file, and the subfolders that this leaves empty."""
    (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


def _read_listing(folder: Path) -> Listing:
    path = folder / LISTING
    lines = path.read_text("utf-8", errors="replace").splitlines() if path.is_file() else []
    return {(name, content) for content, _, name in (line.partition("  ") for line in lines) if name}


def _write_listing(folder: Path, listing: Listing) -> None:
    with replacing(folder / LISTING) as draft:
        draft.write_bytes("".join(f"{content}  {name}\n" for name, content in sorted(listing)).encode())


def _remove_dead_drafts(folder: Path) -> None:
    """A running command holds the lock in its draft, and a killed one does not."""
    for draft in filter(Path.is_dir, find_drafts(folder)):
        with locked(draft / "lock", f"{folder}: another command is writing it. Wait for it, or choose another --out."):
            pass
        shutil.rmtree(draft, ignore_errors=True)


def _receipt(path: Path, content: str) -> Path:
    return cache_folder() / "written" / digest([str(path.resolve()), content], 32)


def _leave_receipt(path: Path, content: str) -> None:
    receipt = _receipt(path, content)
    with suppress(OSError):  # without a receipt, the next command only asks for --overwrite
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()
        _prune_receipts(receipt.parent)


@cache  # once in a process
def _prune_receipts(folder: Path) -> None:
    receipts = list(os.scandir(folder))
    if len(receipts) > _MANY_RECEIPTS:
        oldest_kept = time.time() - _RECEIPT_SECONDS
        for receipt in receipts:
            if receipt.stat().st_mtime < oldest_kept:
                os.unlink(receipt)
