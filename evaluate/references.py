"""Reference captions."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import require
from ..dataset import Reader, match_names
from ..text.ptb import has_words
from .corpus import Image, ImageId, ReferenceSet
from .predictions import System, checked_caption, checked_id, source_name

References = str | os.PathLike[str] | Mapping[Any, Sequence[str]]


def read_references(references: References, reader: Reader) -> ReferenceSet:
    """The images in their given order, without captions that have no words."""
    training: list[str] = []
    if isinstance(references, str | os.PathLike):
        entries = reader.annotations([Path(references)]).entries
        images = [Image(each.file if each.key is None else each.key, each.file, each.captions) for each in entries]
        training = [caption for entry in entries if entry.split == "train" for caption in entry.captions]
    else:
        require(isinstance(references, Mapping), "The references: give a file, or a mapping from image to captions.")
        images = [_image(key, captions) for key, captions in references.items()]
    require(images, f"{source_name(references, 'The references')}: no images. Give the data set's annotations.")
    images = [image._replace(captions=list(filter(has_words, image.captions))) for image in images]
    return ReferenceSet(images, training_captions=lambda: training)


def images_of(system: System) -> ReferenceSet:
    """The predicted images, for metrics that need no references."""
    return ReferenceSet([_image(image, ()) for image in dict.fromkeys(each.image for each in system.predictions)])


def _image(key: object, captions: Sequence[str]) -> Image:
    image = checked_id(key, "The references")
    where = f"The references, image {image}"
    require(isinstance(captions, Sequence) and not isinstance(captions, str), f"{where}: give a list of captions.")
    return Image(image, image if isinstance(image, str) else "", [checked_caption(c, where) for c in captions])


def find_images(names: Sequence[ImageId], images: Sequence[Image]) -> list[list[int]]:
    """For each name, the places of the images that fit it best."""
    ids = [None if image.id == image.file else image.id for image in images]
    return match_names(names, [image.file for image in images], ids)
