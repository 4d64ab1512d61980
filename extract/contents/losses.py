"""Refusing what a wrong folder or a forgotten flag would do to a store."""

from collections.abc import Sequence
from pathlib import Path

from ...core.errors import require, short_list
from ...core.limits import too_many_failures
from ...core.store.index import SkippedImage
from ...core.store.records import ImageRecord
from ...dataset.entries import counted
from .sources import add_command
from .update import BatchUpdate


def describe_loss(store: Path, update: BatchUpdate, *, limited: bool = False) -> str | None:
    """Why the update needs `--prune`, if it does."""
    batch = update.batch
    changes = update.contents.changes
    total = update.images_before
    if batch.adding:
        return None

    def is_much(records: Sequence[ImageRecord]) -> bool:
        return len(records) > total / 2 or too_many_failures(len(records), total)

    def count(records: Sequence[ImageRecord]) -> str:
        whose = "the store's" if len(batch.sources) == 1 else "this source's"
        return f"{store}: {len(records):,} of {whose} {total:,} images"

    def name(records: Sequence[ImageRecord]) -> str:
        return short_list((record.file for record in records), 3)

    recaptioned = {*changes.recaptioned, *changes.lost_captions}
    # New content under an old name is an edit, unless its folder or its caption is new as well.
    others = [record for record in update.overwritten if batch.elsewhere or record in recaptioned]
    lost = (update.unlisted if batch.elsewhere else changes.removed) + others
    if is_much(lost) or (limited and changes.removed):
        problem = f"{count(lost)} would be removed ({name(lost)}). Name another store, or give --prune to do so."
        if limited or not (batch.elsewhere or changes.added or others):
            return problem
        command = add_command(store, batch.source.folder or "", batch.source.annotations)
        return f"{problem}\nTo keep them and add the new images: {command}"
    remedy = "Name the captions with --annotations and the column flags, or give --prune if that is meant."
    if is_much(changes.lost_captions):
        return f"{count(changes.lost_captions)} would lose captions ({name(changes.lost_captions)}). {remedy}"
    if batch.guessed and is_much(changes.recaptioned):
        cause = "and the store does not record which files its own came from"
        return f"{count(changes.recaptioned)} would get other captions ({name(changes.recaptioned)}), {cause}. {remedy}"
    return None


def refuse_unreadable(root: Path, unreadable: Sequence[SkippedImage], total: int) -> None:
    require(
        not unreadable or (len(unreadable) < total and not too_many_failures(len(unreadable), total)),
        f"{root}: {len(unreadable):,} of {total:,} images cannot be read, such as "
        f"{short_list((f'{image.file} ({image.reason})' for image in unreadable), 3)}. "
        "Is it the right folder, and did the download finish?",
    )


def describe_misplaced(update: BatchUpdate) -> str | None:
    """Tells of a review's rows whose images have changed since."""
    if not update.misplaced:
        return None
    files = short_list((record.file for record in update.misplaced), 3)
    return (
        f"{short_list(path.name for path in update.batch.dataset.sources)}: the review of "
        f"{counted(len(update.misplaced), 'image')} cannot be used, because the files have changed since ({files}). "
        "If they are new images, name their own review with --annotations. If they were only saved again, "
        "delete the review's checksum column."
    )
