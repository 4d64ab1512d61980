"""Reference captions."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import require, shell_command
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
        is_models = any(entry.machine_captions for entry in entries) and not any(entry.captions for entry in entries)
        require(
            not is_models,
            f"{references}: a model wrote these captions and nobody has checked them, so they are no references. "
            f"Give a person's captions, or check these with {shell_command('cap', 'review', references)}.",
        )
        ids = [entry.file if entry.key is None else entry.key for entry in entries]
        images = [Image(id, entry.file, entry.captions) for id, entry in zip(ids, entries, strict=True)]
        training = [caption for entry in entries if entry.split == "train" for caption in entry.captions]
    else:
        require(isinstance(references, Mapping), "The references: give a file, or a mapping from image to captions.")
        images = [_image(key, captions) for key, captions in references.items()]
    require(images, f"{source_name(references, 'The references')}: no images. Give the data set's annotations.")
    images = [image._replace(captions=list(filter(has_words, image.captions))) for image in images]
    return ReferenceSet(images, training_captions=lambda: training)


def images_of(system: System) -> ReferenceSet:
    """The predicted images, for metrics that need no references."""
    images = dict.fromkeys(prediction.image for prediction in system.predictions)
    return ReferenceSet([_image(image, ()) for image in images])


def _image(key: object, captions: Sequence[str]) -> Image:
    image = checked_id(key, "The references")
    where = f"The references, image {image}"
    require(isinstance(captions, Sequence) and not isinstance(captions, str), f"{where}: give a list of captions.")
    file = image if isinstance(image, str) else ""
    return Image(image, file, [checked_caption(caption, where) for caption in captions])


def find_images(names: Sequence[ImageId], images: Sequence[Image]) -> list[list[int]]:
    """For each name, the places of the images that fit it best."""
    ids = [None if image.id == image.file else image.id for image in images]
    return match_names(names, [image.file for image in images], ids)
