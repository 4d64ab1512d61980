"""The paragraph set's `paragraphs_v1.json`. Its photographs are Visual Genome's, which are named after their ids."""

from ...core.text.files import read_json
from ..entries import Columns, Part
from .sample import Sample, objects


def recognises(sample: Sample, columns: Columns) -> bool:
    return (
        columns == Columns() and sample.start.startswith("[") and all(map(sample.has, ("url", "image_id", "paragraph")))
    )


def read(part: Part, columns: Columns) -> None:
    for number, record in enumerate(objects(part, {"paragraphs": read_json(part.path)}, "paragraphs"), 1):
        name = str(record.get("url") or "").rpartition("/")[2] or record.get("image_id")
        part.add(f"record {number}", name, [record.get("paragraph")], id=record.get("image_id"))
