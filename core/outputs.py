"""The rule for files that a user names: cap replaces only what it can tell that it wrote, unless told to overwrite.

Each file that cap writes leaves a receipt in the cache, named by its path and its checksum. So a file that has been
edited since, or copied from elsewhere, counts as the user's.
"""

import glob
import secrets
import shutil
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import require, short_list
from .files import PARTIAL, cache_folder, checksum, digest, rename, sync, writing


def is_own(path: Path) -> bool:
    """Whether cap wrote exactly this content at this path."""
    return path.is_file() and _receipt(path, path).exists()


def check_output(path: Path, overwrite: bool) -> None:
    """Refuses what `output_file` would refuse. Call it before the work, so that the user need not wait to hear."""
    if not path.exists():
        return
    require(not path.is_dir(), f"{path}: is a folder. Give a file's name.")
    require(path.is_file(), f"{path}: is no regular file. Give a file's name.")
    require(
        overwrite or not path.stat().st_size or is_own(path),
        f"{path}: already exists, and is not as cap left it. Choose another name, or replace it with --overwrite.",
    )


@contextmanager
def output_file(path: Path, overwrite: bool) -> Generator[Path]:
    """Yields a new name to write. When the block ends, that file becomes `path`."""
    check_output(path, overwrite)
    draft = _draft_name(path)
    try:
        with writing(path):
            yield draft
            check_output(path, overwrite)
            _leave_receipt(draft, path)
            rename(draft, path.resolve())
    finally:
        with suppress(OSError):
            draft.unlink()


def write_output(path: Path, content: bytes, overwrite: bool) -> None:
    with output_file(path, overwrite) as draft:
        draft.write_bytes(content)


def check_output_folder(folder: Path, overwrite: bool) -> None:
    """Refuses what `output_folder` would refuse."""
    require(folder.is_dir() or not folder.exists(), f"{folder}: is a file. Give a folder's name.")
    others = [] if overwrite else [path.relative_to(folder) for path in _files(folder) if not is_own(path)]
    require(
        not others,
        f"{folder}: holds files that are not as cap left them ({short_list(others, 3)}). Choose another folder, or "
        "give --overwrite, which replaces the files of the same names and keeps the rest.",
    )


@contextmanager
def output_folder(folder: Path, overwrite: bool) -> Generator[Path]:
    """Yields a new folder to fill. When the block ends, its files take the place of those that cap put in `folder`."""
    check_output_folder(folder, overwrite)
    draft = _draft_name(folder)
    try:
        with writing(folder):
            draft.mkdir()
            yield draft
            check_output_folder(folder, overwrite)
            stale = [
                path for path in _files(folder) if is_own(path) and not (draft / path.relative_to(folder)).exists()
            ]
            for path in _files(draft):
                _leave_receipt(path, folder / path.relative_to(draft))
            _merge(draft, folder.resolve())
            for path in stale:
                path.unlink()
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def remove_drafts(path: Path) -> None:
    """Removes what killed commands left of `path`. The caller must know that no other command is writing it."""
    for draft in path.resolve().parent.glob(f"{glob.escape(_draft_prefix(path))}????????{PARTIAL}"):
        draft.unlink()


def _draft_prefix(path: Path) -> str:
    return f"{path.resolve().name[:50]}.cap-{digest(str(path.resolve()), 4)}"  # short, as a name has 255 bytes


def _draft_name(path: Path) -> Path:
    return path.resolve().parent / (_draft_prefix(path) + secrets.token_hex(4) + PARTIAL)


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if not path.is_dir())


def _receipt(path: Path, content: Path) -> Path:
    return cache_folder() / "written" / digest([str(path.resolve()), checksum(content)], 32)


def _leave_receipt(draft: Path, path: Path) -> None:
    """It comes before the renaming, so that a kill never leaves a file without one."""
    sync(draft)
    receipt = _receipt(path, draft)
    with suppress(OSError):  # without a receipt, the next command only asks for --overwrite
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()


def _merge(new: Path, old: Path) -> None:
    """Renames `new` to `old` or, where both are folders, each thing in it."""
    if new.is_dir() and old.is_dir():
        for path in list(new.iterdir()):
            _merge(path, old / path.name)
    else:
        rename(new, old.resolve())
