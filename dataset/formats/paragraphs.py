"""The paragraph set's `paragraphs_v1.json`. Its images are Visual Genome's, which are named after their ids."""

from collections.abc import Iterator

from ..entries import Columns, Item, Record
from ..parsing.file import AnnotationFile, Fit

NAME: str = "the paragraph set's JSON"


def fit(file: AnnotationFile) -> Fit:
    fits = file.sample.startswith("[") and all(map(file.has, ("url", "image_id", "paragraph")))
    return Fit.YES if fits and not file.settings.column_flags else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    yield Columns("url", ("paragraph",), id="image_id")
    for number, record in enumerate(file.objects(file.json(), "the list"), 1):
        name = str(record.get("url") or "").rpartition("/")[2] or record.get("image_id")
        yield Record(f"record {number}", name, [record.get("paragraph")], id=record.get("image_id"))
