"""JSON records: in a list, one a line, or keyed by split, class or name. BLIP's, LLaVA's, Hugging Face's, anyone's."""

import re
from collections.abc import Iterator

from ..entries import Item, Note
from ..names import SUFFIX_PATTERN, is_image, split_named, split_of_file
from ..parsing.cells import plain
from ..parsing.columns import caption_columns, image_column, lists_splits
from ..parsing.conversations import SPEAKER_KEYS
from ..parsing.file import AnnotationFile, Fit
from ..parsing.json_rows import json_rows
from ..parsing.records import read_objects

NAME: str = "JSON records"


def fit(file: AnnotationFile) -> Fit:
    if not file.is_json and not file.sample.startswith("{"):
        return Fit.NO
    keys = file.keys
    settings = file.settings.without_paths()  # the sample's keys have no paths either
    captions = caption_columns(keys, settings)
    names_files = re.search(rf'{SUFFIX_PATTERN}["?<]|"data:image/', file.sample)
    if file.has("licenses", "categories") and file.has("images", "annotations"):
        return Fit.NEAR  # COCO's objects, where "description" is that of the data set
    if file.has(*SPEAKER_KEYS, "assistant") and re.search(r'(?i)"(assistant|gpt|model)"', file.sample) and names_files:
        return Fit.YES
    if keys and is_image(keys[0]):
        return Fit.YES if captions or re.match(r'\{[^:]+:[\s\[]*"[^"]* ', file.sample) else Fit.NEAR
    if (keys and all(map(split_named, keys))) or lists_splits(keys, [], settings):
        return Fit.MAYBE
    # Many a manifest has a "path" and a "description", and a results file has ids but no file names.
    about_images = names_files or file.has("caption", "captions") or settings.caption_column
    name_keys = [key for key in keys if settings.image_column or plain(key) not in ("imageid", "id", "name")]
    return Fit.YES if about_images and captions and image_column(name_keys, [], settings) else Fit.NEAR


def read(file: AnnotationFile) -> Iterator[Item]:
    notes: list[Note] = []
    named_split = bool(split_of_file(file.path))
    yield from read_objects(file.path, json_rows(file, notes), file.settings, named_split=named_split)
    yield from notes
