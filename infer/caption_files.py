"""The files that captions are saved in."""

import csv
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TextIO

from ..core.errors import require
from ..core.files import checksum
from ..core.model_captions import record_model_table
from ..core.outputs import check_output, output_file
from ..text.tables import spreadsheet_text
from .targets import Target

Record = dict[str, Any]  # `caption`, and perhaps `confidence`, `captions` with a `score` each, and context
Records = Iterable[tuple[Target, Record]]

NUMBERS = ("score", "confidence")
_OWN_KEYS = ("caption", "captions", *NUMBERS)


def captions_in(record: Record) -> list[Record]:
    """A record for each of an image's captions, best first."""
    return record.get("captions", [record])


def _write_json_lines(file: TextIO, records: Records) -> None:
    for target, record in records:
        file.write(json.dumps({"image": target.path, **record}, ensure_ascii=False) + "\n")


def _write_coco(file: TextIO, records: Records) -> None:
    file.write("[")
    separator = "\n"
    for target, record in records:
        file.write(separator + json.dumps({"image_id": target.id, **record}))
        separator = ",\n"
    file.write("\n]\n")


def _write_csv(file: TextIO, records: Records) -> None:
    writer = csv.writer(file)
    for target, record in records:
        for caption in captions_in(record):
            row = {"image": spreadsheet_text(target.path), "caption": spreadsheet_text(caption["caption"])}
            row |= {name: caption[name] for name in NUMBERS if name in caption}
            row |= {name: spreadsheet_text(value) for name, value in record.items() if name not in _OWN_KEYS}
            if file.tell() == 0:
                writer.writerow(map(spreadsheet_text, row))
            writer.writerow(row.values())


WRITERS: dict[str, Callable[[TextIO, Records], None]] = {
    ".jsonl": _write_json_lines,
    ".json": _write_coco,
    ".csv": _write_csv,
}


def check_file(out: Path, overwrite: bool) -> None:
    require(
        out.suffix.lower() in WRITERS and not out.is_dir(),
        f"--out {out}: name a .jsonl, .csv or .json file, or give `--out .txt` for a file beside each image.",
    )
    check_output(out, overwrite)


def write_records(out: Path, records: Records, *, overwrite: bool, is_part: bool) -> None:
    """A part never replaces other captions unasked, even cap's: two parts may have been given one name."""
    with output_file(out, overwrite) as draft:
        # A file name that is not valid Unicode is escaped as JSON would escape it.
        with open(draft, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            WRITERS[out.suffix.lower()](file, records)
        if is_part and not overwrite and out.exists() and out.stat().st_size:
            require(
                checksum(out) == checksum(draft),
                f"{out}: holds other captions, perhaps another part's. Move it, or give --overwrite; no work is lost.",
            )


def record_as_model_captions(out: Path, records: Records) -> None:
    """Records that a model wrote the captions of this finished file, so that they never become references."""
    by_id = out.suffix.lower() == ".json"
    rows = (
        (target.id if by_id else target.path, caption["caption"])
        for target, record in records
        for caption in captions_in(record)
    )
    record_model_table(out, rows)
