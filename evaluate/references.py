"""Reference captions."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import require
from ..core.text.ptb import has_words
from ..dataset import read_annotations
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
        images = [Image(e.file if e.id is None else e.id, e.file, list(e.captions)) for e in entries]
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
