"""Reads a file of captions, or one that the review page saved, into a row for each caption."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import CapError, require
from ...dataset import Reader
from ...dataset.entries import Record, cell_text
from ...dataset.parsing.cells import plain
from ...dataset.parsing.checks import checked_caption
from ...dataset.parsing.reviews import checked_at, fingerprint, reviewed_checksum

# The saved file's own columns, without punctuation. An input column of such a name is kept under another.
_OWN_COLUMNS = ("image", "caption", "split", "status", "checksum", "checkedat", "modelcaption", "fingerprint")
_NOT_COPIED = ("confidence", "captions")  # `cap caption` lists its runners-up under `captions`


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What a person made of a caption. The status is `unchecked` if they took an earlier decision back."""

    status: str
    caption: str
    time: int  # milliseconds since 1970
    undated: str = ""  # where `time` is only the file's, as after an edit in a spreadsheet: this version of the row


@dataclass(frozen=True, kw_only=True)
class CaptionRow:
    name: str  # of the image, as written
    shown: str  # the caption before any review
    confidence: float | None
    columns: dict[str, str]  # the split, and the input's other columns
    checksum: str  # of the image that was reviewed, if the file says
    decision: Decision | None


@dataclass(frozen=True)
class CaptionFile:
    path: Path
    rows: list[CaptionRow]
    is_review: bool
    modified: int  # milliseconds since 1970


def read_caption_file(path: Path, reader: Reader) -> CaptionFile:
    records = [record for record in reader.records(path) if cell_text(record.name)]
    require(records, f"{path}: names no images. Is it the right file?")
    modified = path.stat().st_mtime_ns // 1_000_000
    rows = [row for record in records for row in _rows_of(record, path, modified)]
    return CaptionFile(path, rows, any(map(_bookkeeping, records)), modified)


def _bookkeeping(record: Record) -> dict[str, str]:
    """The cells that the page wrote beside the caption, by their plain names. Only a review file has any."""
    columns = record.chosen.review if record.chosen else None
    return {name: cell_text((record.row or {}).get(written)) for name, written in (columns or {}).items()}


def _rows_of(record: Record, path: Path, modified: int) -> Iterator[CaptionRow]:
    def one_line(caption: object) -> str:
        return " ".join(checked_caption(caption, path, record.where).split())

    cells = {plain(str(name)): value for name, value in (record.row or {}).items()}
    bookkeeping = _bookkeeping(record)
    for caption in map(one_line, record.captions or [""]):
        yield CaptionRow(
            name=str(record.name),
            shown=one_line(bookkeeping.get("modelcaption", caption)),
            confidence=_parse_confidence(cell_text(cells.get("confidence")), f"{path}, {record.where}"),
            columns=_other_columns(record),
            checksum=reviewed_checksum({"checksum": "checksum"}, bookkeeping),
            decision=_read_decision(record.status, caption, bookkeeping, modified),
        )


def _read_decision(status: str, caption: str, bookkeeping: Mapping[str, str], modified: int) -> Decision | None:
    time = round(1000 * checked_at({"checkedat": "checkedat"}, bookkeeping))
    if not status or (status == "unchecked" and not time):
        return None
    now = fingerprint(status, caption)
    as_saved = bookkeeping.get("fingerprint")
    is_dated = as_saved == now if as_saved else time > 0
    if is_dated:
        return Decision(status=status, caption=caption, time=time)
    return Decision(status=status, caption=caption, time=max(modified, time + 1), undated=f"{time}:{now}")


def _other_columns(record: Record) -> dict[str, str]:
    columns = {"split": cell_text(record.split)} if cell_text(record.split) else {}
    for name, value in record.columns.items():
        if plain(name) not in _NOT_COPIED:
            columns[f"input_{name}" if plain(name) in _OWN_COLUMNS else name] = value
    return columns


def _parse_confidence(written: str, where: str) -> float | None:
    if written.lower() in ("", "na", "n/a"):
        return None
    number = written.replace(",", ".")  # a spreadsheet may write a decimal comma, or a percentage
    try:
        value = float(number[:-1]) / 100 if number.endswith("%") else float(number)
    except ValueError:
        raise CapError(f"{where}: the confidence {written!r:.40} is not a number. Fix it or empty the cell.") from None
    return value if math.isfinite(value) else None
