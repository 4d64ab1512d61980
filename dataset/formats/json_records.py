"""JSON records: in a list, one a line, or keyed by split, class or name. BLIP's, Hugging Face's, anyone's."""

import re
from collections.abc import Iterator

from ..entries import Item, Note
from ..names import SUFFIX_PATTERN, is_image, split_named
from ..parsing.columns import caption_columns, image_column, lists_splits, plain
from ..parsing.file import AnnotationFile, Fit
from ..parsing.json_rows import json_rows, read_placed

NAME: str = "JSON records"


def fit(file: AnnotationFile) -> Fit:
    if not file.is_json and not file.sample.startswith("{"):
        return Fit.NO
    settings, keys = file.settings, file.keys
    captions = caption_columns(keys, settings)
    if file.has("licenses", "categories") and file.has("images", "annotations"):
        return Fit.NEAR  # COCO's objects, where "description" is that of the data set
    if keys and is_image(keys[0]):
        return Fit.YES if captions or re.match(r'\{[^:]+:[\s\[]*"[^"]* ', file.sample) else Fit.NEAR
    if (keys and all(map(split_named, keys))) or lists_splits(keys, [], settings):
        return Fit.MAYBE
    # Many a manifest has a "path" and a "description", and a results file has ids but no file names.
    pictures = file.has("caption", "captions") or re.search(f'{SUFFIX_PATTERN}"', file.sample)
    named = [key for key in keys if settings.image_column or plain(key) not in ("imageid", "id", "name")]
    fits = (pictures or settings.caption_column) and captions and image_column(named, [], settings)
    return Fit.YES if fits else Fit.NEAR


def read(file: AnnotationFile) -> Iterator[Item]:
    notes: list[Note] = []
    yield from read_placed(file, json_rows(file, notes))
    yield from notes
