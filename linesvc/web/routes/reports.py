"""Reports, as JSON and as CSV."""

from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import StreamingResponse

from linesvc.services import csv_export, faces, reports
from linesvc.services.csv_export import TableName
from linesvc.services.faces import RecurringFault
from linesvc.services.reports import MAX_TIMESTAMP, AuditPage, GroupPage, Report, ReportChoices, ReportFilter
from linesvc.storage.reports import GroupColumn
from linesvc.web.dependencies import CurrentUser, ResultLimit, ResultOffset, SearchText
from linesvc.web.openapi import TypedRoute, describe_media_types

router = APIRouter(prefix="/api/report", tags=["reports"], route_class=TypedRoute)

TIMESTAMP_QUERY = Query(ge=0, le=MAX_TIMESTAMP)


async def _parse_report_filter(
    shift: Annotated[int | None, TIMESTAMP_QUERY] = None,
    lot: str | None = None,
    recipe: Annotated[int | None, Query(ge=0, le=65535)] = None,
    start: Annotated[int, TIMESTAMP_QUERY] = 0,
    end: Annotated[int, TIMESTAMP_QUERY] = MAX_TIMESTAMP,
) -> ReportFilter:
    return ReportFilter(shift, lot, recipe, start, end)


ReportFilterQuery = Annotated[ReportFilter, Depends(_parse_report_filter)]


@router.get("")
def get_report(user: CurrentUser, report_filter: ReportFilterQuery) -> Report:
    return reports.build_report(user.data_directory, report_filter)


@router.get("/choices")
def list_report_choices(user: CurrentUser) -> ReportChoices:
    return reports.list_report_choices(user.data_directory)


@router.get("/groups")
def search_groups(
    user: CurrentUser,
    report_filter: ReportFilterQuery,
    by: GroupColumn,
    search: SearchText = "",
    limit: ResultLimit = 50,
    offset: ResultOffset = 0,
) -> GroupPage:
    return reports.search_groups(user.data_directory, report_filter, by, search, limit, offset)


@router.get("/changes")
def search_audit_log(
    user: CurrentUser,
    report_filter: ReportFilterQuery,
    action: str | None = None,
    search: SearchText = "",
    limit: ResultLimit = 50,
    offset: ResultOffset = 0,
) -> AuditPage:
    return reports.search_audit_log(user.data_directory, report_filter, action, search, limit, offset)


@router.get("/recurring")
def find_recurring_faults(user: CurrentUser, report_filter: ReportFilterQuery) -> list[RecurringFault]:
    return faces.find_recurring_faults(user.data_directory, report_filter)


@router.get("/{name}.csv", response_class=StreamingResponse, responses=describe_media_types("text/csv"))
def export_csv(user: CurrentUser, name: TableName, report_filter: ReportFilterQuery) -> StreamingResponse:
    chunks = csv_export.export_csv(user.data_directory, report_filter, name)
    first_chunk = next(chunks)  # Read before streaming starts, so that an early error sets the status code.
    headers = {"content-disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(chain([first_chunk], chunks), media_type="text/csv", headers=headers)
