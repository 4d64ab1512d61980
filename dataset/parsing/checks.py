"""Checks the records of every format in the same way, and gathers each photograph's."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

from ...core import limits
from ...core.errors import CapError, short_list
from ..entries import Columns, Entry, Item, Note, Part, Record, counted
from ..names import LONGEST_NAME, coco_id, id_key, split_named, tidy, whole_number

_WORD = re.compile(r"[^\W_]")
_BROKEN = re.compile(r"[\x00\ud800-\udfff]")  # JSON can spell these, but neither UTF-8 nor HDF5 can hold them


def collect(path: Path, format: str, items: Iterable[Item], home: str = "") -> Part:
    """`home` is the file's folder within the data set."""
    # Keyed by what a record says of its photograph, with the place and the alias of the first such record.
    gathered: dict[tuple[Any, ...], tuple[str, Any, list[str]]] = {}
    notes, wordless, columns, is_list, numbers_rows = [], [], None, True, False
    for item in items:
        if isinstance(item, Note):
            notes.append(item.text)
        elif isinstance(item, Columns):
            columns = columns or item
        else:
            try:
                key = (item.name, item.id, item.split, item.group)
                _, alias, captions = gathered.setdefault(key, (item.where, item.alias, []))
            except TypeError:
                problem = "a name, id, split or group is a list or an object. Give one value."
                raise CapError(f"{path}, {item.where}: {problem}") from None
            numbers_rows |= alias != item.alias
            is_list &= item.captions is None
            for caption in item.captions or ():
                text = checked_caption(caption, path, item.where)
                if _WORD.search(text):
                    captions.append(_uniform(text))
                else:
                    wordless.append(item.where)
    if wordless:
        notes.append(f"dropped {counted(len(wordless), 'caption')} without words ({short_list(wordless, 3)}).")
    # Hugging Face's names start from the metadata's own folder: `train/` and `test/` may each have a `1.jpg`.
    is_metadata = path.stem.lower() == "metadata"
    entries = []
    for (name, id, split, group), (where, alias, captions) in gathered.items():
        record = Record(where, name, captions, id, split, group, None if numbers_rows else alias)
        entries.append(_entry(path, record, home if is_metadata or isinstance(name, PurePath) else ""))
    notices = tuple(f"{path.name}: {note}" for note in notes)
    return Part(path, format, tuple(entries), notices, is_list and bool(entries), columns=columns)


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


def _uniform(caption: str) -> str:
    """Web pages add no-break spaces, and macOS takes accents apart. Neither shows."""
    return caption if caption.isascii() else unicodedata.normalize("NFC", caption.replace("\xa0", " "))


def _entry(path: Path, record: Record, home: str) -> Entry:
    name = record.name.as_posix() if isinstance(record.name, PurePath) else tidy(_text(record.name))
    split, problem = _text(record.split), None
    if not name:
        problem = "no file name. Fill it in or remove the record."
    elif len(name) > LONGEST_NAME or _BROKEN.search(name) or "\n" in name:
        problem = f"{name!r:.60} cannot be a file name. Look for a stray quotation mark."
    elif split and not split_named(split):
        problem = f"unknown split {split!r:.40}. Write train, val or test."
    if problem:
        raise CapError(f"{path}, {record.where}: {problem}")
    name = posixpath.normpath(f"{home}/{name}") if home else name
    id = whole_number(record.id)
    return Entry(
        file=name,
        id=coco_id(name) if id is None else id,
        split=split_named(split),
        captions=tuple(record.captions or ()),
        group=_text(record.group) or None,
        written=name,
        alias=id_key(record.alias) if _text(record.alias) else None,
    )


def _text(value: Any) -> str:
    return "" if value is None or value != value else str(value).strip()
