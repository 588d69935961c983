"""The table `verdicts`: insertion, queries and retention."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import msgspec

from linesvc.results import Outcome, Verdict
from linesvc.storage.aggregates import update_aggregates
from linesvc.storage.migrations import add_reason_code
from linesvc.storage.shifts import SECONDS_PER_DAY, get_period

BATCH_ROW_COUNT = 2_000
RECENT_VERDICT_COUNT = 5_000

# SQL column -> key in a verdict's published JSON. The other keys, and the start of the verdict's shift,
# go in the JSON column `detail`.
JSON_KEY_BY_COLUMN = {
    "run": "run",
    "part": "part",
    "time": "time",
    "plc_id": "plc_id",
    "recipe": "recipe",
    "version": "version",
    "model": "model",
    "verdict": "verdict",
    "score": "score",
}
VERDICT_COLUMNS = (*JSON_KEY_BY_COLUMN, "lot", "detail")
# The message tag is constant, and monotonic times have no meaning after a reboot.
_UNSTORED_KEYS = ("type", "opened_at", "next_opened_at")
_DETAIL_DEFAULTS = {
    key: value
    for key, value in msgspec.to_builtins(Verdict(verdict="pass", run="", part=0)).items()
    if key not in (*JSON_KEY_BY_COLUMN.values(), *_UNSTORED_KEYS, "lot")
}
# Excludes the records of single views, which repeat a part. SQLite raises an error on corrupt JSON.
IS_PART = "CASE WHEN json_valid(v.detail) THEN json_extract(v.detail, '$.view') END IS NULL"
_INSERT_STATEMENT = (
    f"INSERT OR IGNORE INTO verdicts ({', '.join(VERDICT_COLUMNS)})"
    f" VALUES ({', '.join('?' * len(VERDICT_COLUMNS))})"
)


class Capture(msgspec.Struct):
    key: str
    verdict: Verdict
    lot: str
    retention_reason: str | None = msgspec.field(name="why")  # None if no image is stored
    shift_start: int | None = msgspec.field(name="shift", default=None)  # None if release 0.1.0 stored it


@dataclass(frozen=True)
class CaptureFilter:
    """Selects the parts with `start` <= time <= `before`."""

    before: float
    start: float = 0
    plc_id: int | None = None
    outcome: Outcome | None = None
    lot: str | None = None
    recipe: int | None = None


def format_key(run: str, part: int) -> str:
    return f"{run}-{part}"


def parse_key(key: str) -> tuple[str, int]:
    """Return the run and part number. A malformed `key` gives ("", 0), which matches no verdict."""
    match = re.fullmatch(r"([0-9a-z]+)-([1-9][0-9]{0,17})", key)
    return (match[1], int(match[2])) if match else ("", 0)


def add_verdicts(
    connection: sqlite3.Connection, batch: Iterable[tuple[Verdict, str]], shifts: Sequence[str]
) -> None:
    """Store and count each (verdict, lot) of `batch`, skipping duplicates."""
    records = ((verdict, lot, get_period(verdict.time, shifts).shift_start) for verdict, lot in batch)
    update_aggregates(
        connection, [record for record in records if insert_rows(connection, [_build_row(*record)])]
    )


def insert_rows(connection: sqlite3.Connection, rows: list[tuple]) -> int:
    """Insert `rows`, ordered as VERDICT_COLUMNS, and return how many were new."""
    return connection.executemany(_INSERT_STATEMENT, rows).rowcount


def delete_expired_verdicts(connection: sqlite3.Connection, keep_days: int) -> None:
    """Delete one batch. Only days with production count, so that a wrong clock cannot empty the table."""
    query = f"SELECT DISTINCT hour / {SECONDS_PER_DAY} FROM tallies ORDER BY 1 DESC LIMIT 1 OFFSET ?"
    if first_day := connection.execute(query, (keep_days,)).fetchone():
        connection.execute(
            "DELETE FROM verdicts WHERE id IN (SELECT id FROM verdicts WHERE time < ? ORDER BY time LIMIT ?)"
            " AND id < (SELECT max(id) FROM verdicts) - ?2",
            (first_day[0] * SECONDS_PER_DAY, BATCH_ROW_COUNT),
        )


def select_captures(connection: sqlite3.Connection, clauses: str, *parameters: Any) -> Iterator[Capture]:
    """Apply the SQL `clauses` to the verdicts `v`, each joined to its image `i` if it has one."""
    return _query_captures(
        connection, f"verdicts v LEFT JOIN images i USING (run, part) {clauses}", parameters
    )


def select_captures_with_images(
    connection: sqlite3.Connection, clauses: str, *parameters: Any
) -> Iterator[Capture]:
    """Apply the SQL `clauses` to the images `i`, each joined to its verdict `v`."""
    return _query_captures(
        connection, f"images i CROSS JOIN verdicts v USING (run, part) {clauses}", parameters
    )


def get_capture(connection: sqlite3.Connection, key: str) -> Capture | None:
    return next(select_captures(connection, "WHERE (v.run, v.part) = (?, ?)", *parse_key(key)), None)


def find_captures(
    connection: sqlite3.Connection, capture_filter: CaptureFilter, limit: int, offset: int = 0
) -> list[Capture]:
    """Return the matching parts, newest first."""
    conditions = ["v.time BETWEEN :start AND :before"]
    if capture_filter.plc_id is not None:
        conditions.append("v.plc_id = :plc_id")
    if capture_filter.outcome:  # the unary plus makes SQLite prefer the index by_plc_id
        conditions.append(f"{'' if capture_filter.plc_id is None else '+'}v.verdict = :outcome")
    if capture_filter.lot is not None:
        conditions.append("v.lot = :lot")
    if capture_filter.recipe is not None:
        conditions.append("ifnull(v.recipe, 0) = :recipe")
    from_clause = (
        f"verdicts v LEFT JOIN images i USING (run, part) WHERE {' AND '.join(conditions)} AND {IS_PART}"
        " ORDER BY v.time DESC, v.id DESC LIMIT :limit OFFSET :offset"
    )
    return list(
        _query_captures(connection, from_clause, asdict(capture_filter) | {"limit": limit, "offset": offset})
    )


def read_rows_after(
    connection: sqlite3.Connection,
    after: tuple[float, int],
    end: float,
    lot: str | None,
    recipe: int | None,
    limit: int,
) -> list[tuple]:
    """Return one page of rows (id, *VERDICT_COLUMNS) with (time, id) > `after` and time < `end`, in order."""
    query = (
        f"SELECT id, {', '.join(VERDICT_COLUMNS)} FROM verdicts WHERE time >= ?1 AND (time > ?1 OR id > ?2)"
        " AND time < ?3 AND (?4 IS NULL OR lot = ?4) AND (?5 IS NULL OR ifnull(recipe, 0) = ?5)"
        " ORDER BY time, id LIMIT ?6"
    )
    return connection.execute(query, (*after, end, lot, recipe, limit)).fetchall()


def get_recent_scores(
    connection: sqlite3.Connection, recipe: int, model_id: str
) -> tuple[list[float], float | None]:
    """Return the scores and the threshold of `model_id` in the last RECENT_VERDICT_COUNT verdicts."""
    clauses = (
        f"FROM (SELECT * FROM verdicts ORDER BY id DESC LIMIT {RECENT_VERDICT_COUNT})"
        " WHERE recipe = ? AND model = ? AND score IS NOT NULL"
        " AND NOT instr(detail, '\"views\":[')"  # a merged verdict may have another view's score
    )
    scores = [score for (score,) in connection.execute(f"SELECT score {clauses}", (recipe, model_id))]
    threshold_query = f"SELECT json_extract(detail, '$.threshold') {clauses} LIMIT 1"
    threshold_row = connection.execute(threshold_query, (recipe, model_id)).fetchone()
    return scores, threshold_row[0] if threshold_row else None


def _query_captures(
    connection: sqlite3.Connection, from_clause: str, parameters: Sequence[Any] | dict[str, Any]
) -> Iterator[Capture]:
    columns = ", ".join(f"v.{column}" for column in VERDICT_COLUMNS)
    rows = connection.execute(f"SELECT {columns}, i.why FROM {from_clause}", parameters)
    for *values, lot, detail, retention_reason in rows:
        fields = _decode_detail(detail) | dict(zip(JSON_KEY_BY_COLUMN.values(), values, strict=True), lot=lot)
        try:
            verdict = msgspec.convert(fields, Verdict)
            shift_start = msgspec.convert(fields.get("shift"), int | None)
        except msgspec.ValidationError:
            continue  # corruption that SQLite cannot detect
        add_reason_code(verdict)
        yield Capture(format_key(verdict.run, verdict.part), verdict, lot, retention_reason, shift_start)


def _build_row(verdict: Verdict, lot: str, shift_start: int) -> tuple:
    fields = msgspec.to_builtins(verdict)
    detail = {key: fields[key] for key, default in _DETAIL_DEFAULTS.items() if fields[key] != default}
    detail["shift"] = shift_start
    return *(fields[key] for key in JSON_KEY_BY_COLUMN.values()), lot, msgspec.json.encode(detail).decode()


def _decode_detail(detail: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(detail, type=dict)
    except (msgspec.DecodeError, TypeError):
        return {}
