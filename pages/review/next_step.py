"""The command that takes a saved review into a store."""

import os
from pathlib import Path

from ...core.errors import shell_command
from ...dataset.packed import container_of
from ...trained.newest import newest_store
from .gathering import Review


def next_command(review: Review) -> str:
    """`cap add` where the store can be known, and otherwise the `cap extract` that makes one."""
    files = {offer.file for image in review.images if image.path for offer in image.offers}
    homes = {Path(os.path.abspath(container_of(file) or Path(file).parent)) for file in files}
    folder = Path(os.path.commonpath(homes or {Path.cwd()}))
    arguments = [_shortened(folder), "--annotations", review.saved_path]
    store = newest_store() or _only_store()
    if store:
        if folder not in homes and Path.cwd().is_relative_to(folder):  # or every image of the project would join
            arguments.append("--no-uncaptioned")
        return shell_command("cap", "add", _shortened(store), *arguments)
    return shell_command("cap", "extract", *arguments)


def _only_store() -> Path | None:
    stores = list(Path("data").glob("*.h5"))
    return stores[0] if len(stores) == 1 else None


def _shortened(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path
