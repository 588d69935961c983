"""The latest shift check. Finished checks are in the audit log."""

import sqlite3
from contextlib import suppress
from typing import ClassVar, Literal, NamedTuple

from msgspec import field

from linesvc.config.recipe import MAX_DEADLINE_MS
from linesvc.errors import StorageError
from linesvc.results import Outcome
from linesvc.storage.disk import Disk
from linesvc.storage.documents import Document, read_document
from linesvc.storage.verdicts import IS_PART, format_key

SHIFT_CHECK_FILE_NAME = "shift-check.json"

ShiftCheckStep = Literal["good", "bad", "finished", "cancelled", "abandoned"]


class ShiftCheckRecord(Document, kw_only=True):
    """Parts triggered before `defective_start_time` are known to be good, and later ones defective."""

    type_key: ClassVar[str] = "shift_check"
    schema_version: ClassVar[int] = 1

    id: str = field(name="id")
    author: str = field(name="by")
    recipe: int | None = field(name="recipe")
    version: int | None = field(name="version")
    rules_version: int = field(name="rules_version")
    step: ShiftCheckStep = field(name="step", default="good")
    start_time: float = field(name="started")
    defective_start_time: float | None = field(name="bad_started", default=None)
    end_time: float | None = field(name="ended", default=None)

    @property
    def is_open(self) -> bool:
        return self.step in ("good", "bad")


class CheckedPart(NamedTuple):
    key: str
    outcome: Outcome
    trigger_time: float
    line_state: tuple[int | None, int | None, int]  # recipe, version and rules version


def read_shift_check(disk: Disk) -> ShiftCheckRecord | None:
    """Return None if the file is missing or unreadable."""
    with suppress(StorageError):
        return read_document(disk.root / SHIFT_CHECK_FILE_NAME, ShiftCheckRecord)
    return None


def save_shift_check(disk: Disk, record: ShiftCheckRecord) -> None:
    disk.write_file(disk.root / SHIFT_CHECK_FILE_NAME, record)


def list_checked_parts(connection: sqlite3.Connection, start: float, end: float) -> list[CheckedPart]:
    """Return the parts that were triggered from `start` to `end`, in order."""
    query = (
        "SELECT run, part, verdict,"
        " time - ifnull(json_extract(detail, '$.latency_ms'), 0) / 1000.0 AS triggered,"
        " recipe, version, ifnull(json_extract(detail, '$.rules_version'), 0) FROM verdicts v"
        f" WHERE time BETWEEN ?1 AND ?2 + ?3 AND triggered BETWEEN ?1 AND ?2 AND {IS_PART} ORDER BY time"
    )
    rows = connection.execute(query, (start, end, 2 * MAX_DEADLINE_MS / 1000))
    return [
        CheckedPart(format_key(run, part), outcome, trigger_time, (recipe, version, rules_version))
        for run, part, outcome, trigger_time, recipe, version, rules_version in rows
    ]
