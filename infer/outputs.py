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
    for place, record in enumerate(records):
        number = coco_id(PurePosixPath(record["name"]).name)
        rest = {key: value for key, value in public(record).items() if key != "image"}
        file.write(
            "," * bool(place) + "\n" + json.dumps({"image_id": record["name"] if number is None else number, **rest})
        )
    file.write("\n]\n")


def _table(file: TextIO, records: Iterable[Record]) -> None:
    writer = csv.writer(file)
    for place, record in enumerate(records):
        if not place:
            writer.writerow(["image", "caption"] + ["score"] * ("captions" in record))
        for each in record.get("captions", [{"caption": record["caption"]}]):
            writer.writerow(
                [spreadsheet_text(record["image"]), spreadsheet_text(each["caption"]), *list(each.values())[1:]]
            )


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
