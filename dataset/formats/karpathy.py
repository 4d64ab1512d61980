"""Karpathy's `dataset_coco.json`, `dataset_flickr8k.json` and `dataset_flickr30k.json`."""

from collections.abc import Iterator
from typing import Any

from ..entries import Item, Record
from ..parsing.columns import choose_columns
from ..parsing.file import AnnotationFile, Fit

NAME: str = "Karpathy's JSON"


def fit(file: AnnotationFile) -> Fit:
    return Fit.YES if file.sample.startswith("{") and file.has("images") and file.has("sentences") else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    yield choose_columns(file.path, ["filename", "sentences", "split"], [], file.settings)
    content = file.json(object_hook=_sentence)
    for number, image in enumerate(file.objects(isinstance(content, dict) and content.get("images"), '"images"'), 1):
        where, name = f"image {number}", image.get("filename") or image.get("file_name")
        sentences = image.get("sentences") or []
        if not isinstance(sentences, list):
            raise file.error(where, '"sentences" is not a list. Is it the right file?')
        if name and image.get("filepath"):
            name = f"{image['filepath']}/{name}"
        yield Record(where, name, sentences, id=image.get("cocoid"), split=image.get("split"), alias=image.get("imgid"))


def _sentence(value: dict[str, Any]) -> Any:
    """Reduces a sentence to its text while parsing: COCO's seven million tokens would take half a gigabyte."""
    if "sentences" in value or "filename" in value:
        return {key: each for key, each in value.items() if key != "sentids"}
    if "raw" in value:
        return value["raw"]
    return " ".join(map(str, value["tokens"])) if isinstance(value.get("tokens"), list) else value
