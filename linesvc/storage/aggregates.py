"""Counters by hour, lot and recipe (the table `tallies`), so that reports never scan the verdicts."""

import math
import sqlite3
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

import msgspec

from linesvc.reasons import ReasonCode
from linesvc.results import Defect, Pose, Verdict
from linesvc.storage.migrations import migrate_reason_counts
from linesvc.storage.shifts import SECONDS_PER_HOUR, get_clock_hour_start

AGGREGATE_COLUMNS = ("hour", "lot", "recipe", "shift", "parts", "passed", "rejected", "counts")
UNKNOWN_REASON = "unknown"
DEFECT_MAP_SIZE = 10  # cells along each side of the part
LATENCY_BIN_RATIO = 1.05  # between the upper edges of consecutive histogram bins

Counters = defaultdict[str, Counter[str]]  # by topic and bucket, such as counters["kinds"]["crack"]

_ROW_VALUES = f"tallies ({', '.join(AGGREGATE_COLUMNS)}) VALUES ({', '.join('?' * len(AGGREGATE_COLUMNS))})"
_decode_counters = msgspec.json.Decoder(dict[str, dict[str, int]]).decode


def update_aggregates(connection: sqlite3.Connection, batch: Iterable[tuple[Verdict, str, int]]) -> None:
    """Count each (verdict, lot, shift start) of `batch` in the row of its hour."""
    counters_by_key: defaultdict[tuple[int, str, int, int], Counters] = defaultdict(
        lambda: defaultdict(Counter)
    )
    for verdict, lot, shift_start in batch:
        if verdict.view is None:
            key = (get_period_start(verdict.time, shift_start), lot, verdict.recipe or 0, shift_start)
            counters = counters_by_key[key]
            for topic, bucket in _iterate_buckets(verdict):
                counters[topic][bucket] += 1
    query = "SELECT shift, counts FROM tallies WHERE (hour, lot, recipe) = (?, ?, ?)"
    for (hour, lot, recipe, shift_start), counters in counters_by_key.items():
        # The shift is not in the primary key. If `recording.shifts` changed within this hour, the parts of
        # the new shift get a row one second later.
        while (row := connection.execute(query, (hour, lot, recipe)).fetchone()) and row[0] != shift_start:
            hour += 1
        for topic, bucket_counts in sum_counters([row[1:]] if row else []).items():
            counters[topic].update(bucket_counts)
        outcomes, counters_json = counters["verdicts"], msgspec.json.encode(counters).decode()
        totals = outcomes.total(), outcomes["pass"], outcomes["reject"]
        connection.execute(
            f"REPLACE INTO {_ROW_VALUES}", (hour, lot, recipe, shift_start, *totals, counters_json)
        )


def get_period_start(timestamp: float, shift_start: int) -> int:
    """Return the start of the clock hour, or of the shift if that is later."""
    return max(shift_start, get_clock_hour_start(timestamp))


def create_shift_lookup(
    connection: sqlite3.Connection, start: float, end: float
) -> Callable[[float], int | None]:
    """Return a function from a time in [`start`, `end`) to the start of the shift that counted it.

    It serves the verdicts of release 0.1.0, which do not store their shift.
    """
    query = "SELECT hour, shift FROM tallies WHERE hour > ? AND hour < ? ORDER BY hour"
    rows = connection.execute(query, (start - SECONDS_PER_HOUR, end)).fetchall()
    hours = [hour for hour, _ in rows]

    def find_shift(timestamp: float) -> int | None:
        index = bisect_right(hours, timestamp) - 1
        return rows[index][1] if index >= 0 and hours[index] >= get_clock_hour_start(timestamp) else None

    return find_shift


def insert_missing_aggregates(connection: sqlite3.Connection, rows: list[tuple]) -> None:
    """Insert `rows`, ordered as AGGREGATE_COLUMNS, except where their hour, lot and recipe exist."""
    connection.executemany(f"INSERT OR IGNORE INTO {_ROW_VALUES}", rows)


