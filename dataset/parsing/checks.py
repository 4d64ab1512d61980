"""Checks the records of every format in the same way, and gathers each photograph's."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from ...core import limits
from ...core.errors import CapError, require, some
from ..entries import Columns, Entry, Item, Note, Part, Record, counted
from ..names import coco_id, id_key, split_named, tidy, whole_number

_WORD = re.compile(r"[^\W_]")
_BROKEN = re.compile(r"[\x00\ud800-\udfff]")  # JSON can spell these, but neither UTF-8 nor HDF5 can hold them
_LONGEST_NAME = 1024


def collect(path: Path, format: str, items: Iterable[Item], home: str = "") -> Part:
    """`home` is the file's folder within the data set."""
    entries: dict[tuple[Any, ...], Entry] = {}
    captions: dict[tuple[Any, ...], list[str]] = defaultdict(list)
    aliases: dict[tuple[Any, ...], Any] = {}
    notes, wordless, columns, is_list, numbers_rows = [], [], None, True, False
    for item in items:
        if isinstance(item, Note):
            notes.append(item.text)
        elif isinstance(item, Columns):
            columns = columns or item
        else:
            key = tuple(_text(path, item, value) for value in (item.name, item.id, item.split, item.group))
            if key not in entries:
                entries[key], aliases[key] = _entry(path, item, home), item.alias
            numbers_rows |= aliases[key] != item.alias
            is_list &= item.captions is None
            for caption in item.captions or ():
                text = checked_caption(caption, path, item.where)
                if _WORD.search(text):
                    captions[key].append(text)
                else:
                    wordless.append(item.where)
    if wordless:
        notes.append(f"dropped {counted(len(wordless), 'caption')} without words ({some(wordless, 3)}).")
    aliases = {key: id_key(alias) for key, alias in aliases.items() if alias not in (None, "") and not numbers_rows}
    filled = (replace(entry, captions=tuple(captions[key]), alias=aliases.get(key)) for key, entry in entries.items())
    notices = tuple(f"{path.name}: {note}" for note in notes)
    return Part(path, format, tuple(filled), notices, is_list and bool(entries), columns=columns)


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


def _entry(path: Path, record: Record, home: str) -> Entry:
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
    return Entry(name, coco_id(name) if id is None else id, split_named(split), (), group or None, name)


def _text(path: Path, record: Record, value: Any) -> str:
    if isinstance(value, list | dict):
        raise CapError(f"{path}, {record.where}: a name, id, split or group is a list or an object. Give one value.")
    return "" if value is None or value != value else str(value).strip()
