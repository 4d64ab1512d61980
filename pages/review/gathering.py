"""Gathers, for each image, the captions to show and the decisions that files hold. `cards.js` puts them together."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...core.console import notice, warn
from ...core.errors import CapError, require, short_list
from ...core.files import digest
from ...dataset import Reader, ReadSettings
from ...dataset.entries import counted
from .locating import ImageLocator, LocatedRow
from .rows import CaptionFile, CaptionRow, read_caption_file
from .saved_files import choose_saved_path, find_saved_files


@dataclass(frozen=True, kw_only=True)
class Offer:
    """A caption to be checked."""

    file: str  # as the saved file will name the image
    caption: str
    copy: int  # tells identical captions of one image apart
    confidence: float | None
    columns: dict[str, str]
    old_key: str  # under which the page of release 0.1.0 kept work on it


@dataclass
class ReviewImage:
    checksum: str
    path: Path | None
    offers: list[Offer] = field(default_factory=list)
    edits: list[dict[str, Any]] = field(default_factory=list)  # as `work.js` describes them


@dataclass(frozen=True)
class Review:
    images: list[ReviewImage]
    saved_path: Path  # where the page's file belongs
    notes: list[str]


def gather_review(paths: Sequence[Path], page: Path, folder: Path | None, settings: ReadSettings) -> Review:
    """Reads the named files, and takes up the work in any earlier review of the same images."""
    reader = Reader(settings)
    files = [read_caption_file(path, reader) for path in dict.fromkeys(paths)]
    for note in reader.finish():
        notice(note)
    # New captions come first: they say where the images are now, and replace a review's unchecked ones.
    files.sort(key=lambda file: (file.is_review, -file.modified if file.is_review else 0))

    locator = ImageLocator(folder)
    images: dict[str, ReviewImage] = {}
    protected = []  # files with work that the page will not hold
    notes = []
    for file in files:
        rows = locator.locate(file)
        _add_rows(images, rows, is_review=file.is_review)
        if len(rows) < len(file.rows):
            protected.append(file.path)
            notes.append(_describe_replaced(file, rows))
    require(images, f"{' '.join(notes)} To use the captions all the same, delete the file's `checksum` column.")

    for path in find_saved_files(paths, page):
        try:
            file = read_caption_file(path, Reader(ReadSettings(encoding=settings.encoding)))
        except CapError as error:
            warn(f"An earlier review was not taken up. {error}")
            protected.append(path)
            continue
        rows = locator.recognise(file)
        _add_rows(images, rows, is_review=True)
        taken = _count_checked([located.row for located in rows])
        if taken:
            notes.append(f"Took up {counted(taken, 'checked caption')} from {path}.")
        if taken < _count_checked(file.rows) or not file.is_review:
            protected.append(path)

    saved_path = choose_saved_path(files[0].path, protected)
    if protected:
        notes.append(f"The page saves as {saved_path.name}, and leaves the other work in {short_list(protected)}.")
    return Review(list(images.values()), saved_path, notes)


def _add_rows(images: dict[str, ReviewImage], rows: Sequence[LocatedRow], *, is_review: bool) -> None:
    rows_by_image = defaultdict(list)
    for located in rows:
        rows_by_image[located.checksum].append(located)
    for checksum, image_rows in rows_by_image.items():
        image = images.setdefault(checksum, ReviewImage(checksum, image_rows[0].path))
        if is_review and image.offers:
            _fill_in_columns(image, image_rows[0].row)
        else:
            known = {(offer.caption, offer.copy) for offer in image.offers}
            offers = (_make_offer(located, copy) for located, copy in _numbered(image_rows))
            image.offers += [offer for offer in offers if (offer.caption, offer.copy) not in known]
        for located, copy in _numbered(image_rows):
            if decision := located.row.decision:
                place = {"shown": located.row.shown, "copy": copy, "alone": len(image_rows) == 1}
                image.edits.append(place | asdict(decision))


def _numbered(rows: Sequence[LocatedRow]) -> Iterator[tuple[LocatedRow, int]]:
    """Each row, with the number of earlier rows that showed the same caption."""
    copies: Counter[str] = Counter()
    for located in rows:
        yield located, copies[located.row.shown]
        copies[located.row.shown] += 1


def _make_offer(located: LocatedRow, copy: int) -> Offer:
    row = located.row
    file = located.path.as_posix() if located.path else row.name
    return Offer(
        file=file,
        caption=row.shown,
        copy=copy,
        confidence=row.confidence,
        columns=dict(row.columns),
        old_key=digest([os.path.abspath(file), row.shown], 16),
    )


def _fill_in_columns(image: ReviewImage, reviewed: CaptionRow) -> None:
    """Keeps a review's split and other columns where the new captions have none."""
    for offer in image.offers:
        for name, value in reviewed.columns.items():
            offer.columns.setdefault(name, value)


def _count_checked(rows: Sequence[CaptionRow]) -> int:
    return sum(row.decision is not None and row.decision.status != "unchecked" for row in rows)


def _describe_replaced(file: CaptionFile, kept: Sequence[LocatedRow]) -> str:
    names = sorted({row.name for row in file.rows} - {located.row.name for located in kept})
    return f"{file.path}: left out the rows of images that have changed since their review ({short_list(names, 3)})."
