"""Reading predictions: COCO results files, JSON Lines, and the same from Python."""

import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import CapError, require
from ..core.limits import MAX_CAPTION_CHARACTERS
from ..core.text.files import parse_json, read_text
from .corpus import ImageId

Predictions = str | os.PathLike[str] | Sequence[Mapping[str, Any]] | Mapping[Any, str]

_IMAGE_KEYS = ("image_id", "image", "file_name")
_SHAPE = 'Give a list of objects such as {"image_id": 42, "caption": "a dog runs"}.'


class Prediction(NamedTuple):
    image: ImageId
    captions: Sequence[str]  # the best first; the others count only for diversity


class System(NamedTuple):
    """One captioner's predictions, in their given order and with any repeats."""

    name: str
    predictions: list[Prediction]


def source_name(source: object, otherwise: str) -> str:
    """What a message calls a file, or a value that was passed in its place."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise


def read_predictions(predictions: Predictions) -> System:
    name = source_name(predictions, "The predictions")
    if isinstance(predictions, Mapping):
        pairs = [(checked_id(key, name), checked_caption(c, f"{name}, image {key}")) for key, c in predictions.items()]
    else:
        records = (
            _read(Path(predictions)) if isinstance(predictions, str | os.PathLike) else _numbered(predictions, name)
        )
        pairs = [_pair(record, f"{name}, {place}") for place, record in records]
    require(pairs, f"{name}: nothing to score. {_SHAPE}")
    return System(name, [Prediction(image, [caption]) for image, caption in pairs])


def checked_id(value: object, where: str) -> ImageId:
    if isinstance(value, str | os.PathLike) and str(value).strip():
        return str(value)
    # Spreadsheets and data frames turn 42 into 42.0, which is exact only below 2**53.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    raise CapError(f"{where}: {value!r:.60} names no image. Give its integer id or its file name.")


def checked_caption(value: object, where: str) -> str:
    if not isinstance(value, str):
        raise CapError(f'{where}: the caption is {value!r:.60}, not text. Give one string, or "" for none.')
    if len(value) > MAX_CAPTION_CHARACTERS:
        raise CapError(
            f"{where}: the caption has {len(value):,} characters, and the limit is {MAX_CAPTION_CHARACTERS:,}. "
            "Shorten it."
        )
    return value


def _pair(record: object, where: str) -> tuple[ImageId, str]:
    if not isinstance(record, Mapping):
        raise CapError(f"{where}: not an object. {_SHAPE}")
    fields = {str(key).strip().lower(): value for key, value in record.items()}
    require("annotations" not in fields, f"{where}: these are annotations. Give them as --references. {_SHAPE}")
    image = next((fields[key] for key in _IMAGE_KEYS if fields.get(key) is not None), None)
    require(image is not None, f'{where}: no "image_id". {_SHAPE}')
    require("caption" in fields, f'{where}: no "caption". {_SHAPE}')
    return checked_id(image, where), checked_caption(fields["caption"], where)


def _numbered(records: object, name: str) -> Iterator[tuple[str, object]]:
    if not isinstance(records, Sequence) or isinstance(records, str | bytes):
        raise CapError(f"{name}: not a list. {_SHAPE}")
    return ((f"entry {number}", record) for number, record in enumerate(records, 1))


def _read(path: Path) -> Iterator[tuple[str, object]]:
    """A file's records with their places. The content tells JSON from JSON Lines, whatever the name."""
    text = read_text(path)
    if text.lstrip().startswith("{"):
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        if lines[0][1].rstrip().endswith("}"):
            return ((f"line {number}", parse_json(line, path, number)) for number, line in lines)
    content = parse_json(text, path)
    return _numbered([content] if isinstance(content, dict) else content, str(path))
