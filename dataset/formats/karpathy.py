"""Karpathy's `dataset_coco.json`, `dataset_flickr8k.json` and `dataset_flickr30k.json`."""

from typing import Any

from ...core.text.files import read_json
from ..entries import Columns, Part
from .sample import Sample, objects


def recognises(sample: Sample, columns: Columns) -> bool:
    return sample.start.startswith("{") and sample.has("images") and sample.has("sentences")


def read(part: Part, columns: Columns) -> None:
    for number, image in enumerate(objects(part, read_json(part.path, _sentence), "images"), 1):
        where, name = f"image {number}", image.get("filename") or image.get("file_name")
        sentences = image.get("sentences") or []
        if not isinstance(sentences, list):
            raise part.error(where, '"sentences" is not a list. Is it the right file?')
        if name and image.get("filepath"):
            name = f"{image['filepath']}/{name}"
        part.add(where, name, sentences, id=image.get("cocoid"), split=image.get("split"))
    part.karpathy = all(entry.split for entry in part.entries)


def _sentence(value: dict[str, Any]) -> Any:
    """Reduces a sentence to its text while parsing: COCO's seven million tokens would take half a gigabyte."""
    if "raw" in value:
        return value["raw"]
    return " ".join(map(str, value["tokens"])) if isinstance(value.get("tokens"), list) else value
