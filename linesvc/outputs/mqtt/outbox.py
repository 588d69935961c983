"""The verdicts that the broker has not acknowledged, and the lot totals. Both survive a restart."""

import sqlite3
from pathlib import Path

import msgspec

from linesvc.results import Verdict

OUTBOX_FILE_NAME = "mqtt-outbox.db"

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY AUTOINCREMENT, payload BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS lots (name TEXT PRIMARY KEY, totals BLOB NOT NULL);
"""


class LotTotals(msgspec.Struct):
    """The field names are published as JSON."""

    lot: str
    first_time: float
    last_time: float = 0.0
    verdicts: dict[str, int] = msgspec.field(
        default_factory=lambda: {"pass": 0, "reject": 0, "uninspected": 0}
    )
    qualities: dict[str, int] = {}
    lanes: dict[int, int] = {}

    def add_verdict(self, verdict: Verdict) -> None:
        self.last_time = verdict.time
        self.verdicts[verdict.verdict] += 1
        self.lanes[verdict.lane] = self.lanes.get(verdict.lane, 0) + 1
        if verdict.quality and verdict.verdict == "pass":
            self.qualities[verdict.quality] = self.qualities.get(verdict.quality, 0) + 1


class Outbox:
    """A bounded FIFO queue. The caller deletes a message once the broker has acknowledged it."""

    def __init__(self, path: Path | str, max_count: int) -> None:
        self._max_count = max_count
        self._database = sqlite3.connect(path)
        self._database.executescript(_SCHEMA)
        (self.count,) = self._database.execute("SELECT count(*) FROM messages").fetchone()
        self.dropped_count = 0

    def append_message(self, payload: bytes) -> None:
        """Drop the oldest message if the queue is full."""
        self._database.execute("INSERT INTO messages (payload) VALUES (?)", (payload,))
        self.count += 1
        if self.count > self._max_count:
            self.delete_message(self.read_messages(0, 1)[0][0])
            self.dropped_count += 1

    def read_messages(self, after_id: int, max_count: int) -> list[tuple[int, bytes]]:
        query = "SELECT id, payload FROM messages WHERE id > ? ORDER BY id LIMIT ?"
        return self._database.execute(query, (after_id, max_count)).fetchall()

    def delete_message(self, message_id: int) -> None:
        self.count -= self._database.execute("DELETE FROM messages WHERE id = ?", (message_id,)).rowcount

    def add_to_lot_totals(self, verdict: Verdict) -> LotTotals:
        row = self._database.execute("SELECT totals FROM lots WHERE name = ?", (verdict.lot,)).fetchone()
        totals = msgspec.json.decode(row[0], type=LotTotals) if row else LotTotals(verdict.lot, verdict.time)
        totals.add_verdict(verdict)
        self._database.execute("REPLACE INTO lots VALUES (?, ?)", (verdict.lot, msgspec.json.encode(totals)))
        return totals

    def commit(self) -> None:
        self._database.commit()

    def close(self) -> None:
        self._database.close()
