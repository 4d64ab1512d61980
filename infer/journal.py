"""The captions that a bulk job has finished, kept beside its file so that a kill loses none."""

import json
import sqlite3
from collections.abc import Generator, Iterable
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ..core.errors import CapError, require
from ..core.files import writing


class Journal:
    """JSON values by key."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, key: str) -> Any:
        row = self._database.execute("SELECT value FROM cap_journal WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def add(self, items: Iterable[tuple[str, Any]]) -> None:
        """Keeps all of them or, if killed, none."""
        with self._database:
            rows = [(key, json.dumps(value)) for key, value in items]
            self._database.executemany("INSERT OR REPLACE INTO cap_journal VALUES (?, ?)", rows)


def journal_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.journal")


@contextmanager
def journal_of(out: Path) -> Generator[Journal]:
    """Keeps other commands from writing `out`. The journal is removed once the block has ended well."""
    path = journal_path(out)
    foreign = f"{path}: is in the way of the journal of {out.name}. Move it, or choose another --out."
    try:
        with writing(path):
            path.touch()
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
            tables = database.execute("SELECT tbl_name FROM sqlite_master").fetchall()
            require(set(tables) <= {("cap_journal",)}, foreign)
            database.execute("CREATE TABLE IF NOT EXISTS cap_journal (key TEXT PRIMARY KEY, value TEXT)")
            database.commit()
            yield Journal(database)
    except sqlite3.Error as error:
        messages = {
            sqlite3.SQLITE_BUSY: f"{out}: another command is writing this file. Give each --part its own --out.",
            sqlite3.SQLITE_NOTADB: foreign,
        }
        otherwise = f"{path}: cannot be written ({error}). Fix that and run the command again."
        raise CapError(messages.get(error.sqlite_errorcode, otherwise)) from error
    path.with_name(f"{path.name}-journal").unlink(missing_ok=True)  # a kill leaves SQLite's, until the next write
    path.unlink()
