"""The files that captions are saved in."""

import csv
import json
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any, TextIO

from ..core.errors import require
from ..core.files import checksum, replacing
from ..core.tables import spreadsheet_text
from ..dataset.names import coco_id

Record = dict[str, Any]  # `image`, `name` and `caption`, and perhaps `captions`


def public(record: Record) -> Record:
    return {key: value for key, value in record.items() if key != "name"}


def _json_lines(file: TextIO, records: Iterable[Record]) -> None:
    file.writelines(json.dumps(public(record), ensure_ascii=False) + "\n" for record in records)


def _coco(file: TextIO, records: Iterable[Record]) -> None:
    file.write("[")
    separator = "\n"
    for record in records:
        number = coco_id(PurePosixPath(record["name"]).name)
        result = {"image_id": record["name"] if number is None else number, **public(record)}
        del result["image"]
        file.write(separator + json.dumps(result))
        separator = ",\n"
    file.write("\n]\n")


def _table(file: TextIO, records: Iterable[Record]) -> None:
    writer = csv.writer(file)
    for record in records:
        for each in record.get("captions", [record]):
            row = {"image": spreadsheet_text(record["image"]), "caption": spreadsheet_text(each["caption"])}
            if "score" in each:
                row["score"] = each["score"]
            if file.tell() == 0:
                writer.writerow(row)
            writer.writerow(row.values())


WRITERS: dict[str, Callable[[TextIO, Iterable[Record]], None]] = {".jsonl": _json_lines, ".json": _coco, ".csv": _table}


def check_name(out: Path) -> None:
    require(
        out.suffix.lower() in WRITERS and not out.is_dir(),
        f"--out {out}: name a .jsonl, .csv or .json file, or give `--out .txt` for a file beside each photograph.",
    )


def write_records(out: Path, records: Iterable[Record], *, replace: bool) -> None:
    with replacing(out) as partial:
        # A file name that is no valid Unicode is escaped as JSON would escape it.
        with open(partial, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            WRITERS[out.suffix.lower()](file, records)
        require(
            replace or not out.exists() or checksum(out) == checksum(partial),
            f"{out}: holds other captions, perhaps another part's. Move it, or give --overwrite; no work is lost.",
        )
