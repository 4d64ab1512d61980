"""COCO's captions and image lists, and the sets that follow them: VizWiz and nocaps."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...core.errors import require, short_list
from ..entries import Item, Note, Record, counted
from ..names import id_key
from ..parsing.cells import captions_in, flatten
from ..parsing.columns import caption_columns, choose_columns
from ..parsing.file import AnnotationFile, Fit

NAME: str = "COCO's JSON"
_CANNED = "Quality issues are too severe to recognize visual content."
_OBJECTS = ("bbox", "segmentation", "keypoints", "segments_info")
_NAME_KEYS = ("file_name", "filename", "coco_url")
_STANDARD_KEYS = {*_NAME_KEYS, "id", "license", "flickr_url", "url", "height", "width", "date_captured"}
_FIRST_ROWS = 100


def fit(file: AnnotationFile) -> Fit:
    if not file.sample.startswith("{") or not file.has("images", "annotations"):
        return Fit.NO
    if file.has("image_id") and file.has("images", "file_name") and _has_captions(file):
        return Fit.YES
    if file.settings.column_flags and not file.has("image_id"):
        return Fit.NO
    if file.has("file_name") and file.has("id") and not file.has("image_id", *_OBJECTS):  # `image_info`
        return Fit.NO if set(caption_columns(file.keys, file.settings)) - {"description"} else Fit.YES
    return Fit.NEAR if file.has("images") and file.has("annotations", "image_id", *_OBJECTS) else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    problem = f"{file.path}: holds objects, not captions. COCO's captions are in captions_*.json."
    require(_has_captions(file) or not file.has(*_OBJECTS), problem)
    content = file.json()
    images = file.objects(content.get("images"), '"images"')
    annotations = file.objects(content.get("annotations") or [], '"annotations"')
    first = [flatten(row) for row in images[:_FIRST_ROWS] + annotations[:_FIRST_ROWS]]
    keys = [key for row in first for key in row] + ([] if annotations else ["caption"])
    header = list(dict.fromkeys(["file_name", *keys]))
    columns = choose_columns(
        file.path, header, [], file.settings, default_captions="caption" if "caption" in header else ""
    )
    yield columns

    captions: dict[Any, list[Any]] = defaultdict(list)
    refused = 0
    for number, annotation in enumerate(map(flatten, annotations), 1):
        texts = [annotation[key] for key in columns.captions if key in annotation]
        if not texts or "image_id" not in annotation:
            problem = f'no "{columns.captions[0]}" or no "image_id". Fill it in or remove it.'
            raise file.error(f"annotation {number}", problem)
        if annotation.get("is_rejected") or annotation.get("is_precanned") or _CANNED in texts:
            refused += 1
        else:
            captions[id_key(annotation["image_id"])] += captions_in(tuple(texts))

    names: dict[Any, Any] = {}
    for number, image in enumerate(map(flatten, images), 1):
        if image.get("id") is None:
            raise file.error(f"image {number}", 'no "id". Fill it in or remove the image.')
        id = id_key(image["id"])
        name = next(filter(None, map(image.get, (columns.image, *_NAME_KEYS))), str(id))
        if names.setdefault(id, name) != name:
            raise file.error(f"image id {id}", f"one id for {names[id]} and {name}. Give each its own.")
        yield Record(
            where=f"image id {id}",
            name=name,
            captions=captions.pop(id, ()),
            id=id,
            split=image.get(columns.split or "split"),
            group=image.get(columns.group),
            alias=id,
            row={key: value for key, value in image.items() if key not in _STANDARD_KEYS},
            chosen=columns,
        )

    if refused:
        yield Note(f"dropped {counted(refused, 'rejected or canned caption')}.")
    if captions:
        lost = counted(sum(map(len, captions.values())), "caption")
        yield Note(f'dropped {lost} whose image_id is not under "images": {short_list(captions)}.')


def _has_captions(file: AnnotationFile) -> bool:
    flagged = file.settings.caption_column and caption_columns(file.keys, file.settings.without_paths())
    return file.has("caption") or bool(flagged)
