"""JSON of the shapes that people keep captions in, as flat rows."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ...core.errors import CapError, short_list
from ...core.text_files import parse_json
from ..entries import Note
from ..names import is_image, split_named
from ..settings import DEFAULTS, ReadSettings
from .cells import Row, flatten
from .columns import caption_columns, image_column
from .file import AnnotationFile
from .records import FIRST_ROWS, Placed

_FEW_KEYS = 8
# Stand-ins where the file has no key for them.
_NAME = "(file name)"
_CAPTION = "(caption)"


def json_rows(file: AnnotationFile, notes: list[Note]) -> Iterator[Placed]:
    """The objects of a JSON Lines file, one at a time, or the rows of a document. Adds to `notes` what it leaves."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(value := dict(pairs)) < len(pairs):  # `json` would keep the last one silently
            twice = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
            raise CapError(f"{file.path}: has the key {short_list(twice)} twice in one object. Keep one, with a list.")
        return value

    is_named_lines = file.path.suffix.lower() in (".jsonl", ".jsonlines", ".ndjson") and file.sample.startswith('{"')
    if is_named_lines or re.match(r"\{.*\}[ \t]*\n\s*\{", file.sample):
        lines = ((number, line.rstrip()) for number, line in file.lines() if line.strip())
        values = ((f"line {number}", parse_json(line, file.path, number)) for number, line in lines)
        found = ((where, row) for where, value in values for row in _line(value))
    else:
        rows = _rows(file.json(object_pairs_hook=unique), file.settings, notes)
        found = ((f"record {number}", row) for number, row in enumerate(rows, 1))
    for where, row in found:
        if not isinstance(row, dict):
            raise file.error(where, "not an object with a file name and a caption. Is it the right file?")
        yield where, row


def _line(value: Any) -> list[Any]:
    keyed = isinstance(value, dict) and value and all(map(is_image, value))
    return _by_name(value, DEFAULTS) if keyed else [value]


def _rows(value: Any, settings: ReadSettings, notes: list[Note]) -> list[Any]:
    if isinstance(value, list):
        return [{_NAME: row[0], _CAPTION: row[1]} if isinstance(row, list) and len(row) == 2 else row for row in value]
    if not isinstance(value, dict):
        return [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):  # pandas' orient="split"
        names = list(map(str, value["columns"]))
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in value["data"]]
    groups = {key: group for key, group in value.items() if group and isinstance(group, list | dict)}
    splits = [key for key in groups if split_named(key)]
    tables = [key for key, group in groups.items() if _is_table(group, settings)]
    if value and all(map(is_image, value)):
        return _by_name(value, settings)
    if not tables and _hold_names(list(groups.values()), settings):
        tables = list(groups)
    # Beside `bus` and `ship`, a single `train` is a class.
    if splits and (len(splits) > 1 or len(tables) <= 1) and len(groups) - len(splits) < _FEW_KEYS:
        used = splits
        rows = [row for key in splits for row in _of_split(key, groups[key], settings, notes)]
    elif tables:
        used = [key for key in tables if _has_captions(groups[key], settings)] or tables
        rows = _by_class({key: _rows(groups[key], settings, notes) for key in used}, settings)
    elif _is_record(value, settings):
        return _by_column(value) or [value]
    else:
        return _by_name(value, settings)
    if left := [key for key in groups if key not in used]:
        notes.append(
            Note(f"passed over the keys {short_list(left)}, which are neither captions nor train, val or test.")
        )
    return rows


def _of_split(split: str, value: Any, settings: ReadSettings, notes: list[Note]) -> list[dict[str, Any]]:
    rows = (row if isinstance(row, dict) else {_NAME: row} for row in _rows(value, settings, notes))
    return [{"split": split} | row for row in rows]


def _by_class(classes: dict[str, list[Any]], settings: ReadSettings) -> list[Any]:
    """Where classes use the same file names, the class has to be the folder."""
    rows = [(key, row) for key, members in classes.items() for row in members]
    if len(classes) < 2 or not all(isinstance(row, dict) for _, row in rows):
        return [row for _, row in rows]
    column = image_column(list(rows[0][1]), [row for _, row in rows[:FIRST_ROWS]], settings)
    named = {(key, row[column]) for key, row in rows if isinstance(row.get(column), str)}
    if len({name for _, name in named}) == len(named):
        return [row for _, row in rows]
    return [row | {column: f"{key}/{row.get(column)}"} for key, row in rows]


def _by_name(value: dict[str, Any], settings: ReadSettings) -> list[dict[str, Any]]:
    """Each key is an image's name or id. Its value is captions, an object, or the name of a split."""
    if all(isinstance(split, str) and split_named(split) for split in value.values()):
        return [{_NAME: name, "split": split} for name, split in value.items()]
    rows = []
    for name, content in value.items():
        is_objects = isinstance(content, list) and content and all(isinstance(item, dict) for item in content)
        for item in content if is_objects else [content]:
            row = item if isinstance(item, dict) else {_CAPTION: item}
            named_inside = not is_image(name) and is_image(str(row.get(_image_key(row, settings))))
            rows.append({"id": name} | row if named_inside else {_NAME: name} | row)
    return rows


def _by_column(value: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of an object of equally long columns, as pandas and Hugging Face write a table."""
    columns = [list(column.values()) if isinstance(column, dict) else column for column in value.values()]
    if not all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return []
    return [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _image_key(row: Row, settings: ReadSettings) -> str:
    return image_column(list(row), [row], settings) or image_column(list(row), [row], DEFAULTS) or ""


def _is_record(value: dict[str, Any], settings: ReadSettings) -> bool:
    """As opposed to an object keyed by name, where one of many images may be called `photo`."""
    if _image_key(value, settings):
        return len(value) < _FEW_KEYS or bool(caption_columns(list(value), settings))
    return "caption" in value


def _is_table(value: Any, settings: ReadSettings) -> bool:
    """Whether it is a list of records, or an object keyed by file name."""
    if isinstance(value, dict):
        return is_image(next(iter(value))) and not isinstance(next(iter(value.values())), int | float)
    first = value[0]
    if not isinstance(first, dict):
        return False
    return _image_key(flatten(first), settings) not in ("", "id") or len(value) > 100 or bool(settings.image_column)


def _hold_names(values: list[Any], settings: ReadSettings) -> bool:
    """Whether the objects' keys are images' names. Those of records would repeat from one to the next."""
    if not all(isinstance(value, dict) for value in values):
        return False
    keys = list(chain(*values))
    return len(set(keys)) == len(keys) > len(values) and not caption_columns(keys, settings)


def _has_captions(table: Any, settings: ReadSettings) -> bool:
    return isinstance(table, dict) or bool(caption_columns(list(table[0]), settings))
