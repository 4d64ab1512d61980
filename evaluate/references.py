"""Reference captions, and finding the image that a prediction names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import require
from ..core.text.ptb import has_words
from .predictions import ImageId, checked_caption, checked_id, source_name

References = str | os.PathLike[str] | Mapping[Any, Sequence[str]]

_INTEGER = re.compile(r"\s*(-?[0-9]{1,30})(?:\.0)?\s*")
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,3}$")
_MAX_FOLDERS = 32  # the last parts of a path that are compared


class Image(NamedTuple):
    id: ImageId  # the data set's integer id where it has one, else the file name
    file: str
    captions: list[str]


def read_references(references: References) -> list[Image]:
    """The images in their given order, without captions that have no words."""
    if isinstance(references, str | os.PathLike):
        from ..dataset import read_annotations

        entries = read_annotations([Path(references)]).entries
        images = [Image(e.file if e.id is None else e.id, e.file, e.captions) for e in entries]
    else:
        require(isinstance(references, Mapping), "The references: give a file, or a mapping from image to captions.")
        images = [_image(key, captions) for key, captions in references.items()]
    require(images, f"{source_name(references, 'The references')}: no images. Give the data set's annotations.")
    return [image._replace(captions=list(filter(has_words, image.captions))) for image in images]


def _image(key: object, captions: Sequence[str]) -> Image:
    image = checked_id(key, "The references")
    where = f"The references, image {image}"
    require(isinstance(captions, Sequence) and not isinstance(captions, str), f"{where}: give a list of captions.")
    return Image(image, image if isinstance(image, str) else "", [checked_caption(c, where) for c in captions])


class Finder:
    """Finds images by id or by file name, trying the strictest reading first."""

    def __init__(self, images: Sequence[Image]) -> None:
        self._images = images
        self._exact: dict[ImageId, list[int]] = defaultdict(list)
        self._loose: dict[ImageId, list[int]] = defaultdict(list)
        for row, image in enumerate(images):
            for key in {image.id, image.file}:
                self._exact[key].append(row)

    def find(self, name: ImageId) -> list[int]:
        """The rows of all images that fit equally well."""
        number = _number(name)
        if rows := self._exact.get(name) or (number is not None and self._exact.get(number)):
            return rows
        if not self._loose:
            self._index_loosely()
        keys = _endings(str(name)) if number is None else [number]
        return next((self._loose[key] for key in keys if key in self._loose), [])

    def _index_loosely(self) -> None:
        for row, image in enumerate(self._images):
            endings = _endings(image.file)
            keys: set[ImageId] = {*endings, *(_EXTENSION.sub("", ending) for ending in endings)}
            # 42 may stand for "42.jpg", but only where that image has no id that says otherwise.
            if isinstance(image.id, str):
                keys |= {number for key in keys if (number := _number(key)) is not None}
            for key in keys:
                self._loose[key].append(row)


def _number(name: ImageId) -> int | None:
    if isinstance(name, int):
        return name
    match = _INTEGER.fullmatch(name)
    return int(match[1]) if match else None


def _endings(path: str) -> list[str]:
    """`A\\b.JPG` gives `a/b.jpg` and `b.jpg`."""
    parts = unicodedata.normalize("NFC", path.strip()).casefold().replace("\\", "/").split("/")[-_MAX_FOLDERS:]
    return ["/".join(parts[start:]) for start in range(len(parts))] if parts[-1] else []
