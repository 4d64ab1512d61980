"""Predictions, from a file in any format or from Python's values."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import CapError, require
from ..core.limits import MAX_CAPTION_CHARACTERS
from ..dataset import Reader
from ..dataset.parsing.cells import captions_in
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


def read_predictions(predictions: Predictions, reader: Reader, *, runners_up: bool = False) -> System:
    """With `runners_up`, also reads the further `captions` that cap writes for an image under `--captions N`."""
    name = source_name(predictions, "The predictions")
    if isinstance(predictions, str | os.PathLike):
        found = [Prediction(image, [caption]) for image, caption in reader.predictions(Path(predictions))]
        rows = (
            [record.row or {} for record in reader.records(Path(predictions), predictions=True)] if runners_up else []
        )
    elif isinstance(predictions, Mapping):
        found = [_prediction(key, caption, f"{name}, image {key}") for key, caption in predictions.items()]
        rows = []
    else:
        require(isinstance(predictions, Sequence), f"{name}: not a list. {_SHAPE}")
        found = [_from_record(record, f"{name}, entry {number}") for number, record in enumerate(predictions, 1)]
        rows = predictions
    require(found, f"{name}: nothing to score. {_SHAPE}")
    if runners_up and len(rows) == len(found):
        found = [_with_runners_up(prediction, row, name) for prediction, row in zip(found, rows, strict=True)]
    return System(name, found)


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


def _prediction(image: object, caption: object, where: str) -> Prediction:
    if isinstance(caption, list) and len(caption) == 1:  # as pycocoevalcap takes them
        caption = caption[0]
    return Prediction(checked_id(image, where), [checked_caption(caption, where)])


def _from_record(record: object, where: str) -> Prediction:
    if not isinstance(record, Mapping):
        raise CapError(f"{where}: not an object. {_SHAPE}")
    image = next((record[key] for key in _IMAGE_KEYS if record.get(key) is not None), None)
    require(image is not None, f'{where}: no "image_id". {_SHAPE}')
    require("caption" in record, f'{where}: no "caption". {_SHAPE}')
    return _prediction(image, record["caption"], where)


def _with_runners_up(prediction: Prediction, row: Mapping[str, Any], name: str) -> Prediction:
    written = captions_in(row.get("captions") or [])
    if written[:1] != prediction.captions:  # a column of that name may also hold references
        return prediction
    where = f"{name}, image {prediction.image}"
    return Prediction(prediction.image, [checked_caption(caption, where) for caption in written])
