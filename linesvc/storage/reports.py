"""Production reports by shift, lot and recipe, computed from the aggregates."""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, Self

from msgspec import UNSET, Struct, field

from linesvc.storage.aggregates import (
    DEFECT_MAP_SIZE,
    compute_latency_quantile_ms,
    count_reasons,
    sum_counters,
)
from linesvc.storage.audit_log import AuditEntry
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.shifts import (
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    get_clock_hour_start,
    get_next_shift_start,
    get_period,
)
from linesvc.storage.verdicts import Capture, CaptureFilter, find_captures

MAX_TIMESTAMP = 2**33
MAX_ROW_COUNT = 300

GroupColumn = Literal["shift", "lot", "recipe"]
TimelineStep = Literal["hour", "shift", "day", "month"]
BucketCounts = list[tuple[str, int]]

MAX_TIMELINE_DURATION_S: dict[TimelineStep, int] = {
    "hour": 96 * SECONDS_PER_HOUR,
    "shift": 100 * SECONDS_PER_DAY,
    "day": 300 * SECONDS_PER_DAY,
    "month": MAX_TIMESTAMP,
}

_FILTERED_ROWS = (
    "FROM tallies WHERE hour >= :start AND hour < :end AND (:shift IS NULL OR shift = :shift)"
    " AND (:lot IS NULL OR lot = :lot) AND (:recipe IS NULL OR recipe = :recipe)"
)
_SUM_COLUMNS = "sum(parts), sum(passed), sum(rejected)"


@dataclass(frozen=True)
class ReportFilter:
    """Selects the hours that begin in [`start`, `end`), in Unix time. `shift` is a shift's start time."""

    shift: int | None = None
    lot: str | None = None
    recipe: int | None = None
    start: int = 0
    end: int = MAX_TIMESTAMP

    @property
    def sql_parameters(self) -> dict[str, Any]:
        return {
            "shift": self.shift,
            "lot": self.lot,
            "recipe": self.recipe,
            "start": self.start,
            "end": self.end,
        }


class Totals(Struct, kw_only=True):
    part_count: int = field(name="parts")
    pass_count: int = field(name="pass")
    reject_count: int = field(name="reject")
    uninspected_count: int = field(name="uninspected")
    yield_ratio: float | None = field(name="yield")

    @classmethod
    def from_counts(cls, part_count: int, pass_count: int, reject_count: int, **fields: Any) -> Self:
        """Derive the remaining totals. `fields` are those of a subclass."""
        return cls(
            part_count=part_count,
            pass_count=pass_count,
            reject_count=reject_count,
            uninspected_count=part_count - pass_count - reject_count,
            yield_ratio=pass_count / part_count if part_count else None,
            **fields,
        )


class GroupTotals(Totals, kw_only=True):
    name: int | str  # a start time, a lot name or a recipe number


class ClassTotals(Struct, kw_only=True):
    """The passed parts of one quality class or calibre."""

    name: str
    part_count: int = field(name="parts")
    yield_ratio: float = field(name="yield")  # of all selected parts


class FaceTotals(Struct, kw_only=True):
    face: int
    part_count: int = field(name="parts")
    reject_count: int = field(name="reject")


class Report(Totals, kw_only=True):
    start: int
    end: int
    unsure_count: int = field(name="unsure")
    shadow_count: int = field(name="shadow")
    latency_p50_ms: float | None
    latency_p99_ms: float | None
    qualities: list[ClassTotals]
    calibres: list[ClassTotals]
    faces: list[FaceTotals]
    view_rejects: BucketCounts = field(name="views")
    reject_codes: BucketCounts
    grades: BucketCounts
    shades: BucketCounts
    kinds: BucketCounts
    reasons: BucketCounts  # uninspected parts, by the label of their reason code
    reason_codes: BucketCounts
    defect_map: list[list[int]] = field(name="map")
    timeline_step: TimelineStep = field(name="step")
    timeline: list[GroupTotals]
    by_shift: list[GroupTotals]
    by_lot: list[GroupTotals]
    by_recipe: list[GroupTotals]
    label_counts_by_author: BucketCounts = field(name="labels_by")
    audit_entries: list[AuditEntry] = field(name="changes")


