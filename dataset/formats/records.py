"""JSON records, in a list or one a line: BLIP's lists, Hugging Face's `metadata.jsonl`, and their like."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from ...core.text.files import parse_json, read_text, split_lines
from ..entries import Columns, Part
from ..names import SUFFIX_PATTERN, is_photograph
from .columns import Roles, caption_columns, image_columns, no_column, plain, roles_of
from .sample import Sample

_FIRST_RECORDS = 1000  # those by which the keys are judged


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
    records = _records(part)
    first = list(islice(records, _FIRST_RECORDS))
    if not first:
        return
    header = list(dict.fromkeys(key for _, record in first for key in record))
    roles = _roles(part, first[0][0], header, columns)
    usual = [header[index] for index in (roles.image, *roles.captions, roles.split, roles.group) if index is not None]
    known: dict[tuple[str, ...], Roles] = {}
    for where, record in chain(first, records):
        keys = tuple(record)
        if keys not in known:
            # The usual keys that this record lacks come last, and read as empty.
            known[keys] = _roles(part, where, list(dict.fromkeys([*keys, *usual])), columns)
        roles, values = known[keys], dict[int | None, Any](enumerate(record.values()))
        captions = [values.get(index) for index in roles.captions]
        captions = [caption for value in captions for caption in (value if isinstance(value, list) else [value])]
        name, id, split, group = map(values.get, (roles.image, roles.id, roles.split, roles.group))
        part.add(where, name, captions, id=id, split=split, group=group)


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
