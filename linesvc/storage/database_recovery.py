"""Merges the readable rows of another verdict database, such as a corrupt one or a backup's."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path

from linesvc.storage.aggregates import (
    AGGREGATE_COLUMNS,
    create_shift_lookup,
    insert_missing_aggregates,
    update_aggregates,
)
from linesvc.storage.database import Database
from linesvc.storage.shifts import SECONDS_PER_HOUR, get_period
from linesvc.storage.verdicts import BATCH_ROW_COUNT, IS_PART, VERDICT_COLUMNS, insert_rows, select_captures

MAX_READ_FAILURE_COUNT = 200  # consecutive failures, after which the rest of a table is skipped
BATCH_INTERVAL_S = 0.005  # lets the recorder take the write lock between transactions


def merge_database(database: Database, source_path: Path, shifts: Sequence[str]) -> int:
    """Copy the rows that `database` lacks, in short transactions. Return the number of verdicts added."""
    added_count = 0
    with closing(database.connect()) as connection, closing(sqlite3.connect(source_path)) as source:
        for rows in _read_batches(source, "tallies", AGGREGATE_COLUMNS):
            with connection:
                insert_missing_aggregates(connection, rows)
        for rows in _read_batches(source, "verdicts", VERDICT_COLUMNS):
            with connection:
                added_count += insert_rows(connection, rows)
            time.sleep(BATCH_INTERVAL_S)
        _rebuild_stale_aggregates(connection, shifts)
    return added_count


def _rebuild_stale_aggregates(connection: sqlite3.Connection, shifts: Sequence[str]) -> None:
    """Recompute the aggregates of each hour that has more verdicts than they count."""
    next_time_query = "SELECT min(time) FROM verdicts WHERE time BETWEEN ? AND 9e9"
    end = 0.0
    while next_time := connection.execute(next_time_query, (end,)).fetchone()[0]:
        start = datetime.fromtimestamp(next_time).replace(minute=0, second=0, microsecond=0).timestamp()
        end = start + SECONDS_PER_HOUR
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            (is_stale,) = connection.execute(
                f"SELECT (SELECT count(*) FROM verdicts v WHERE time >= ?1 AND time < ?2 AND {IS_PART})"
                " > (SELECT total(parts) FROM tallies WHERE hour >= ?1 AND hour < ?2)",
                (start, end),
            ).fetchone()
            if is_stale:
                _rebuild_aggregates(connection, start, end, shifts)


def _rebuild_aggregates(
    connection: sqlite3.Connection, start: float, end: float, shifts: Sequence[str]
) -> None:
    find_shift = create_shift_lookup(connection, start, end)
    connection.execute("DELETE FROM tallies WHERE hour >= ? AND hour < ?", (start, end))
    records = []
    for capture in select_captures(connection, "WHERE v.time >= ? AND v.time < ?", start, end):
        timestamp = capture.verdict.time
        shift_start = (
            capture.shift_start or find_shift(timestamp) or get_period(timestamp, shifts).shift_start
        )
        records.append((capture.verdict, capture.lot, shift_start))
    update_aggregates(connection, records)


def _read_batches(source: sqlite3.Connection, table: str, columns: Sequence[str]) -> Iterator[list[tuple]]:
    """Yield the rows of `table` in batches, skipping corrupt pages with a quadratically growing step."""
    query = f"SELECT rowid, {', '.join(columns)} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
    last_row_id = failure_count = 0
    while failure_count < MAX_READ_FAILURE_COUNT:
        rows: list[tuple] = []
        try:
            for row in source.execute(query, (last_row_id, BATCH_ROW_COUNT)):
                last_row_id = max(row[0], last_row_id + 1)  # a corrupt page can repeat a row id
                failure_count = 0
                rows.append(row[1:])
            if not rows:
                return
        except sqlite3.Error:
            failure_count += 1
            last_row_id += failure_count**2
        if rows:
            yield rows
