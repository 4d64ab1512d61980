"""Checks the records of every format in the same way, and gathers each image's into an entry."""

import itertools
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from ...core import limits
from ...core.errors import CapError, require, short_list
from ...core.model_captions import ModelCaptions
from ...text.markers import MarkerRemover
from ..entries import Columns, Entry, Item, Note, Part, Record, Review, cell_text, counted
from ..names import LONGEST_NAME, coco_id, id_key, split_named, tidy, whole_number
from .cells import JoinedWords
from .reviews import changed_since_saving, checked_at, reviewed_checksum, shown_caption

_SAMPLED_IMAGES = 1000
_WORD = re.compile(r"[^\W_]")
_BROKEN = re.compile(r"[\x00\ud800-\udfff]")  # JSON can spell these, but neither UTF-8 nor HDF5 can hold them


def collect(path: Path, format: str, items: Iterable[Item], home: str = "") -> Part:
    """Everything that one file says. `home` is the file's folder within the data set."""
    collector = _Collector(path)
    for item in items:
        if isinstance(item, Note):
            collector.notes.append(item.text)
        elif isinstance(item, Columns):
            collector.first_columns = collector.first_columns or item
        else:
            collector.add(item)
    collector.recognise_copy()
    entries = collector.entries(home)
    notices = tuple(f"{path.name}: {note}" for note in collector.all_notes())
    is_list = collector.is_list and bool(entries)
    return Part(path, format, entries, notices, is_list, columns=collector.first_columns)


def checked_caption(caption: Any, path: Path, where: str) -> str:
    if caption is None or caption != caption:  # pandas writes an empty cell as NaN
        return ""
    if not isinstance(caption, str):
        raise CapError(f"{path}, {where}: the caption {caption!r:.40} is not text. Put it in quotes or remove it.")
    if len(caption) > limits.MAX_CAPTION_CHARACTERS:
        raise CapError(
            f"{path}, {where}: a caption of {len(caption):,} characters, over the limit of "
            f"{limits.MAX_CAPTION_CHARACTERS:,}. Shorten it, or look for a stray quotation mark."
        )
    return caption if caption.isprintable() else _BROKEN.sub("\ufffd", caption)


@dataclass(slots=True)
class _Gathered:
    """What the records of one image have said so far."""

    where: str  # of the first
    alias: Any
    columns: dict[str, str]
    captions: list[str] = field(default_factory=list)
    machine_captions: tuple[str, ...] = ()
    review: Review | None = None


