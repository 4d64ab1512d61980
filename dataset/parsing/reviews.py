"""The file that the review page saves: a table whose `status` says whether a person has checked each caption."""

import re
import unicodedata
import zlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from ..entries import cell_text
from ..names import folded
from .cells import Row, plain

STATUSES = ("accepted", "edited", "unchecked", "removed")
_BOOKKEEPING = ("status", "confidence", "checksum", "fingerprint", "checkedat", "modelcaption")
_CHECKSUM = re.compile(r"[0-9a-f]{20}")


def review_columns(header: Sequence[str], rows: Sequence[Row]) -> dict[str, str] | None:
    """The bookkeeping columns, if this is a review file. A shop's own `status` column does not make it one."""
    columns = {plain(name): name for name in header if plain(name) in _BOOKKEEPING}
    if "status" not in columns:
        return None
    statuses = {_written_status(columns, row) for row in rows} - {""}
    has_bookkeeping = "checkedat" in columns and "modelcaption" in columns
    return columns if has_bookkeeping or (statuses and statuses <= set(STATUSES)) else None


def review_status(columns: Mapping[str, str], row: Row, captions: Sequence[Any]) -> str:
    """A row's status. A caption that was changed or emptied in a spreadsheet counts, whatever its status says."""
    status = _written_status(columns, row)
    words = " ".join(map(cell_text, captions)).split()
    shown = shown_caption(columns, row).split()
    if not words:
        return "unchecked" if status in ("unchecked", "") and not shown else "removed"
    if status in ("unchecked", "removed") and shown and words != shown:
        return "edited"
    if status in STATUSES:
        return status
    # Any other word is the user's own, such as `ask Ann`. It does not make the model's caption a person's.
    return "unchecked" if words == shown else "edited"


def _written_status(columns: Mapping[str, str], row: Row) -> str:
    return plain(folded(cell_text(row.get(columns["status"]))))


def shown_caption(columns: Mapping[str, str], row: Row) -> str:
    return cell_text(row.get(columns.get("modelcaption", "")))


def checked_at(columns: Mapping[str, str], row: Row) -> float:
    """In seconds since 1970, or 0 where the row has no ISO time."""
    try:
        return datetime.fromisoformat(cell_text(row.get(columns.get("checkedat", "")))).timestamp()
    except (ValueError, OverflowError, OSError):
        return 0


def reviewed_checksum(columns: Mapping[str, str], row: Row) -> str:
    """The checksum of the image that was reviewed. A spreadsheet may have made a number of it, which says nothing."""
    checksum = cell_text(row.get(columns.get("checksum", "")))
    return checksum if _CHECKSUM.fullmatch(checksum) else ""


def fingerprint(status: str, caption: str) -> str:
    """Shows whether a row has changed since the page saved it. `review_file.js` computes the same."""
    text = unicodedata.normalize("NFC", f"{status} {caption}")
    return f"f{zlib.adler32(text.encode(errors='replace')):x}"  # with a letter, no spreadsheet takes it for a number


def changed_since_saving(columns: Mapping[str, str], row: Row, status: str, captions: Sequence[Any]) -> bool:
    as_saved = cell_text(row.get(columns.get("fingerprint", "")))
    return bool(as_saved) and as_saved != fingerprint(status, " ".join(" ".join(map(cell_text, captions)).split()))
