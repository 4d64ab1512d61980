"""JSON records, in a list or one a line: BLIP's lists, Hugging Face's `metadata.jsonl`, and their like."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from ...core.text.files import parse_json
from ..entries import Record
from ..names import SUFFIX_PATTERN, is_photograph
from ..parsing.columns import caption_columns, choose_columns, image_column, plain
from ..parsing.file import AnnotationFile, Fit

NAME: str = "JSON records"
_FIRST_RECORDS = 1000  # those by which the keys are judged


def fit(file: AnnotationFile) -> Fit:
    if not file.is_json and not file.sample.startswith("{"):
        return Fit.NO
    settings = file.settings
    captions = caption_columns(file.keys, settings)
    if file.keys and is_photograph(file.keys[0]):
        return Fit.YES if captions or re.match(r'\{[^:]+:[\s\[]*"[^"]* ', file.sample) else Fit.NEAR
    if file.has("licenses", "categories") and file.has("images", "annotations"):
        return Fit.NEAR  # COCO's objects, where "description" is that of the data set
    # Many a manifest has a "path" and a "description", and a results file has ids but no file names.
    pictures = (
        settings.caption_column or file.has("caption", "captions") or re.search(f'{SUFFIX_PATTERN}"', file.sample)
    )
    named = [key for key in file.keys if settings.image_column or plain(key) not in ("imageid", "id", "name")]
    return Fit.YES if pictures and captions and image_column(named, [], settings) else Fit.NEAR


def read(file: AnnotationFile) -> Iterator[Record]:
    records = _records(file)
    first = list(islice(records, _FIRST_RECORDS))
    if first:
        rows = [row for _, row in first]
        columns = choose_columns(file.path, list(dict.fromkeys(chain(*rows))), rows, file.settings)
        yield from (columns.record(where, row) for where, row in chain(first, records))


def _records(file: AnnotationFile) -> Iterator[tuple[str, dict[str, Any]]]:
    if re.match(r"\{.*\}[ \t]*\n\s*\{", file.sample):
        found = ((f"line {n}", parse_json(line, file.path, n)) for n, line in file.lines() if line.strip())
    else:
        found = ((f"record {number}", item) for number, item in enumerate(_listed(file.json()), 1))
    for where, record in found:
        if not isinstance(record, dict):
            raise file.error(where, "not an object with a file name and a caption. Is it the right file?")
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
