"""The SQLite database of verdicts: its schema, connections, and quarantine of a corrupt file.

It holds nothing irreplaceable: labels, models and the audit log are separate files.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from linesvc.errors import StorageError
from linesvc.storage.documents import NewerSchemaError

# MIGRATIONS[n] takes the schema from version n to n + 1. Never edit a released migration.
MIGRATIONS = [
    """
    CREATE TABLE verdicts (
        id INTEGER PRIMARY KEY, run TEXT NOT NULL, part INTEGER NOT NULL, time REAL NOT NULL,
        plc_id INTEGER, recipe INTEGER, version INTEGER, model TEXT, verdict TEXT NOT NULL, score REAL,
        lot TEXT NOT NULL, detail TEXT NOT NULL, UNIQUE (run, part)
    );
    CREATE INDEX by_time ON verdicts (time);
    CREATE INDEX by_plc_id ON verdicts (plc_id, time) WHERE plc_id IS NOT NULL;
    CREATE INDEX by_verdict ON verdicts (verdict, time);
    CREATE TABLE images (
        id INTEGER PRIMARY KEY, run TEXT NOT NULL, part INTEGER NOT NULL, recipe INTEGER, version INTEGER,
        why TEXT NOT NULL, doubt REAL, bytes INTEGER NOT NULL, reviewed INTEGER NOT NULL DEFAULT 0,
        UNIQUE (run, part)
    );
    CREATE INDEX by_need ON images (why = 'recent', id);
    CREATE INDEX by_recipe ON images (recipe, id);
    CREATE INDEX by_doubt ON images (recipe, why = 'reject', version, doubt)
        WHERE NOT reviewed AND doubt IS NOT NULL AND why != 'sample';
    CREATE INDEX samples ON images (recipe, id) WHERE NOT reviewed AND why = 'sample';
    CREATE TABLE tallies (
        hour INTEGER NOT NULL, lot TEXT NOT NULL, recipe INTEGER NOT NULL, shift INTEGER NOT NULL,
        parts INTEGER NOT NULL, passed INTEGER NOT NULL, rejected INTEGER NOT NULL, counts TEXT NOT NULL,
        PRIMARY KEY (hour, lot, recipe)
    );
    CREATE INDEX by_shift ON tallies (shift);
    """,
]
# SQLite reports these forms of corruption with a generic error code, so only the message identifies them.
CORRUPTION_MESSAGES = ("no such ", "already exists", "unsupported file format", "Could not decode")


def is_corruption_error(error: BaseException) -> bool:
    if not isinstance(error, sqlite3.Error):
        return False
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    has_corruption_code = primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return has_corruption_code or any(message in str(error) for message in CORRUPTION_MESSAGES)


class Database:
    def __init__(self, data_directory: Path) -> None:
        self.path = data_directory / "verdicts.db"
        # A reader creates this file to report corruption to the writer.
        self.corruption_marker_path = data_directory / "verdicts.complaint"

    def connect(self) -> sqlite3.Connection:
        """Return a connection for writing, after creating the file or migrating its schema."""
        connection = sqlite3.connect(self.path, timeout=5)
        try:
            if (version := self._read_schema_version(connection)) < len(MIGRATIONS):
                connection.execute("PRAGMA journal_mode = WAL")
                _migrate_schema(connection, version)
            connection.execute("PRAGMA journal_size_limit = 16000000")
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def open_connection(self) -> Iterator[sqlite3.Connection]:
        """Yield a short-lived connection; until the recorder creates the file, to an empty database."""
        try:
            uri = f"{self.path.absolute().as_uri()}?mode=rw" if self.path.exists() else ":memory:"
            with closing(sqlite3.connect(uri, timeout=1, uri=True)) as connection:
                version = self._read_schema_version(connection)
                if version == len(MIGRATIONS):
                    yield connection
                elif version:
                    raise StorageError(
                        f"{self.path} has schema version {version};"
                        f" start the daemon to migrate it to version {len(MIGRATIONS)}"
                    )
                else:
                    with closing(sqlite3.connect(":memory:")) as empty_database:
                        _migrate_schema(empty_database, 0)
                        yield empty_database
        except sqlite3.Error as error:
            if is_corruption_error(error):
                with suppress(OSError):
                    self.corruption_marker_path.touch()
            raise StorageError(f"cannot access the verdict database {self.path}: {error}") from error

    def quarantine_file(self) -> None:
        """Rename a corrupt database together with its write-ahead log, which may hold the newest verdicts."""
        quarantine_path = self.path.with_name(f"verdicts.damaged-{time.time_ns()}.db")
        for suffix in ("-wal", ""):
            with suppress(FileNotFoundError):
                Path(f"{self.path}{suffix}").rename(f"{quarantine_path}{suffix}")
        Path(f"{self.path}-shm").unlink(missing_ok=True)
        self.corruption_marker_path.unlink(missing_ok=True)

    def list_quarantined_files(self) -> list[Path]:
        return sorted(self.path.parent.glob("verdicts.damaged-*.db"))

    def _read_schema_version(self, connection: sqlite3.Connection) -> int:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise NewerSchemaError(self.path, version, len(MIGRATIONS))
        return version


def _migrate_schema(connection: sqlite3.Connection, current_version: int) -> None:
    for version, script in enumerate(MIGRATIONS[current_version:], current_version + 1):
        connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {version}; COMMIT")
