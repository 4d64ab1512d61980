"""Label Studio's full JSON export. Its CSV and JSON-MIN exports are plain tables and records."""

from collections.abc import Iterator
from typing import Any

from ..entries import Item, Note, counted
from ..parsing.cells import flatten
from ..parsing.columns import MissingColumn, choose_columns, records_of
from ..parsing.file import AnnotationFile, Fit

NAME: str = "Label Studio's JSON"


def fit(file: AnnotationFile) -> Fit:
    fits = file.sample.startswith("[") and file.has("data") and file.has("annotations", "completions")
    return Fit.YES if fits and file.has("result") and file.has("text") else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    rows = []
    fields = {}
    cancelled = 0
    for number, task in enumerate(file.objects(file.json(), "the list"), 1):
        where = f"task {number}"
        texts: dict[str, list[Any]] = {}
        # A task's "predictions" are a model's, and nobody has checked them.
        for annotation in file.objects(task.get("annotations") or task.get("completions") or [], where):
            if annotation.get("was_cancelled"):
                cancelled += 1
                continue
            for result in file.objects(annotation.get("result") or [], where):
                value = result.get("value")
                if isinstance(value, dict) and "text" in value and "x" not in value:  # text with a box is a region's
                    texts.setdefault(str(result.get("from_name")), []).append(value["text"])
        fields |= dict.fromkeys(texts)
        (data,) = file.objects([task.get("data")], f'{where}, "data"')
        rows.append({**flatten(data), **{field: tuple(values) for field, values in texts.items()}})

    settings = file.settings
    if not settings.caption_column:
        if len(fields) != 1:
            raise MissingColumn(file.path, list(fields), "caption_column")
        settings = settings.naming(caption_column=next(iter(fields)))
    header = list(dict.fromkeys(key for row in rows for key in row))
    columns = choose_columns(file.path, header, rows[:100], settings)
    yield columns
    for number, row in enumerate(rows, 1):
        yield from records_of(columns, f"task {number}", row)
    if cancelled:
        yield Note(f"passed over {counted(cancelled, 'cancelled annotation')}.")
