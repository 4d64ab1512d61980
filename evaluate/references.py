"""Reference captions, and finding the image that a prediction names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import require
from ..core.text.ptb import has_words
from ..dataset import read_annotations
from ..dataset.entries import whole_number
from ..dataset.names import NameIndex, endings, tidy
from .predictions import ImageId, checked_caption, checked_id, source_name

References = str | os.PathLike[str] | Mapping[Any, Sequence[str]]


class Image(NamedTuple):
    id: ImageId  # the data set's integer id where it has one, else the file name
    file: str
    captions: list[str]


def read_references(references: References) -> list[Image]:
    """The images in their given order, without captions that have no words."""
    if isinstance(references, str | os.PathLike):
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
    """Finds images by id or by file name."""

    def __init__(self, images: Sequence[Image]) -> None:
        self._images = images
        self._by_id = {image.id: row for row, image in enumerate(images)}
        self._by_file = {tidy(image.file): row for row, image in enumerate(images) if image.file}
        self._names = NameIndex(self._by_file)

    def find(self, name: ImageId) -> list[int]:
        """The rows of all images that fit equally well."""
        number = whole_number(name)
        for key in (name, number):
            if key in self._by_id:
                return [self._by_id[key]]
        if number is None:
            found = next(filter(None, map(self._names.find, endings(tidy(str(name))))), [])
            return [self._by_file[file] for file in found]
        # 42 may stand for "42.jpg", but only where that image has no id that says otherwise.
        rows = [self._by_file[file] for file in self._names.numbered(number)]
        return [row for row in rows if isinstance(self._images[row].id, str)]