def sum_counters(rows: Iterable[tuple[str]]) -> Counters:
    """Sum values of the column `counts`, skipping corrupt ones."""
    counters: Counters = defaultdict(Counter)
    for (counters_json,) in rows:
        try:
            stored_counters = _decode_counters(counters_json)
        except (msgspec.DecodeError, TypeError):
            continue
        for topic, bucket_counts in stored_counters.items():
            counters[topic].update(bucket_counts)
    return counters


def count_reasons(counters: Counters) -> tuple[Counter[str], Counter[str]]:
    """Return the numbers of uninspected parts by reason code, and by the label that related codes share."""
    code_counts, label_counts = migrate_reason_counts(counters["reasons"])  # the topic before codes existed
    code_counts += counters["reason_codes"]
    unresolved_count = label_counts.total()
    labels_by_code = {code.value: code.label for code in ReasonCode}
    for code, count in code_counts.items():
        label_counts[labels_by_code.get(code, code)] += count
    return code_counts + Counter({UNKNOWN_REASON: unresolved_count}), label_counts


def compute_latency_quantile_ms(histogram: Counter[str], quantile: float) -> float | None:
    """Return the upper edge of the bin that holds `quantile`, or None if `histogram` is empty."""
    remaining_count = quantile * histogram.total()
    for bin_index in sorted(histogram, key=int):
        remaining_count -= histogram[bin_index]
        if remaining_count <= 0:
            return round(LATENCY_BIN_RATIO ** int(bin_index), 1)
    return None


def _iterate_buckets(verdict: Verdict) -> Iterator[tuple[str, str]]:
    """Yield each (topic, bucket) that `verdict` counts in. Both strings are stored."""
    yield "verdicts", verdict.verdict
    yield "latency", str(math.ceil(math.log(max(verdict.latency_ms, 0.1), LATENCY_BIN_RATIO)))
    if verdict.shadow:
        yield "modes", "shadow"
    if verdict.unsure:
        yield "modes", "unsure"
    if verdict.face:
        yield "faces", str(verdict.face)
    reason_code = verdict.reason_code.value if verdict.reason_code else UNKNOWN_REASON
    if verdict.verdict == "uninspected":
        yield "reason_codes", reason_code
    elif verdict.verdict == "reject":
        yield "reject_codes", reason_code
        if verdict.face:
            yield "face_rejects", str(verdict.face)
        yield from (("view_rejects", view.name) for view in verdict.views if view.verdict == "reject")
        strongest_defect = max(verdict.defects, key=lambda defect: defect.strength, default=None)
        yield "kinds", strongest_defect.kind if strongest_defect else "not located"
        for defect in verdict.defects:
            if position := defect.position or (verdict.pose and _compute_position(defect, verdict.pose)):
                column, row = (
                    min(max(int(fraction * DEFECT_MAP_SIZE), 0), DEFECT_MAP_SIZE - 1) for fraction in position
                )
                yield "map", str(row * DEFECT_MAP_SIZE + column)
    else:
        if verdict.grade is not None and not verdict.unsure:
            yield "grades", verdict.grade
        if verdict.quality is not None:
            yield "qualities", verdict.quality
        if verdict.calibre:
            yield "calibres", str(verdict.calibre)
        if verdict.shade:
            yield "shades", str(verdict.shade)


def _compute_position(defect: Defect, pose: Pose) -> tuple[float, float]:
    """Return the equivalent of `defect.position`, which release 0.1.0 did not record."""
    x0, y0, x1, y1 = defect.box
    angle = math.radians(-pose.angle)
    offset = complex((x0 + x1 - 1) / 2 - pose.x, (y0 + y1 - 1) / 2 - pose.y)
    offset *= complex(math.cos(angle), math.sin(angle))
    return 0.5 + offset.real / max(pose.width, 1), 0.5 + offset.imag / max(pose.height, 1)