def build_report(data_directory: DataDirectory, report_filter: ReportFilter) -> Report:
    with data_directory.database.open_connection() as connection:
        rows = connection.execute(f"SELECT counts {_FILTERED_ROWS}", report_filter.sql_parameters)
        counters = sum_counters(rows)
        start, end = get_time_span(connection, report_filter)
        timeline_step = next(step for step, limit in MAX_TIMELINE_DURATION_S.items() if end - start <= limit)
        timeline = _build_timeline(
            connection, report_filter, timeline_step, data_directory.config.recording.shifts
        )
        by_shift = group_totals(connection, report_filter, "shift")
        by_lot = group_totals(connection, report_filter, "lot")
        by_recipe = group_totals(connection, report_filter, "recipe")
    audit_entries = list_audit_entries(data_directory, report_filter)
    label_counts = Counter(entry.author for entry in audit_entries if entry.action == "label")
    outcomes = counters["verdicts"]
    reason_code_counts, reason_label_counts = count_reasons(counters)
    return Report.from_counts(
        outcomes.total(),
        outcomes["pass"],
        outcomes["reject"],
        start=start,
        end=end,
        unsure_count=counters["modes"]["unsure"],
        shadow_count=counters["modes"]["shadow"],
        latency_p50_ms=compute_latency_quantile_ms(counters["latency"], 0.5),
        latency_p99_ms=compute_latency_quantile_ms(counters["latency"], 0.99),
        qualities=_list_class_totals(counters["qualities"].most_common(), outcomes.total()),
        calibres=_list_class_totals(_sort_by_number(counters["calibres"]), outcomes.total()),
        faces=[
            FaceTotals(face=int(face), part_count=count, reject_count=counters["face_rejects"][face])
            for face, count in _sort_by_number(counters["faces"])
        ],
        view_rejects=counters["view_rejects"].most_common(),
        reject_codes=counters["reject_codes"].most_common(),
        grades=sorted(counters["grades"].items()),
        shades=_sort_by_number(counters["shades"]),
        kinds=counters["kinds"].most_common(),
        reasons=reason_label_counts.most_common(MAX_ROW_COUNT),
        reason_codes=reason_code_counts.most_common(),
        defect_map=[
            [counters["map"][str(row * DEFECT_MAP_SIZE + column)] for column in range(DEFECT_MAP_SIZE)]
            for row in range(DEFECT_MAP_SIZE)
        ],
        timeline_step=timeline_step,
        timeline=timeline,
        by_shift=by_shift,
        by_lot=by_lot,
        by_recipe=by_recipe,
        label_counts_by_author=label_counts.most_common(),
        audit_entries=[entry for entry in audit_entries if entry.action != "label"][:MAX_ROW_COUNT],
    )


def group_totals(
    connection: sqlite3.Connection,
    report_filter: ReportFilter,
    column: GroupColumn,
    limit: int = MAX_ROW_COUNT,
) -> list[GroupTotals]:
    """Return the totals for each value of `column`, latest first. A `limit` of -1 returns all."""
    query = (
        f"SELECT {column}, {_SUM_COLUMNS} {_FILTERED_ROWS} GROUP BY 1"
        f" ORDER BY max(hour) DESC, max(rowid) DESC LIMIT {limit}"
    )
    rows = connection.execute(query, report_filter.sql_parameters)
    return [GroupTotals.from_counts(*sums, name=name) for name, *sums in rows]


def get_shift_totals(connection: sqlite3.Connection, shift_start: int) -> Totals:
    sums = connection.execute(
        f"SELECT {_SUM_COLUMNS} FROM tallies WHERE shift = ?", (shift_start,)
    ).fetchone()
    return Totals.from_counts(*(count or 0 for count in sums))


def get_time_span(connection: sqlite3.Connection, report_filter: ReportFilter) -> tuple[int, int]:
    """Return the start of the first selected hour that has parts, and the end of the last clock hour."""
    query = f"SELECT min(hour), max(hour) {_FILTERED_ROWS}"
    first_hour, last_hour = connection.execute(query, report_filter.sql_parameters).fetchone()
    if first_hour is None:
        return 0, 0
    return first_hour - first_hour % 60, get_clock_hour_start(last_hour) + SECONDS_PER_HOUR


def list_latest_rejects(
    connection: sqlite3.Connection, report_filter: ReportFilter, limit: int
) -> list[Capture]:
    start, end = get_time_span(connection, report_filter)
    capture_filter = CaptureFilter(
        end, start, outcome="reject", lot=report_filter.lot, recipe=report_filter.recipe
    )
    return [
        capture
        for capture in find_captures(connection, capture_filter, limit)
        if report_filter.shift is None or capture.shift_start in (None, report_filter.shift)
    ]


