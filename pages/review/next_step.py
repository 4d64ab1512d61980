"""The command that takes a saved review into a store."""

import os
from pathlib import Path

from ...core.errors import shell_command
from ...dataset.packed import container_of
from ...trained.newest import newest_store
from .gathering import Review


def next_command(review: Review) -> str:
    """`cap add` where the store can be known, and otherwise the `cap extract` that makes one."""
    arguments = [_common_folder(review), "--annotations", review.saved_path]
    store = newest_store() or _only_store()
    if store:
        return shell_command("cap", "add", _shortened(store), *arguments)
    return shell_command("cap", "extract", *arguments)


def _only_store() -> Path | None:
    stores = list(Path("data").glob("*.h5"))
    return stores[0] if len(stores) == 1 else None


def _common_folder(review: Review) -> Path:
    files = {offer.file for image in review.images if image.path for offer in image.offers}
    folders = {os.path.abspath((container_of(file) or Path(file)).parent) for file in files}
    return _shortened(Path(os.path.commonpath(folders or {os.getcwd()})))


def _shortened(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path
