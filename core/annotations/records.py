"""JSON records, in a list or one a line: BLIP's lists, Hugging Face's `metadata.jsonl`, and their like."""

import re
from collections.abc import Iterator
from typing import Any

from .columns import Roles, caption_columns, image_columns, no_column, plain, roles_of
from .entries import Columns, Part
from .names import SUFFIX_PATTERN, is_photograph
from .sample import Sample
from .text import parse_json, read_text, split_lines


def recognises(sample: Sample, columns: Columns) -> bool:
    """Not a results file, whose records have an id but no file name."""
    if sample.keys and is_photograph(sample.keys[0]):
        return bool(re.match(r'\{[^:]+:[\s\[]*"[^"]* ', sample.start) or caption_columns(sample.keys, columns))
    if sample.has("licenses", "categories") and sample.has("images", "annotations"):
        return False  # COCO's objects, where "description" is that of the data set
    if not (columns.caption or sample.has("caption", "captions") or re.search(rf'{SUFFIX_PATTERN}"', sample.start)):
        return False  # many a manifest has a "path" and a "description"
    named = [key for key in sample.keys if columns.image or plain(key) not in ("imageid", "id", "name")]
    return bool(image_columns(named, columns) and caption_columns(sample.keys, columns))


def read(part: Part, columns: Columns) -> None:
    known: dict[tuple[str, ...], Roles] = {}
    records = list(_records(part))
    header = list(dict.fromkeys(key for _, record in records for key in record))
    for where, record in records:
        keys = tuple(record)
        if keys not in known:
            # Keys that only other records have come last, and read as empty.
            known[keys] = _roles(part, where, list(dict.fromkeys([*keys, *header[:1000]])), columns)
        roles, values = known[keys], dict(enumerate(record.values()))
        name, id = values.get(roles.image), _at(values, roles.id)
        captions = [values.get(index) for index in roles.captions]
        captions = [caption for value in captions for caption in (value if isinstance(value, list) else [value])]
        part.add(where, name, captions, id=id, split=_at(values, roles.split), group=_at(values, roles.group))


def _at(values: dict[int, Any], index: int | None) -> Any:
    return None if index is None else values.get(index)


def _roles(part: Part, where: str, keys: list[str], columns: Columns) -> Roles:
    place, images, captions = f"{part.path}, {where}", image_columns(keys, columns), caption_columns(keys, columns)
    if not images:
        raise no_column(place, keys, "--image-column", columns.image)
    if not captions:
        raise no_column(place, keys, "--caption-column", columns.caption)
    return roles_of(place, keys, images[0], captions, columns)


def _records(part: Part) -> Iterator[tuple[str, dict[str, Any]]]:
    text = read_text(part.path)
    if re.match(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{", text):
        lines = ((number, line) for number, line in enumerate(split_lines(text), 1) if line.strip())
        found = ((f"line {number}", parse_json(line, part.path, number)) for number, line in lines)
    else:
        found = ((f"record {number}", item) for number, item in enumerate(_listed(parse_json(text, part.path)), 1))
    for where, record in found:
        if not isinstance(record, dict):
            raise part.error(where, "not an object with a file name and a caption. Is it the right file?")
        yield where, record


def _listed(content: Any) -> list[Any]:
    """The records of a list, of an object around one list, or of an object keyed by file name."""
    if not isinstance(content, dict):
        return content if isinstance(content, list) else [content]
    if content and all(map(is_photograph, content)):
        return [
            {**value, "file_name": name} if isinstance(value, dict) else {"file_name": name, "caption": value}
            for name, value in content.items()
        ]
    lists = [value for value in content.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    return lists[0] if len(lists) == 1 else [content]
