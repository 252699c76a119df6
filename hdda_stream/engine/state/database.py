"""A state directory's files: the database, its format version, and the writer's lock."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hdda_stream.engine.shards.storage import refuse_sharded
from hdda_stream.errors import InputError, RunError
from hdda_stream.history import row_store

FORMAT = 1
DATABASE = "state.db"

_APPLICATION_ID = int.from_bytes(b"HDDA")
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE notes (name TEXT PRIMARY KEY, json TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE patches (
    id INTEGER PRIMARY KEY, part TEXT NOT NULL, array TEXT NOT NULL, step INTEGER NOT NULL,
    layout TEXT NOT NULL, length INTEGER NOT NULL, fresh INTEGER NOT NULL, start INTEGER,
    crc INTEGER NOT NULL, positions BLOB NOT NULL, data BLOB NOT NULL
);
CREATE INDEX patches_in_order ON patches (part, array, step);
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, destination TEXT NOT NULL, records BLOB NOT NULL
);
{row_store.SCHEMA};
PRAGMA journal_mode = WAL;
"""


class BusyError(InputError):
    """Another process is writing to the state."""


class Database:
    """An open state. A reader sees it as of one commit, even while a run goes on."""

    def __init__(self, folder: Path, *, writable: bool = False) -> None:
        refuse_sharded(folder)
        self.folder, self._lock = folder, None
        path = folder / DATABASE
        if not path.exists():
            _check_can_create(folder, writable)
        with explained(folder):
            if writable:
                self._lock = _lock(folder)
            try:
                if not path.exists():
                    _create(path)
                self.connection = _connect(path, writable)
            except BaseException:
                self._unlock()
                raise

    def get(self, name: str, default: Any = None) -> Any:
        row = self.connection.execute("SELECT json FROM notes WHERE name = ?", (name,)).fetchone()
        return default if row is None else json.loads(row[0])

    def put(self, name: str, value: Any) -> None:
        self.connection.execute(
            "INSERT INTO notes VALUES (?, ?) ON CONFLICT DO UPDATE SET json = excluded.json "
            "WHERE json != excluded.json",
            (name, json.dumps(value)),
        )

    def drop(self, name: str) -> None:
        self.connection.execute("DELETE FROM notes WHERE name = ?", (name,))

    def purge(self) -> None:
        """Empty the write-ahead log, which holds copies of deleted data, if no reader needs it."""
        self.connection.executescript(
            "PRAGMA busy_timeout = 2000; PRAGMA wal_checkpoint(TRUNCATE);"
            "PRAGMA busy_timeout = 60000"
        )

    def close(self) -> None:
        """Close, and discard all that is not committed."""
        self.connection.close()
        self._unlock()

    def _unlock(self) -> None:
        if self._lock:
            self._lock.close()


@contextmanager
def explained(folder: Path | None) -> Iterator[None]:
    """Turn SQLite's errors into advice. With no folder, they come from the temporary row store."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if folder is None:
            raise RunError(
                f"Rows kept for late labels cannot be written to a temporary file ({error}).\n"
                "Free some space, point TMPDIR at a larger disk, or shorten --keep."
            ) from error
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise damaged(folder, str(error)) from error
        raise RunError(
            f"The state in {folder} cannot be used ({error}). All that was committed is safe.\n"
            "Check the disk's free space and the folder's permissions, then run the command again."
        ) from error


def damaged(folder: Path, sign: str) -> InputError:
    return InputError(
        f"The state in {folder} is damaged ({sign}), and was left as it is.\n"
        "Restore it from a backup, or start a new state directory."
    )


def _check_can_create(folder: Path, create: bool) -> None:
    for path in filter(Path.is_file, [folder, *folder.parents]):
        raise InputError(f"{path} is a file. A state is a directory.")
    if (folder / f"{DATABASE}-wal").exists():
        raise damaged(folder, f"{DATABASE} is missing")
    if not create:
        raise InputError(f"{folder} holds no state. Make one with: hdda-stream run --state DIR")


def _lock(folder: Path) -> sqlite3.Connection:
    """An exclusive lock that the system drops when this process ends, however it ends."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = sqlite3.connect(folder / "lock", timeout=0, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise BusyError(
            f"Another process is using the state in {folder}.\n"
            "Stop it, or give this run a state directory of its own."
        ) from None
    return lock


def _create(path: Path) -> None:
    """The database gets its name only when whole, so an empty one under that name is damage."""
    draft = path.with_suffix(".new")
    for leftover in path.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    with closing(sqlite3.connect(draft)) as connection:
        connection.executescript(_SCHEMA)
    draft.rename(path)


def _connect(path: Path, writable: bool) -> sqlite3.Connection:
    if not path.stat().st_size:
        raise damaged(path.parent, f"{DATABASE} is empty")
    uri = path.resolve().as_uri()
    # Even closing a writable connection may write, so the format is checked through another.
    connection = sqlite3.connect(f"{uri}?mode=ro", uri=True, timeout=60)
    try:
        connection.execute("BEGIN")
        _check_format(connection, path.parent)
    except BaseException:
        connection.close()
        raise
    if writable:
        connection.close()
        connection = sqlite3.connect(uri, uri=True, timeout=60)
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA cache_size = -32768; PRAGMA secure_delete = ON;"
            "PRAGMA journal_size_limit = 268435456; PRAGMA wal_autocheckpoint = 256"
        )
    return connection


def _check_format(connection: sqlite3.Connection, folder: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
        raise damaged(folder, f"{DATABASE} is not an hdda-stream database")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version != FORMAT:
        raise InputError(
            f"The state in {folder} has format {version}, which is newer than this release's "
            f"format {FORMAT}. It was left as it is.\nUpgrade hdda-stream to open it."
        )
    connection.execute("SELECT count(*) FROM notes").fetchone()
