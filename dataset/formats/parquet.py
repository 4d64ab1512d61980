"""Parquet: Hugging Face's data sets, with the images inside, or a table that names images."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import PurePosixPath

from ..entries import Item, Note, counted
from ..packed import embedded_columns, open_parquet, parquet_names, parquet_rows, reading
from ..parsing.columns import (
    MissingColumn,
    caption_columns,
    choose_columns,
    image_column,
    prose_columns,
    records_of,
)
from ..parsing.file import AnnotationFile, Fit
from ..parsing.json_rows import read_placed

NAME: str = "Parquet"
_FIRST_ROWS = 100
_BULKY = re.compile(r"binary|list<.*(float|double)")  # the types of files and embeddings


def fit(file: AnnotationFile) -> Fit:
    return Fit.MAYBE if file.head.startswith(b"PAR1") else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    path, settings = file.path, file.settings
    with reading(path):
        schema = open_parquet(path).schema_arrow
    embedded = [name for name in embedded_columns(path) if any(parquet_names(path, name))]
    header = [field.name for field in schema if not _BULKY.search(str(field.type))]
    if not embedded:
        rows = parquet_rows(path, header + embedded_columns(path))
        yield from read_placed(file, ((f"row {number}", row) for number, row in enumerate(rows, 1)))
        return

    image = embedded[0] if len(embedded) == 1 and not settings.image_column else image_column(embedded, [], settings)
    if not image:
        raise MissingColumn(path, embedded, "image_column", settings.image_column)
    rows = parquet_rows(path, header) if header else iter(())
    first = list(islice(rows, _FIRST_ROWS))
    if not caption_columns(header, settings) and not prose_columns(header, first) and not settings.caption_column:
        return
    columns = choose_columns(path, [image, *header], first, settings.naming(image_column=image))
    if columns.id and "coco" not in columns.id.lower():  # other ids often start again in each split's file
        columns = columns._replace(id="", alias=columns.id)
    yield columns
    names = parquet_names(path, image)
    for number, (name, row) in enumerate(zip(names, chain(first, rows), strict=True), 1):
        if name:
            yield from records_of(columns, f"row {number}", row | {image: PurePosixPath(path.name, name)})
    if None in names:
        yield Note(f"passed over {counted(names.count(None), 'row')} without an image.")
