"""Production reports."""

from datetime import datetime

from msgspec import Struct

from linesvc.services.validation import contains_text
from linesvc.storage.audit_log import AuditEntry
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.reports import (
    MAX_TIMESTAMP,
    GroupColumn,
    GroupTotals,
    Report,
    ReportFilter,
    build_report,
    group_totals,
    list_audit_entries,
)

__all__ = ["MAX_TIMESTAMP", "Report", "ReportFilter", "build_report"]


class GroupPage(Struct, kw_only=True):
    total: int  # the number of matches on all pages
    items: list[GroupTotals]


class AuditPage(Struct, kw_only=True):
    total: int
    items: list[AuditEntry]


class ReportChoices(Struct, kw_only=True):
    """The filter values that match at least one part, most recent first."""

    shifts: list[int]
    lots: list[str]
    recipes: list[int]


def list_report_choices(data_directory: DataDirectory) -> ReportChoices:
    with data_directory.database.open_connection() as connection:
        return ReportChoices(
            shifts=[int(group.name) for group in group_totals(connection, ReportFilter(), "shift")],
            lots=[str(group.name) for group in group_totals(connection, ReportFilter(), "lot")],
            recipes=[int(group.name) for group in group_totals(connection, ReportFilter(), "recipe")],
        )


def search_groups(
    data_directory: DataDirectory,
    report_filter: ReportFilter,
    column: GroupColumn,
    search_text: str,
    limit: int,
    offset: int,
) -> GroupPage:
    """Return the totals of the shifts, lots or recipes whose name contains `search_text`, latest first."""
    with data_directory.database.open_connection() as connection:
        groups = group_totals(connection, report_filter, column, limit=-1)
    format_name = _format_shift_name if column == "shift" else str
    matches = [group for group in groups if contains_text(search_text, format_name(group.name))]
    return GroupPage(total=len(matches), items=matches[offset : offset + limit])


def search_audit_log(
    data_directory: DataDirectory,
    report_filter: ReportFilter,
    action: str | None,
    search_text: str,
    limit: int,
    offset: int,
) -> AuditPage:
    """Return the matching entries, newest first. Without `action`, all but the labels match."""
    matches = [
        entry
        for entry in list_audit_entries(data_directory, report_filter)
        if (entry.action == action if action else entry.action != "label")
        and contains_text(search_text, entry.text, entry.author)
    ]
    return AuditPage(total=len(matches), items=matches[offset : offset + limit])


def _format_shift_name(start_time: object) -> str:
    return f"{datetime.fromtimestamp(int(str(start_time))):%Y-%m-%d %H:%M}"
