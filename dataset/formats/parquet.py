"""Parquet: Hugging Face's data sets, with the images inside, or a table that names images."""

import re
from collections.abc import Iterator
from itertools import repeat
from pathlib import PurePosixPath

from ..entries import Item
from ..names import split_of_file
from ..packed import embedded_columns, parquet_names, parquet_schema, parquet_text_rows
from ..parsing.columns import OWN_IMAGE, MissingColumn, image_column
from ..parsing.file import AnnotationFile, Fit
from ..parsing.records import Placed, read_objects

NAME: str = "Parquet"
_FIRST_ROWS = 100
_BULKY = re.compile(r"binary|list<.*(float|double)")  # the types of files and embeddings


def fit(file: AnnotationFile) -> Fit:
    return Fit.MAYBE if file.head.startswith(b"PAR1") else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    path = file.path
    header = [field.name for field in parquet_schema(path) if not _BULKY.search(str(field.type))]
    embedded = [name for name in embedded_columns(path) if any(parquet_names(path, name))]
    if embedded:
        rows = _with_images(file, header, _choose_embedded(file, embedded))
    else:  # a column of Hugging Face's `Image` may hold only paths
        named = parquet_text_rows(path, header + embedded_columns(path))
        rows = ((f"row {number}", row) for number, row in enumerate(named, 1))
    named_split = not embedded and bool(split_of_file(path))
    return read_objects(path, rows, file.settings, named_split=named_split, first_rows=_FIRST_ROWS)


def _choose_embedded(file: AnnotationFile, embedded: list[str]) -> str:
    if len(embedded) == 1 and not file.settings.image_column:
        return embedded[0]
    column = image_column(embedded, [], file.settings)
    if not column:
        raise MissingColumn(file.path, embedded, "image_column", file.settings.image_column)
    return column


def _with_images(file: AnnotationFile, header: list[str], column: str) -> Iterator[Placed]:
    rows = parquet_text_rows(file.path, header) if header else repeat({})
    for number, (names, row) in enumerate(zip(parquet_names(file.path, column), rows, strict=False), 1):
        yield f"row {number}", {OWN_IMAGE: [PurePosixPath(file.path.name, name) for name in names]} | row