def find_shift_start(data_directory: DataDirectory, timestamp: int) -> int:
    """Return the start of the shift that contains `timestamp`, as it was defined at that time."""
    shifts = data_directory.config.recording.shifts
    with data_directory.database.open_connection() as connection:
        query = "SELECT shift FROM tallies WHERE shift <= ?1 AND hour > ?1 - ?2 ORDER BY shift DESC LIMIT 1"
        row = connection.execute(query, (timestamp, SECONDS_PER_DAY)).fetchone()
        if row and timestamp < _find_shift_end(connection, row[0], shifts):
            return row[0]
    return get_period(timestamp, shifts).shift_start


def list_audit_entries(data_directory: DataDirectory, report_filter: ReportFilter) -> list[AuditEntry]:
    """Return the selected entries, newest first, including those from hours without production."""
    start, end = report_filter.start, report_filter.end
    with data_directory.database.open_connection() as connection:
        first_time, last_time = get_time_span(connection, report_filter)
        if (shift_start := report_filter.shift) is not None:
            shift_end = _find_shift_end(connection, shift_start, data_directory.config.recording.shifts)
            start, end = max(start, shift_start), min(end, shift_end)
    entries = data_directory.audit_log.read_entries(start, end, report_filter.recipe)
    if (lot := report_filter.lot) is None:
        return list(entries)
    return [
        entry
        for entry in entries
        if entry.lot == lot or (entry.lot is UNSET and first_time <= entry.time < last_time)
    ]


def _find_shift_end(connection: sqlite3.Connection, shift_start: int, shifts: Sequence[str]) -> int:
    """The stored hours take precedence over `shifts`, which may have changed since."""
    _, last_hour_end = get_time_span(connection, ReportFilter(shift=shift_start))
    end = get_next_shift_start(max(shift_start, last_hour_end - SECONDS_PER_HOUR), shifts)
    query = "SELECT min(hour) FROM tallies WHERE hour > ? AND hour >= ? AND shift != ?1"
    (next_start,) = connection.execute(query, (shift_start, last_hour_end - SECONDS_PER_HOUR)).fetchone()
    return min(end, next_start or end)


def _build_timeline(
    connection: sqlite3.Connection, report_filter: ReportFilter, step: TimelineStep, shifts: Sequence[str]
) -> list[GroupTotals]:
    """Return the totals of every interval from the first part to the last, including the empty ones."""
    query = f"SELECT hour, shift, {_SUM_COLUMNS} {_FILTERED_ROWS} GROUP BY 1, 2 ORDER BY 1"
    sums_by_start: dict[int, list[int]] = {}
    next_start = MAX_TIMESTAMP
    for hour, shift_start, *sums in connection.execute(query, report_filter.sql_parameters):
        start = shift_start if step == "shift" else _get_interval_start(hour, step)
        while next_start < start:
            sums_by_start.setdefault(next_start, [0, 0, 0])
            next_start = _get_next_interval_start(next_start, step, shifts)
        sums_by_start[start] = [*map(sum, zip(sums, sums_by_start.get(start, [0, 0, 0]), strict=True))]
        next_start = _get_next_interval_start(hour, step, shifts)
    return [GroupTotals.from_counts(*sums, name=start) for start, sums in sorted(sums_by_start.items())]


def _get_interval_start(hour: int, step: TimelineStep) -> int:
    if step == "hour":
        return hour - hour % 60
    midnight = datetime.fromtimestamp(hour).replace(hour=0, minute=0, second=0, fold=0)
    return int((midnight.replace(day=1) if step == "month" else midnight).timestamp())


def _get_next_interval_start(hour: int, step: TimelineStep, shifts: Sequence[str]) -> int:
    if step == "hour":
        return get_clock_hour_start(hour) + SECONDS_PER_HOUR
    if step == "shift":
        return get_next_shift_start(hour, shifts)
    start = datetime.fromtimestamp(_get_interval_start(hour, step))
    return _get_interval_start(int((start + timedelta(1.5 if step == "day" else 32)).timestamp()), step)


def _sort_by_number(counts: Counter[str]) -> BucketCounts:
    return sorted(counts.items(), key=lambda item: int(item[0]))


def _list_class_totals(counts: BucketCounts, part_count: int) -> list[ClassTotals]:
    return [
        ClassTotals(name=name, part_count=count, yield_ratio=count / part_count) for name, count in counts
    ]
