"""The index of stored images (the table `images`): pruning order and review order."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path

from linesvc.errors import StorageError
from linesvc.reasons import ReasonCode
from linesvc.results import Outcome, Verdict
from linesvc.storage.captures import CaptureStore, RetentionReason, compute_threshold_distance
from linesvc.storage.database import Database
from linesvc.storage.verdicts import Capture, format_key, parse_key, select_captures_with_images

RECENT_BYTES_FRACTION = 0.25  # of the stored bytes, which pruning leaves to ordinary passes

# Bytes stored, keyed by whether the retention reason is "recent" (an ordinary pass)
ImageBytes = Counter[bool]


def add_image(
    connection: sqlite3.Connection, verdict: Verdict, retention_reason: RetentionReason, size_bytes: int
) -> bool:
    """Index the image of `verdict`, and return whether the row is new."""
    statement = (
        "INSERT OR IGNORE INTO images (run, part, recipe, version, why, doubt, bytes) VALUES (?,?,?,?,?,?,?)"
    )
    uncertainty = _compute_uncertainty(verdict)
    row = (verdict.run, verdict.part, verdict.recipe, verdict.version, retention_reason, uncertainty)
    return bool(connection.execute(statement, (*row, size_bytes)).rowcount)


def sum_image_bytes(connection: sqlite3.Connection) -> ImageBytes:
    return Counter(dict(connection.execute("SELECT why = 'recent', sum(bytes) FROM images GROUP BY 1")))


def find_unindexed_paths(connection: sqlite3.Connection, store: CaptureStore) -> list[Path]:
    paths = store.list_paths()
    indexed_keys = {format_key(*row) for row in connection.execute("SELECT run, part FROM images")}
    unindexed_paths = (path for path in paths if path.stem not in indexed_keys)
    return sorted(unindexed_paths, key=lambda path: parse_key(path.stem))


def prune_images(
    connection: sqlite3.Connection, store: CaptureStore, image_bytes: ImageBytes, excess_bytes: float
) -> None:
    """Delete the oldest images until `excess_bytes` are freed, and subtract them from `image_bytes`.

    Files are deleted before their rows, because deleting a row needs free space.
    """
    query = "SELECT id, run, part, bytes FROM images WHERE (why = 'recent') = ? ORDER BY id"
    cursors = {is_recent: connection.execute(query, (is_recent,)) for is_recent in (True, False)}
    deleted_ids = []
    while excess_bytes > 0 and image_bytes.total() > 0:
        is_recent = image_bytes[True] > RECENT_BYTES_FRACTION * image_bytes.total()
        if row := cursors[is_recent].fetchone():
            row_id, run, part, size_bytes = row
            store.remove_image(run, part)
            deleted_ids.append((row_id,))
        else:
            size_bytes = image_bytes[is_recent]
        image_bytes[is_recent] -= size_bytes
        excess_bytes -= size_bytes
    for cursor in cursors.values():
        cursor.close()
    connection.executemany("DELETE FROM images WHERE id = ?", deleted_ids)


def mark_reviewed(database: Database, keys: list[str], is_reviewed: bool) -> None:
    """Update the review queue's index. It is only an optimisation, so database errors are ignored."""
    with suppress(StorageError), database.open_connection() as connection:
        connection.execute("PRAGMA synchronous = NORMAL")
        with connection:
            rows = ((is_reviewed, *parse_key(key)) for key in keys)
            connection.executemany("UPDATE images SET reviewed = ? WHERE (run, part) = (?, ?)", rows)


def list_latest_keys(connection: sqlite3.Connection, recipe: int, limit: int) -> list[str]:
    query = "SELECT run, part FROM images WHERE recipe = ? ORDER BY id DESC LIMIT ?"
    return [format_key(*row) for row in connection.execute(query, (recipe, limit))]


def list_latest_captures(
    connection: sqlite3.Connection, limit: int, recipe: int | None = None, offset: int = 0
) -> list[Capture]:
    condition = "?1 IS NULL" if recipe is None else "i.recipe = ?1"
    clauses = f"WHERE {condition} ORDER BY i.id DESC LIMIT ?2 OFFSET ?3"
    return list(select_captures_with_images(connection, clauses, recipe, limit, offset))


def list_sampled_scores(
    connection: sqlite3.Connection, recipe: int, model_id: str, limit: int
) -> list[tuple[str, bool, Outcome]]:
    """Return the key, whether the score exceeds the threshold, and the outcome of sampled parts."""
    query = (
        "SELECT run, part, v.score > json_extract(v.detail, '$.threshold') AS is_over, v.verdict"
        " FROM images i CROSS JOIN verdicts v USING (run, part)"
        " WHERE i.recipe = ? AND i.why = 'sample' AND v.model = ? AND is_over IS NOT NULL"
        " ORDER BY i.id DESC LIMIT ?"
    )
    rows = connection.execute(query, (recipe, model_id, limit))
    return [(format_key(run, part), bool(is_over), outcome) for run, part, is_over, outcome in rows]


def list_unreviewed_by_reason(
    connection: sqlite3.Connection, recipe: int, version: int | None, reason_code: ReasonCode, limit: int
) -> list[Capture]:
    clauses = (
        "WHERE i.recipe = ? AND i.version = ? AND NOT reviewed AND why != 'recent'"
        " AND json_extract(v.detail, '$.reason_code') = ? ORDER BY i.id DESC LIMIT ?"
    )
    return list(select_captures_with_images(connection, clauses, recipe, version, reason_code.value, limit))


def iterate_review_queue(
    connection: sqlite3.Connection, recipe: int, active_version: int | None
) -> Iterator[Capture]:
    """Interleave unreviewed rejects, passes and sampled parts.

    Rejects and passes are ordered by uncertainty, those of `active_version` first. Sampled parts are
    ordered newest first, because ordering them by score would bias the labelled sample.
    """
    unreviewed_clause = "WHERE i.recipe = ? AND NOT reviewed"

    def iterate_by_uncertainty(is_reject: bool) -> Iterator[Capture]:
        clause = f"{unreviewed_clause} AND doubt IS NOT NULL AND why != 'sample' AND (why = 'reject') = ?"
        for version_clause in (
            "i.version = ? ORDER BY doubt DESC",
            "i.version IS NOT ? ORDER BY i.version DESC, doubt DESC",
        ):
            clauses = f"{clause} AND {version_clause}"
            yield from select_captures_with_images(connection, clauses, recipe, is_reject, active_version)

    sample_clauses = f"{unreviewed_clause} AND why = 'sample' ORDER BY i.id DESC"
    samples = select_captures_with_images(connection, sample_clauses, recipe)
    rejects, passes = iterate_by_uncertainty(is_reject=True), iterate_by_uncertainty(is_reject=False)
    return filter(None, chain.from_iterable(zip_longest(rejects, passes, samples)))


def _compute_uncertainty(verdict: Verdict) -> float | None:
    """Return a value from 0 to 1, where 1 is a score at the threshold or a tie between two grades."""
    if verdict.verdict == "uninspected":
        return None
    second_probability, top_probability = sorted([0, 0, *verdict.probabilities.values()])[-2:]
    grade_uncertainty = 1 - (top_probability - second_probability) if top_probability else 0
    return max(1 / (1 + 4 * compute_threshold_distance(verdict)), grade_uncertainty)
