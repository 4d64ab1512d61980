"""Reads a file by the format that fits it, and checks the records as every format needs."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from ..core import limits
from ..core.errors import CapError, require, some
from .entries import Annotations, Entry, Note, Part, Record, counted
from .folders import below
from .formats import FORMATS
from .merging import merge
from .names import coco_id, split_in, split_named, split_of_folder, tidy, whole_number
from .parsing.file import AnnotationFile, Fit, Format
from .settings import DEFAULTS, ReadSettings
from .splits import decide_splits

_WORD = re.compile(r"[^\W_]")
_BROKEN = re.compile(r"[\x00\ud800-\udfff]")  # JSON can spell these, but neither UTF-8 nor HDF5 can hold them
_LONGEST_NAME = 1024


def read_annotations(paths: Sequence[Path], settings: ReadSettings = DEFAULTS) -> Annotations:
    """Reads caption files and split lists, in any mix of formats, into one entry a photograph."""
    paths = list(dict.fromkeys(map(Path, paths)))
    require(paths, "No annotation file was named. Name at least one.")
    base = Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))
    parts = [read_part(AnnotationFile(path, settings), base) for path in paths]
    return decide_splits(parts, merge(parts))


def format_of(file: AnnotationFile) -> tuple[Fit, Format]:
    return max(((format.fit(file), format) for format in FORMATS), key=lambda pair: pair[0])


def read_part(file: AnnotationFile, base: Path) -> Part:
    """Reads one file. Its name, and its folders below `base`, may say which split it holds."""
    path, (fit, format) = file.path, format_of(file)
    require(file.sample, f"{path}: the file is empty. Check that it was saved or downloaded whole.")
    require(fit, f"{path}: not text, JSON or xlsx. Unpack it, or save it as CSV or xlsx.")
    place = below(path, base) or path.name
    part = collect(path, format.NAME, format.read(file), posixpath.dirname(place))
    require(part.entries, f"{path}: names no images. Is it the right file?")
    if file.warning:
        part = replace(part, notices=(*part.notices, f"{path.name} was {file.warning}"))
    if any(entry.split for entry in part.entries):
        return part
    uncaptioned = not any(entry.captions for entry in part.entries)
    return replace(part, hint=split_in(path.stem) or split_of_folder(place) or ("test" if uncaptioned else None))


def collect(path: Path, format: str, items: Iterable[Record | Note], home: str = "") -> Part:
    """Checks a format's records and gathers each photograph's. `home` is the file's folder within the data set."""
    firsts: dict[tuple[str, ...], Record] = {}
    captions: dict[tuple[str, ...], list[str]] = defaultdict(list)
    notes, wordless = [], []
    for item in items:
        if isinstance(item, Note):
            notes.append(item.text)
            continue
        key = tuple(_text(path, item, value) for value in (item.name, item.id, item.split, item.group))
        firsts.setdefault(key, item)
        for caption in item.captions or ():
            text = checked_caption(caption, path, item.where)
            if _WORD.search(text):
                captions[key].append(text)
            else:
                wordless.append(item.where)
    if wordless:
        notes.append(f"dropped {counted(len(wordless), 'caption')} without words ({some(wordless, 3)}).")
    entries = tuple(_entry(path, record, captions[key], home) for key, record in firsts.items())
    is_list = all(record.captions is None for record in firsts.values())
    return Part(path, format, entries, tuple(f"{path.name}: {note}" for note in notes), is_list)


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


def _entry(path: Path, record: Record, captions: list[str], home: str) -> Entry:
    place = f"{path}, {record.where}"
    name, split, group = (_text(path, record, value) for value in (record.name, record.split, record.group))
    name = record.name.as_posix() if isinstance(record.name, PurePath) else tidy(name)
    require(name, f"{place}: no file name. Fill it in or remove the record.")
    if len(name) > _LONGEST_NAME or _BROKEN.search(name) or "\n" in name:
        raise CapError(f"{place}: {name!r:.60} cannot be a file name. Look for a stray quotation mark.")
    require(not split or split_named(split), f"{place}: unknown split {split!r:.40}. Write train, val or test.")
    # Hugging Face's names start from the metadata's own folder: `train/` and `test/` may each have a `1.jpg`.
    if home and (path.stem.lower() == "metadata" or isinstance(record.name, PurePath)):
        name = posixpath.normpath(f"{home}/{name}")
    id = whole_number(record.id)
    return Entry(name, coco_id(name) if id is None else id, split_named(split), tuple(captions), group or None, name)


def _text(path: Path, record: Record, value: Any) -> str:
    if isinstance(value, list | dict):
        raise CapError(f"{path}, {record.where}: a name, id, split or group is a list or an object. Give one value.")
    return "" if value is None or value != value else str(value).strip()
