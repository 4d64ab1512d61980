"""The context of new images: a caller's values, or a table's, matched by file name."""

import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..core.console import notice, warn
from ..core.errors import CapError, require, shell_command, short_list
from ..dataset import Reader, ReadSettings, match_names
from ..dataset.entries import Record, cell_text
from ..dataset.parsing.columns import MissingColumn
from ..models.context_text import Context, pick_values, unknown_names
from ..trained.run import Run
from .targets import Target


def context_columns(runs: Sequence[Run]) -> tuple[str, ...]:
    """The columns that any of the runs reads."""
    columns: list[str] = []
    for run in runs:
        columns += unknown_names(run.config.training.context, columns)
    return tuple(columns)


def require_context(runs: Sequence[Run]) -> None:
    require(
        context_columns(runs),
        f"{short_list(run.folder for run in runs)}: was trained without context, so it cannot read any. "
        "Leave the context out, or train a run with `cap train --context COLUMN`.",
    )


def check_context(runs: Sequence[Run], given: Mapping[str, object]) -> dict[str, str]:
    """One image's values as text, under the runs' own names. A number is text too, and None or NaN is missing."""
    require(isinstance(given, Mapping), f"context: expected a mapping of names to values, not {type(given).__name__}.")
    if given:
        require_context(runs)
    columns = context_columns(runs)
    unknown = unknown_names(map(str, given), columns)
    require(not unknown, f"There is no context called {short_list(unknown)}. The run reads: {short_list(columns, 20)}.")
    for name, value in given.items():
        items = value if isinstance(value, list | tuple) else [value]
        is_text = all(item is None or isinstance(item, str | numbers.Number) for item in items)
        require(is_text, f"The context {name} must be text or a number, not {type(value).__name__}.")
    return pick_values({str(name): cell_text(value) for name, value in given.items()}, columns)


def read_context_table(
    path: Path, columns: Sequence[str], targets: Sequence[Target], settings: ReadSettings
) -> dict[Target, Context]:
    """The values that the table has for each image. It needs no captions, and may also describe other images."""
    records = _read_records(path, columns, settings)
    files = [Path(os.path.abspath(target.path)).as_posix().lstrip("/") for target in targets]
    contexts: dict[Target, dict[str, str]] = {}
    for record, places in zip(records, match_names([cell_text(record.name) for record in records], files), strict=True):
        where = f"{path}, {record.where}"
        matched = short_list(targets[place].path for place in places)
        require(len(places) < 2, f"{where}: {record.name} may be any of {matched}. Write its folder too.")
        for place in places:
            known = contexts.setdefault(targets[place], {})
            for name, value in pick_values(_cells(record), columns).items():
                require(
                    not value or known.setdefault(name, value) == value,
                    f"{where}: {record.name} has another {name} in an earlier row. Keep one.",
                )
    require(
        contexts,
        f"{path}: names none of these images. Its first name is {records[0].name}, and the first image is "
        f"{targets[0].path}. Check the table, or name its column of file names with --image-column.",
    )
    if absent := [target.path for target in targets if target not in contexts]:
        warn(f"{path} has no row for {len(absent):,} of the images: {short_list(absent, 3)}.")
    return dict(contexts)


def _read_records(path: Path, columns: Sequence[str], settings: ReadSettings) -> list[Record]:
    """The reader looks for captions, so it is told that these columns hold them."""
    needs = f"{path}: needs a column of file names, and the context that the run reads: {short_list(columns, 20)}."
    reader = Reader(settings.naming(caption_column=",".join(columns)))
    try:
        records = [record for record in reader.records(path) if cell_text(record.name)]
    except MissingColumn as error:
        if error.setting != "caption_column":
            raise
        raise CapError(f"{needs} It has: {short_list(error.header, 20) or 'no columns'}.") from None
    header = list(dict.fromkeys(name for record in records for name in record.row or ()))
    if settings.image_column:
        require(
            not unknown_names([settings.image_column], header),
            f"{path}: no column {shell_command(settings.image_column)} for --image-column. "
            f"The columns are: {short_list(header, 20)}.",
        )
    lacking = unknown_names(columns, header)
    require(len(lacking) < len(columns), f"{needs} It has: {short_list(header, 20) or 'no columns'}.")
    if lacking:
        notice(f"{path} has no column {short_list(lacking)}.")
    return records


def _cells(record: Record) -> dict[str, str]:
    bookkeeping = (record.chosen and record.chosen.review) or {}
    row = record.row or {}
    return {str(name): cell_text(value) for name, value in row.items() if name not in bookkeeping.values()}
