"""COCO's captions and image lists, and the sets that follow them: VizWiz and nocaps."""

from collections import defaultdict
from typing import Any

from ...core.errors import some
from ...core.text.files import read_json
from ..entries import Columns, Part, counted, whole_number
from .sample import Sample, objects

_CANNED = "Quality issues are too severe to recognize visual content."


def recognises(sample: Sample, columns: Columns) -> bool:
    if not sample.start.startswith("{") or not sample.has("images", "annotations"):
        return False
    if sample.has("image_id"):
        return sample.has("caption") and sample.has("images", "file_name", "id")
    return sample.has("file_name") and sample.has("id") and not sample.has("caption", "captions", "text", "bbox")


def read(part: Part, columns: Columns) -> None:
    content = read_json(part.path)
    images = objects(part, content, "images")
    annotations = objects(part, content, "annotations") if content.get("annotations") else []
    captions: dict[Any, list[Any]] = defaultdict(list)
    refused = 0
    for number, annotation in enumerate(annotations, 1):
        if "caption" not in annotation or "image_id" not in annotation:
            raise part.error(f"annotation {number}", 'no "caption" or no "image_id". Fill it in or remove it.')
        if annotation.get("is_rejected") or annotation.get("is_precanned") or annotation["caption"] == _CANNED:
            refused += 1
        else:
            captions[_key(annotation["image_id"])].append(annotation["caption"])

    names: dict[Any, Any] = {}
    for number, image in enumerate(images, 1):
        if image.get("id") is None:
            raise part.error(f"image {number}", 'no "id". Fill it in or remove the image.')
        id = _key(image["id"])
        name = image.get("file_name") or image.get("filename") or image.get("coco_url") or str(id)
        if id not in names:
            names[id] = name
            part.add(f"image id {id}", name, captions.pop(id, ()), id=id, split=image.get("split"))
        elif names[id] != name:
            raise part.error(f"image id {id}", f"one id for {names[id]} and {name}. Give each its own.")

    if refused:
        part.notices.append(f"{part.path.name}: dropped {counted(refused, 'rejected or canned caption')}.")
    if captions:
        lost = counted(sum(map(len, captions.values())), "caption")
        part.notices.append(f'{part.path.name}: dropped {lost} whose image_id is not under "images": {some(captions)}.')
    if not annotations:
        part.hint = "test"


def _key(id: Any) -> int | str:
    number = whole_number(id)
    return str(id) if number is None else number
