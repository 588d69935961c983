"""Reports as CSV, escaped so that a spreadsheet reads user input as text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import Literal

import msgspec

from linesvc.results import Dimensions
from linesvc.storage import reports, verdicts
from linesvc.storage.aggregates import create_shift_lookup, get_period_start
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.migrations import infer_reason_code
from linesvc.storage.reports import GroupColumn, ReportFilter, Totals

TableName = Literal["summary", "verdicts", "changes"]
Row = list[object]
Page = Iterable[Row]

PAGE_ROW_COUNT = 2_000
BYTE_ORDER_MARK = "\ufeff"  # Excel needs it to detect UTF-8.
# New columns go after `latency_ms`, so that the positions of the released ones are stable.
VERDICT_HEADER = (
    *(
        "time",
        "capture",
        "lot",
        "verdict",
        "reason",
        "grade",
        "model",
        "defects",
        "plc_id",
        "recipe",
        "version",
    ),
    *("score", "threshold", "shade", "lane", "latency_ms"),
    *("quality", "calibre", "length_mm", "width_mm", "face", "rules_version", "reason_code"),
)
# Matches before a formula, number, date or Boolean. Some locales also start a new cell after `;`.
_ESCAPE_POSITION_PATTERN = re.compile(
    r"^(?=[\W\d_]|(?:true|false)$|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d)"
    r"|(?<=[;\t\r\n])(?=[\s\"]*[-=+@])",
    re.IGNORECASE,
)


class _DefectKind(msgspec.Struct, gc=False):
    kind: str


class _ExportedDetail(msgspec.Struct, gc=False):
    """The exported keys of the column `detail`. Decoding whole verdicts would take most of the time."""

    shift: int | None = None
    view: str | None = None
    reason: str | None = None
    reason_code: str | None = None
    grade: str | None = None
    defects: tuple[_DefectKind, ...] = ()
    threshold: float | None = None
    shade: int = 0
    lane: int = 0
    latency_ms: float = 0.0
    quality: str | None = None
    calibre: int | None = None
    dimensions: Dimensions | None = None
    face: int | None = None
    rules_version: int = 0


_decode_detail = msgspec.json.Decoder(_ExportedDetail).decode


def export_csv(
    data_directory: DataDirectory, report_filter: ReportFilter, table_name: TableName
) -> Iterator[bytes]:
    """Yield the table in UTF-8 chunks."""
    page_generators: dict[TableName, Callable[[DataDirectory, ReportFilter], Iterator[Page]]] = {
        "summary": _generate_summary_pages,
        "verdicts": _generate_verdict_pages,
        "changes": _generate_audit_pages,
    }
    prefix = BYTE_ORDER_MARK
    for page in page_generators[table_name](data_directory, report_filter):
        csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(page)
        yield (prefix + buffer.getvalue()).encode()
        prefix = ""


@lru_cache(4096)
def escape_text(text: str | None) -> str:
    return _ESCAPE_POSITION_PATTERN.sub("'", text or "")


def _generate_summary_pages(data_directory: DataDirectory, report_filter: ReportFilter) -> Iterator[Page]:
    report = reports.build_report(data_directory, report_filter)
    rows: list[Row] = [
        ["topic", "name", "parts", "pass", "reject", "uninspected", "yield"],
        _format_totals_row("all", "", report),
    ]
    name_formatters: dict[GroupColumn, Callable[..., object]] = {
        "shift": _format_timestamp,
        "lot": escape_text,
        "recipe": int,
    }
    with data_directory.database.open_connection() as connection:
        for column, format_name in name_formatters.items():
            groups = reports.group_totals(connection, report_filter, column, limit=-1)
            rows += [_format_totals_row(column, format_name(group.name), group) for group in groups]
    for topic, classes in {"quality": report.qualities, "calibre": report.calibres}.items():
        rows += [
            [
                topic,
                escape_text(totals.name),
                totals.part_count,
                totals.part_count,
                "",
                "",
                totals.yield_ratio,
            ]
            for totals in classes
        ]
    rows += [["face", face.face, face.part_count, "", face.reject_count, "", ""] for face in report.faces]
    rows += [["view", escape_text(name), "", "", count, "", ""] for name, count in report.view_rejects]
    histograms = {
        "grade": report.grades,
        "shade": report.shades,
        "kind": report.kinds,
        "reason": report.reasons,
    }
    for topic, histogram in histograms.items():
        rows += [[topic, escape_text(name), count, "", "", "", ""] for name, count in histogram]
    yield rows


def _generate_audit_pages(data_directory: DataDirectory, report_filter: ReportFilter) -> Iterator[Page]:
    entries = reports.list_audit_entries(data_directory, report_filter)
    yield [["time", "by", "action", "recipe", "text"]]
    yield (
        [
            _format_timestamp(entry.time),
            escape_text(entry.author),
            entry.action,
            entry.recipe,
            escape_text(entry.text),
        ]
        for entry in reversed(entries)
    )


def _generate_verdict_pages(data_directory: DataDirectory, report_filter: ReportFilter) -> Iterator[Page]:
    """Use one connection per page, so that a slow client does not keep a transaction open."""
    with data_directory.database.open_connection() as connection:
        start, end = reports.get_time_span(connection, report_filter)
        find_shift = create_shift_lookup(connection, start, end)
    yield [list(VERDICT_HEADER)]
    cursor: tuple[float, int] = (start, 0)
    while True:
        with data_directory.database.open_connection() as connection:
            rows = verdicts.read_rows_after(
                connection, cursor, end, report_filter.lot, report_filter.recipe, PAGE_ROW_COUNT
            )
        if not rows:
            return
        row_id, _, _, timestamp, *_ = rows[-1]
        cursor = timestamp, row_id
        yield _format_verdict_rows(rows, report_filter, find_shift)


def _format_totals_row(topic: str, name: object, totals: Totals) -> Row:
    counts = totals.part_count, totals.pass_count, totals.reject_count, totals.uninspected_count
    return [topic, name, *counts, totals.yield_ratio]


def _format_verdict_rows(
    rows: list[tuple], report_filter: ReportFilter, find_shift: Callable[[float], int | None]
) -> Iterator[Row]:
    """Yield the parts that the report counts: those whose stored shift and hour match `report_filter`."""
    has_time_limits = report_filter.start > 0 or report_filter.end < reports.MAX_TIMESTAMP
    for _, run, part, timestamp, plc_id, recipe, version, model, outcome, score, lot, detail_json in rows:
        try:
            detail = _decode_detail(detail_json)
        except (msgspec.DecodeError, TypeError):
            detail = _ExportedDetail()
        shift_start = detail.shift or find_shift(timestamp) or 0
        if detail.view or report_filter.shift not in (None, shift_start):
            continue
        if has_time_limits and not (
            report_filter.start <= get_period_start(timestamp, shift_start) < report_filter.end
        ):
            continue
        dimensions = detail.dimensions
        yield [
            _format_timestamp(timestamp),
            verdicts.format_key(run, part),
            escape_text(lot),
            escape_text(outcome),
            escape_text(detail.reason),
            escape_text(detail.grade),
            escape_text(model),
            escape_text(" | ".join([defect.kind for defect in detail.defects])) if detail.defects else "",
            plc_id,
            recipe,
            version,
            score,
            detail.threshold,
            detail.shade,
            detail.lane,
            detail.latency_ms,
            escape_text(detail.quality),
            detail.calibre,
            dimensions and dimensions.length_mm,
            dimensions and dimensions.width_mm,
            detail.face,
            detail.rules_version,
            detail.reason_code or (detail.reason and infer_reason_code(outcome, detail.reason)),
        ]


def _format_timestamp(timestamp: float) -> str:
    second, microsecond = divmod(round(timestamp * 1e6), 1_000_000)
    date_and_time, utc_offset = _format_second(second)
    return f"{date_and_time}.{microsecond // 1000:03}{utc_offset}"


@lru_cache(16)
def _format_second(second: int) -> tuple[str, str]:
    text = datetime.fromtimestamp(second).astimezone().isoformat(" ")
    return text[:19], text[19:]
