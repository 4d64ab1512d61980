"""COCO's captions and image lists, and the sets that follow them: VizWiz and nocaps."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...core.errors import require, short_list
from ..entries import Item, Note, Record, counted
from ..names import id_key
from ..parsing.columns import caption_columns, choose_columns
from ..parsing.file import AnnotationFile, Fit

NAME: str = "COCO's JSON"
_CANNED = "Quality issues are too severe to recognize visual content."
_OBJECTS = ("bbox", "segmentation", "keypoints", "segments_info")


def fit(file: AnnotationFile) -> Fit:
    if not file.sample.startswith("{") or not file.has("images", "annotations"):
        return Fit.NO
    if file.has("image_id") and file.has("images", "file_name") and _captions_key(file):
        return Fit.YES
    if file.settings.column_flags and not file.has("image_id"):
        return Fit.NO
    if file.has("file_name") and file.has("id") and not file.has("image_id", *_OBJECTS):
        return Fit.NO if set(caption_columns(file.keys, file.settings)) - {"description"} else Fit.YES
    return Fit.NEAR if file.has("images") and file.has("annotations", *_OBJECTS) else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    problem = f"{file.path}: holds objects, not captions. COCO's captions are in captions_*.json."
    require(_captions_key(file) or not file.has(*_OBJECTS), problem)
    key = _captions_key(file) or "caption"
    columns = choose_columns(file.path, ["file_name", key, *file.keys], [], file.settings)
    yield columns._replace(captions=(key,))
    content = file.json()
    captions: dict[Any, list[Any]] = defaultdict(list)
    refused = 0
    for number, annotation in enumerate(file.objects(content.get("annotations") or [], '"annotations"'), 1):
        if key not in annotation or "image_id" not in annotation:
            raise file.error(f"annotation {number}", f'no "{key}" or no "image_id". Fill it in or remove it.')
        if annotation.get("is_rejected") or annotation.get("is_precanned") or annotation[key] == _CANNED:
            refused += 1
        else:
            captions[id_key(annotation["image_id"])].append(annotation[key])

    names: dict[Any, Any] = {}
    for number, image in enumerate(file.objects(content.get("images"), '"images"'), 1):
        if image.get("id") is None:
            raise file.error(f"image {number}", 'no "id". Fill it in or remove the image.')
        id = id_key(image["id"])
        name = image.get(columns.image) or image.get("filename") or image.get("coco_url") or str(id)
        if names.setdefault(id, name) != name:
            raise file.error(f"image id {id}", f"one id for {names[id]} and {name}. Give each its own.")
        split, group = image.get(columns.split or "split"), image.get(columns.group)
        yield Record(f"image id {id}", name, captions.pop(id, ()), id, split, group, alias=id)

    if refused:
        yield Note(f"dropped {counted(refused, 'rejected or canned caption')}.")
    if captions:
        lost = counted(sum(map(len, captions.values())), "caption")
        yield Note(f'dropped {lost} whose image_id is not under "images": {short_list(captions)}.')


def _captions_key(file: AnnotationFile) -> str | None:
    if file.settings.caption_column:
        return next(iter(caption_columns(file.keys, file.settings)), None)
    return "caption" if file.has("caption") else None
