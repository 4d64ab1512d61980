"""`cap caption`: any number of photographs, in flat memory, going on after a kill."""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ..core.console import Progress, notice
from ..core.errors import CapError, require, some
from ..core.files import checksum, digest, locked, write_bytes
from ..core.settings import parse_part
from ..dataset.dataset import list_photographs
from ..evaluate.runs import caption_record
from ..vision.images import UnreadableImage, load_image
from .outputs import Record, write_records
from .pipeline import Pipeline

SIDECARS = ("txt", ".txt", "*.txt")


@dataclass(frozen=True, slots=True)
class Target:
    path: str
    name: str  # within the folder that the user named


def find_targets(sources: Sequence[Path], part: str | None = None) -> list[Target]:
    """The files, and the photographs under the folders, each once."""
    index, count = parse_part(part)
    found: dict[str, Target] = {}
    for source in sources:
        for name in list_photographs(source) if source.is_dir() else [source.name]:
            path = str(source / name if source.is_dir() else source)
            found.setdefault(os.path.abspath(path), Target(path, name))
    require(any(map(os.path.exists, found)), f"{some(sources)}: no photographs there. Check the path.")
    return list(found.values())[index::count]


class Bulk:
    def __init__(self, pipeline: Pipeline, targets: Sequence[Target], explain: Path | None = None) -> None:
        self.pipeline, self.targets, self.explain = pipeline, targets, explain
        self.chunks = [targets[at : at + pipeline.chunk_size] for at in range(0, len(targets), pipeline.chunk_size)]
        self.skipped = 0
        self._stems = Counter(Path(target.name).stem.lower() for target in targets if explain)

    def records(self) -> Iterator[Record]:
        for records in self._caption(self.chunks):
            yield from self._readable(records)

    def to_file(self, out: Path, *, replace: bool) -> None:
        """Each finished chunk goes into a journal beside `out`, which becomes `out` at the end."""
        journal, lock = (out.with_name(f"{out.name}.{ending}") for ending in ("journal", "lock"))
        settings = self.pipeline.settings
        model = [checksum(run.weights_path(settings.phase)) for run in self.pipeline.runs]
        keys = [digest([model, repr(settings), str(self.explain), *map(_stamp, chunk)], 16) for chunk in self.chunks]
        with locked(lock, f"{out}: another command is writing this file. Give each --part its own --out."):
            try:
                with closing(sqlite3.connect(journal, isolation_level=None)) as database:
                    write_records(out, self._journalled(database, keys), replace=replace)
            except sqlite3.Error as error:
                raise CapError(f"{journal}: cannot hold the work so far ({error}). Mend that, or remove it.") from error
            journal.unlink()
        lock.unlink(missing_ok=True)

    def _journalled(self, database: sqlite3.Connection, keys: Sequence[str]) -> Iterator[Record]:
        database.execute("CREATE TABLE IF NOT EXISTS chunks (key TEXT PRIMARY KEY, records TEXT)")
        finished = {key for (key,) in database.execute("SELECT key FROM chunks")}
        pending = {key: chunk for key, chunk in zip(keys, self.chunks, strict=True) if key not in finished}
        for key, records in zip(pending, self._caption(list(pending.values())), strict=True):
            database.execute("INSERT INTO chunks VALUES (?, ?)", (key, json.dumps(records)))
        for key in keys:
            (records,) = database.execute("SELECT records FROM chunks WHERE key = ?", (key,)).fetchone()
            yield from self._readable(json.loads(records))

    def to_sidecars(self, *, replace: bool) -> None:
        """Writes `photo.txt` beside `photo.jpg`. One that is there already stays, unless `replace`."""

        def wanted(path: str) -> bool:
            return replace or not Path(path).with_suffix(".txt").exists()

        kept = sum(not wanted(target.path) for target in self.targets)
        if kept:
            notice(f"{kept:,} photographs keep the .txt file that they have; --overwrite replaces them.")
        written: set[Path] = set()
        for records in self._caption([chunk for chunk in self.chunks if any(wanted(each.path) for each in chunk)]):
            for record in self._readable(records):
                sidecar = Path(record["image"]).with_suffix(".txt")
                if sidecar in written:
                    notice(f"Skipped {record['image']}: {sidecar.name} belongs to another photograph of that name.")
                    self.skipped += 1
                elif wanted(record["image"]):
                    write_bytes(sidecar, (record["caption"] + "\n").encode())
                    written.add(sidecar)

    def _caption(self, chunks: Sequence[Sequence[Target]]) -> Generator[list[Record]]:
        results = self.pipeline.stream((each.path for chunk in chunks for each in chunk), explain=bool(self.explain))
        with Progress("captioning", len(self.targets), done=len(self.targets) - sum(map(len, chunks))) as progress:
            for chunk in chunks:
                records = []
                for target, result in zip(chunk, islice(results, len(chunk)), strict=True):
                    record = {"image": target.path, "name": target.name}
                    if isinstance(result, UnreadableImage):
                        records.append(record | {"skipped": result.reason})
                    else:
                        records.append(record | caption_record(result.captions))
                        if self.explain and result.explanation:
                            from .explain.pictures import draw_explanation

                            draw_explanation(
                                load_image(target.path), result.explanation, self.explain / self._picture(target)
                            )
                    progress.advance()
                yield records

    def _picture(self, target: Target) -> str:
        stem = Path(target.name).stem
        shared = self._stems[stem.lower()] > 1
        assert self.explain
        # A picture must never take a photograph's place.
        taken = Path(target.path).resolve().parent == self.explain.resolve()
        return f"{stem}-{digest(target.path, 6)}.png" if shared or taken else f"{stem}.png"

    def _readable(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if "skipped" in record:
                notice(f"Skipped {record['image']}: {record['skipped']}.")
                self.skipped += 1
            else:
                yield record
        require(self.skipped < len(self.targets), "None of the photographs could be read.")


def _stamp(target: Target) -> list[Any]:
    try:
        status = os.stat(target.path)
    except OSError:
        return [target.path]
    return [target.path, target.name, status.st_size, status.st_mtime_ns]
