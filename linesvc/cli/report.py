"""linesvc report"""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from msgspec.structs import astuple

from linesvc.cli.common import (
    ConfigArgument,
    JsonOption,
    format_time,
    open_data_directory,
    parse_time,
    print_json,
    print_records,
)
from linesvc.services.csv_export import TableName, export_csv
from linesvc.services.reports import MAX_TIMESTAMP, Report, ReportFilter, build_report
from linesvc.storage.reports import Totals, find_shift_start

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command("report")
def show_report(
    config_path: ConfigArgument,
    shift: Annotated[
        str | None, typer.Option(metavar="TIME", help="The shift that contains this time.")
    ] = None,
    lot: str | None = None,
    recipe: Annotated[int | None, typer.Option(min=0, max=65535)] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="Hours that begin at or after this time.")
    ] = None,
    end: Annotated[
        str | None, typer.Option(metavar="TIME", help="Hours that begin before this time.")
    ] = None,
    csv_table: Annotated[TableName | None, typer.Option("--csv", help="Print this table as CSV.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Report yield, classes, defects and changes. Times are local, such as '2027-01-31 14:05'."""
    data_directory = open_data_directory(config_path)
    report_filter = ReportFilter(
        shift=find_shift_start(data_directory, _parse_timestamp(shift)) if shift else None,
        lot=lot,
        recipe=recipe,
        start=_parse_timestamp(start) if start else 0,
        end=_parse_timestamp(end) if end else MAX_TIMESTAMP,
    )
    if csv_table:
        sys.stdout.buffer.writelines(export_csv(data_directory, report_filter, csv_table))
    elif as_json:
        print_json(build_report(data_directory, report_filter))
    else:
        _print_report(build_report(data_directory, report_filter))


def _parse_timestamp(text: str) -> int:
    return min(max(int(parse_time(text)), 0), MAX_TIMESTAMP)


def _print_report(report: Report) -> None:
    _print_totals("", [("all", report)])
    _print_totals("shift", ((format_time(int(group.name)), group) for group in report.by_shift))
    _print_totals("lot", ((group.name, group) for group in report.by_lot))
    _print_totals("recipe", ((group.name, group) for group in report.by_recipe))
    for topic, classes in {"quality": report.qualities, "calibre": report.calibres}.items():
        class_rows = [(totals.name, totals.part_count, f"{totals.yield_ratio:.1%}") for totals in classes]
        _print_section((topic, "parts", "yield"), class_rows)
    _print_section(("face", "parts", "reject"), [astuple(face) for face in report.faces])
    _print_section(("view", "reject"), report.view_rejects)
    histograms = {
        "grade": report.grades,
        "shade": report.shades,
        "kind": report.kinds,
        "reason": report.reasons,
    }
    for topic, histogram in histograms.items():
        _print_section((topic, "parts"), histogram)
    rows = (
        (format_time(entry.time), entry.author, entry.recipe, entry.text) for entry in report.audit_entries
    )
    print_records(("time", "author", "recipe", "change"), rows)


def _print_section(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print_records(header, rows)
        print()


def _print_totals(topic: str, named_totals: Iterable[tuple[object, Totals]]) -> None:
    rows = (
        (
            name,
            totals.part_count,
            totals.pass_count,
            totals.reject_count,
            totals.uninspected_count,
            None if totals.yield_ratio is None else f"{totals.yield_ratio:.1%}",
        )
        for name, totals in named_totals
    )
    print_records((topic, "parts", "pass", "reject", "uninspected", "yield"), rows)
    print()