class _Collector:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        self.first_columns: Columns | None = None
        self.is_list = True
        self._images: dict[tuple[Any, ...], _Gathered] = {}  # by name, id, split and group
        self._alias_numbers_rows = False
        self._author_status = _author_lookup(path)
        self._markers = MarkerRemover()
        self._joined = 0
        self._wordless: list[str] = []
        self._nameless: list[str] = []
        self._other_splits: dict[str, list[str]] = defaultdict(list)

    def add(self, record: Record) -> None:
        if not isinstance(record.name, list | dict) and not cell_text(record.name):
            self._nameless.append(record.where)
            return
        key = (record.name, record.id, record.split, record.group)
        try:
            image = self._images.get(key)
        except TypeError:
            problem = "a name, id, split or group is a list or an object. Give one value."
            raise CapError(f"{self.path}, {record.where}: {problem}") from None
        if image is None:
            image = self._images[key] = _Gathered(record.where, record.alias, _storable(record.columns))
        self._alias_numbers_rows |= image.alias != record.alias
        self.is_list &= record.captions is None
        if record.status not in ("", "unchecked"):
            image.review = _with_checked_row(image.review, record, self.path)
        if record.status != "removed":
            for caption in record.captions or ():
                self._add_caption(image, record, checked_caption(caption, self.path, record.where))

    def _add_caption(self, image: _Gathered, record: Record, written: str) -> None:
        self._joined += isinstance(written, JoinedWords)
        caption = self._markers.remove(_uniform(str(written)))
        if not _WORD.search(caption):
            self._wordless.append(record.where)
            return
        status = record.status or self._author_status(record.name, written)
        if status == "unchecked":
            image.machine_captions += (caption,)
        else:
            image.captions.append(caption)
            if status and not image.review:
                image.review = Review(0, ())

    def recognise_copy(self) -> None:
        """Finds the unchanged captions in a model's table that was edited, and saved under another name."""
        images = self._images
        is_known = any(image.machine_captions or image.review for image in images.values())
        if is_known or not self.path.is_file():
            return
        wrote = partial(ModelCaptions().wrote_elsewhere, self.path.stat().st_mtime_ns)
        sample = itertools.islice(images.items(), 0, None, len(images) // _SAMPLED_IMAGES + 1)
        matches = [wrote(key[0], caption) for key, image in sample for caption in image.captions]
        # A person may write some of the same sentences as a model, but hardly most, and gives no confidence.
        if not any(matches):
            return
        has_confidence = "confidence" in map(str.lower, next(iter(images.values())).columns)
        if not has_confidence and sum(matches) <= len(matches) / 2:
            return
        for (name, *_), image in images.items():
            unchanged = [caption for caption in image.captions if wrote(name, caption)]
            image.machine_captions = tuple(unchanged)
            image.captions = [caption for caption in image.captions if caption not in unchanged]
            image.review = Review(0, ()) if image.captions else None

    def entries(self, home: str) -> tuple[Entry, ...]:
        # Hugging Face's names start from the metadata's own folder: `train/` and `test/` may each have a `1.jpg`.
        is_metadata = self.path.stem.lower() == "metadata"
        entries = []
        for (name, id, split, group), image in self._images.items():
            file = self._file_name(name, image.where, home if is_metadata or isinstance(name, PurePath) else "")
            split = cell_text(split)
            if split and not split_named(split):
                self._other_splits[split].append(image.where)
                continue
            id = whole_number(id)
            has_alias = cell_text(image.alias) and not self._alias_numbers_rows
            entry = Entry(
                file=file,
                id=coco_id(file) if id is None else id,
                split=split_named(split),
                captions=tuple(image.captions),
                group=cell_text(group) or None,
                written=file,
                alias=id_key(image.alias) if has_alias else None,
                machine_captions=() if image.review else image.machine_captions,
                removed=bool(image.review) and not image.captions,
                columns=image.columns,
                review=image.review,
            )
            entries.append(entry)
        self._refuse_leaving_out(len(entries))
        has_groups = self.first_columns and self.first_columns.group
        return tuple(entries if has_groups else _join_galleries(entries))

    def _file_name(self, name: Any, where: str, home: str) -> str:
        file = name.as_posix() if isinstance(name, PurePath) else tidy(cell_text(name))
        if file.startswith("data:"):
            problem = "the image is inside the file, as base64. Save each image as a file, and give its name."
            raise CapError(f"{self.path}, {where}: {problem}")
        if not file or len(file) > LONGEST_NAME or _BROKEN.search(file) or "\n" in file:
            problem = f"{file!r:.60} cannot be a file name. Look for a stray quotation mark."
            raise CapError(f"{self.path}, {where}: {problem}")
        return posixpath.normpath(f"{home}/{file}") if home else file

    def _refuse_leaving_out(self, kept: int) -> None:
        """Rows without a name or of another split are left out, unless that is more likely a mistake."""
        for split, places in self._other_splits.items():
            misspelt = get_close_matches(split.lower(), ("train", "training", "val", "validation", "test"), 1, 0.75)
            if misspelt or kept < len(places):
                raise CapError(f"{self.path}, {places[0]}: unknown split {split!r:.40}. Write train, val or test.")
        if self._nameless:
            problem = "no file name. Fill it in, or name the column of file names with --image-column."
            require(kept, f"{self.path}, {self._nameless[0]}: {problem}")

    def all_notes(self) -> list[str]:
        notes = list(self.notes)
        if self._wordless:
            notes.append(f"dropped {_places(self._wordless, 'caption', 'without words')}.")
        if self._nameless:
            notes.append(f"left out {_places(self._nameless, 'row', 'without an image')}.")
        if self._other_splits:
            count = counted(sum(map(len, self._other_splits.values())), "image")
            splits = short_list(split[:40] for split in self._other_splits)
            notes.append(f"left out {count} of splits other than train, val and test: {splits}.")
        if self._joined:
            notes.append(f"joined the words of {counted(self._joined, 'caption')} written as lists of words.")
        if self._markers.count:
            notes.append(f"{self._markers.summary()}.")
        return notes


def _author_lookup(path: Path) -> Callable[[Any, str], str]:
    """Makes the function that gives the status of an image's caption in this file, if a model wrote the file."""
    recorded = ModelCaptions()
    if recorded.wrote_all(path):
        return lambda name, caption: "unchecked"
    if path.is_file() and recorded.knows(path.parent):
        return lambda name, caption: recorded.status(path, caption, name)
    return lambda name, caption: ""


def _with_checked_row(review: Review | None, record: Record, path: Path) -> Review:
    review = review or Review(0, ())
    columns = record.chosen and record.chosen.review
    if not columns or not record.row:
        return review
    time = checked_at(columns, record.row)
    if changed_since_saving(columns, record.row, record.status, record.captions or ()):
        time = max(path.stat().st_mtime, time + 0.001)
    shown = (*review.shown, shown_caption(columns, record.row))
    return Review(max(review.checked_at, time), shown, reviewed_checksum(columns, record.row) or review.checksum)


def _join_galleries(entries: list[Entry]) -> list[Entry]:
    """Rows of several images that share one, as two products share a size chart, become one group."""
    merged_into: dict[str, str] = {}

    def final(group: str) -> str:
        while group in merged_into:
            merged_into[group] = merged_into.get(merged_into[group], merged_into[group])
            group = merged_into[group]
        return group

    first_group: dict[str, str] = {}
    for entry in entries:
        if entry.group:
            kept, other = sorted((final(first_group.setdefault(entry.file, entry.group)), final(entry.group)))
            if kept != other:
                merged_into[other] = kept
    if not merged_into:
        return entries
    return [replace(entry, group=final(entry.group)) if entry.group else entry for entry in entries]


def _storable(columns: dict[str, str]) -> dict[str, str]:
    return {
        _BROKEN.sub("\ufffd", name): _BROKEN.sub("\ufffd", text[: limits.MAX_CAPTION_CHARACTERS])
        for name, text in columns.items()
    }


def _places(places: Sequence[str], noun: str, which: str) -> str:
    return f"{counted(len(places), noun)} {which} ({short_list(places, 3)})"


def _uniform(caption: str) -> str:
    """Web pages add no-break spaces, and macOS takes accents apart. Neither shows."""
    return caption if caption.isascii() else unicodedata.normalize("NFC", caption.replace("\xa0", " "))
