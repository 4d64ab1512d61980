"""One file for each annotation format. Each has what `AnnotationFormat` asks for, and a place in `FORMATS`."""

from ..parsing.file import AnnotationFormat
from . import (
    coco,
    json_records,
    karpathy,
    label_studio,
    lines,
    lists,
    paragraphs,
    parquet,
    tables,
    webdataset,
    workbook,
)

# The format that fits a file best reads it. Of equal ones, the first.
FORMATS: list[AnnotationFormat] = [
    parquet,
    webdataset,
    workbook,
    karpathy,
    label_studio,
    coco,
    paragraphs,
    lists,
    json_records,
    lines,
    tables,
]
