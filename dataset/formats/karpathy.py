"""Karpathy's `dataset_coco.json`, `dataset_flickr8k.json` and `dataset_flickr30k.json`."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from ..entries import Item, Record
from ..parsing.cells import flatten
from ..parsing.columns import choose_columns
from ..parsing.file import AnnotationFile, Fit

NAME: str = "Karpathy's JSON"
_STANDARD_KEYS = {"filename", "filepath", "sentences", "split", "imgid", "cocoid"}
_FIRST_ROWS = 100


def fit(file: AnnotationFile) -> Fit:
    return Fit.YES if file.sample.startswith("{") and file.has("images") and file.has("sentences") else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    content = file.json(object_hook=_reduce_sentence)
    images = file.objects(isinstance(content, dict) and content.get("images"), '"images"')
    header = list(dict.fromkeys(["filename", "sentences", "split", *chain(*map(flatten, images[:_FIRST_ROWS]))]))
    columns = choose_columns(file.path, header, [], file.settings, default_captions="sentences")
    yield columns
    for number, image in enumerate(map(flatten, images), 1):
        where = f"image {number}"
        name = image.get(columns.image) or image.get("file_name")
        if not isinstance(image.get("sentences") or [], list):
            raise file.error(where, '"sentences" is not a list. Is it the right file?')
        cells = [image.get(key) or [] for key in columns.captions]
        yield Record(
            where=where,
            name=f"{image['filepath']}/{name}" if name and image.get("filepath") else name,
            captions=[text for cell in cells for text in (cell if isinstance(cell, list) else [cell])],
            id=image.get("cocoid"),
            split=image.get(columns.split),
            group=image.get(columns.group),
            alias=image.get("imgid"),
            row={key: value for key, value in image.items() if key not in _STANDARD_KEYS},
            chosen=columns,
        )


def _reduce_sentence(value: dict[str, Any]) -> Any:
    """Reduces a sentence to its text while parsing: COCO's seven million tokens would take half a gigabyte."""
    if "sentences" in value or "filename" in value:
        value.pop("sentids", None)
        return value
    if "raw" in value:
        return value["raw"]
    return " ".join(map(str, value["tokens"])) if isinstance(value.get("tokens"), list) else value
