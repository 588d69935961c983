import csv
import io
import shutil
import time
from datetime import datetime

import pytest

from linesvc.config import Config
from linesvc.reasons import ReasonCode
from linesvc.results import Defect, Pose
from linesvc.services import csv_export
from linesvc.services.production import start_lot
from linesvc.services.reports import search_audit_log, search_groups
from linesvc.storage.reports import ReportFilter, build_report, find_shift_start
from linesvc.storage.shifts import get_period, get_time_zone
from tests.compatibility.released import LINE_DIRECTORY
from tests.storage_harness import StorageHarness


def parse_time(text):
    return int(datetime.fromisoformat(text).timestamp())


def export_rows(harness, table_name, **filter_fields):
    chunks = csv_export.export_csv(harness.data_directory, ReportFilter(**filter_fields), table_name)
    return list(csv.DictReader(io.StringIO(b"".join(chunks).decode("utf-8-sig"))))


def create_defect(kind, x, y, strength=9):
    return Defect(box=(x, y, x + 1, y + 1), area_px=1, zone="face", kind=kind, strength=strength)


@pytest.fixture
def central_european_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("central_european_time")
def test_shifts_follow_local_time_across_midnight_and_daylight_saving():
    shifts = ["05:30", "22:00"]
    expected_period = parse_time("2026-05-01 22:00"), parse_time("2026-05-02 05:00")
    assert get_period(parse_time("2026-05-02 05:29"), shifts) == expected_period
    assert get_period(parse_time("2026-05-02 05:31"), shifts) == (parse_time("2026-05-02 05:30"),) * 2
    shift_start, ambiguous_time = parse_time("2026-10-24 22:00"), parse_time("2026-10-25 02:10")
    assert get_period(ambiguous_time, shifts) == (shift_start, ambiguous_time - 600)
    assert get_period(ambiguous_time + 3600, shifts) == (shift_start, ambiguous_time + 3000)


def test_shift_times_need_no_yaml_quotes(tmp_path):
    config_path = tmp_path / "line.yaml"
    config_path.write_text("recording:\n  shifts: [6:00, 14:00, '22:00']\n")
    assert Config.load(config_path).recording.shifts == ["06:00", "14:00", "22:00"]


def test_report_aggregates_selected_verdicts(tmp_path):
    harness = StorageHarness(tmp_path)
    shift_start, morning, afternoon = (parse_time(f"2026-01-05 {hour:02}:00") for hour in (6, 7, 15))
    upright_pose, rotated_pose = (Pose(x=50, y=50, width=100, height=100, angle=angle) for angle in (0, 90))
    start_lot(harness.operator, "L1")
    for index in range(6):
        grade = "AB"[index % 2]
        harness.queue_verdict(time=morning + index, grade=grade, shade=1, unsure=index == 5, latency_ms=20)
    for pose, defects in (
        (upright_pose, [create_defect("chip", 55, 55, 6), create_defect("crack", 95, 5)]),
        (rotated_pose, [create_defect("crack", 95, 95)]),
    ):
        harness.queue_verdict("reject", time=morning, pose=pose, defects=defects, latency_ms=20)
    harness.queue_verdict("uninspected", time=morning, reason_code=ReasonCode.FRAME_TIMEOUT, latency_ms=270)
    harness.queue_verdict(time=afternoon, recipe=2)
    harness.writer.write_pending()

    report = build_report(harness.data_directory, ReportFilter(shift=shift_start))
    assert (report.part_count, report.pass_count, report.reject_count) == (9, 6, 2)
    assert (report.uninspected_count, report.unsure_count, report.yield_ratio) == (1, 1, 6 / 9)
    assert (report.grades, report.shades) == ([("A", 3), ("B", 2)], [("1", 6)])
    assert (report.kinds, report.reasons) == ([("crack", 2)], [("late", 1)])
    defect_map = report.defect_map
    assert (defect_map[0][9], defect_map[5][5], sum(map(sum, defect_map))) == (2, 1, 3)
    assert (report.latency_p50_ms, report.latency_p99_ms) == pytest.approx((20, 270), rel=0.05)
    assert build_report(harness.data_directory, ReportFilter(recipe=2)).part_count == 1
    assert len(export_rows(harness, "verdicts", shift=shift_start)) == 9
    assert [row["parts"] for row in export_rows(harness, "summary") if row["topic"] == "shift"] == ["1", "9"]


def test_reasons_are_counted_by_code_regardless_of_message(tmp_path):
    harness = StorageHarness(tmp_path)
    for code in (ReasonCode.FRAME_TIMEOUT, ReasonCode.FRAME_TIMEOUT, ReasonCode.INSPECTION_TIMEOUT):
        harness.record_capture("uninspected", reason=f"overrun {harness.part}", reason_code=code)
    report = build_report(harness.data_directory, ReportFilter())
    assert report.reason_codes == [("frame_timeout", 2), ("inspection_timeout", 1)]
    assert report.reasons == [("late", 3)]


def test_delayed_verdict_counts_in_its_original_lot(tmp_path):
    harness = StorageHarness(tmp_path)
    start_lot(harness.operator, "L1")
    for _ in range(2):
        harness.queue_verdict()
    delayed_verdict = harness.writer.pending_verdicts.pop()
    harness.writer.write_pending()
    start_lot(harness.operator, "L2")
    for _ in range(3):
        harness.queue_verdict()
    harness.writer.pending_verdicts.append(delayed_verdict)
    harness.writer.write_pending()
    reports = [build_report(harness.data_directory, ReportFilter(lot=lot)) for lot in ("L1", "L2", "L3")]
    assert [report.part_count for report in reports] == [2, 3, 0]


def test_audit_log_skips_truncated_line(tmp_path):
    harness = StorageHarness(tmp_path)
    for lot in ("L1", "L2"):
        start_lot(harness.operator, lot)
    with next(harness.data_directory.audit_log.directory.iterdir()).open("ab") as file:
        file.write(b'{"time": 1, "trunc')
    start_lot(harness.operator, "")
    entries = build_report(harness.data_directory, ReportFilter()).audit_entries
    assert [entry.text for entry in entries] == ["Ended the lot", "Started lot L2", "Started lot L1"]


def test_every_verdict_is_exported_once_across_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_export, "PAGE_ROW_COUNT", 4)
    harness = StorageHarness(tmp_path)
    for index in range(23):
        harness.queue_verdict(time=parse_time("2026-01-05 07:00") + index // 7)
    harness.writer.write_pending()
    exported_keys = [row["capture"] for row in export_rows(harness, "verdicts")]
    assert exported_keys == [f"abc-{part}" for part in range(1, 24)]


@pytest.mark.parametrize(
    ("user_input", "expected_cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+1", "-1", "@A1", "0012", "3-4", "Mar 1", "TRUE")),
        ("a;=1", "a;'=1"),
        *((text, text) for text in ("Marmo bianco", 'Été, "x"')),
    ],
)
def test_csv_export_escapes_user_input(tmp_path, user_input, expected_cell):
    harness = StorageHarness(tmp_path)
    start_lot(harness.operator, user_input)
    harness.data_directory.audit_log.add_entry(user_input, "lot", user_input)
    harness.record_capture(grade=user_input)
    (verdict_row,), audit_row = export_rows(harness, "verdicts"), export_rows(harness, "changes")[-1]
    cells = [verdict_row["lot"], verdict_row["grade"], audit_row["by"], audit_row["text"]]
    cells += [row["name"] for row in export_rows(harness, "summary") if row["topic"] in ("lot", "grade")]
    assert cells == [expected_cell] * 6


def test_yield_is_reported_by_quality_calibre_and_face(tmp_path):
    harness = StorageHarness(tmp_path)
    for quality, calibre, face in (("first", 2, 1), ("first", 10, 2), ("second", 2, 2)):
        harness.queue_verdict(quality=quality, calibre=calibre, face=face)
    harness.record_capture("reject", calibre=2, face=2, reason_code=ReasonCode.DEFECT)
    report = build_report(harness.data_directory, ReportFilter())
    assert [(item.name, item.yield_ratio) for item in report.qualities] == [("first", 0.5), ("second", 0.25)]
    assert [(item.name, item.part_count) for item in report.calibres] == [("2", 2), ("10", 1)]
    assert [(item.face, item.part_count, item.reject_count) for item in report.faces] == [
        (1, 1, 0),
        (2, 3, 1),
    ]
    assert [row["quality"] for row in export_rows(harness, "verdicts")] == ["first", "first", "second", ""]
    assert [row["yield"] for row in export_rows(harness, "summary") if row["topic"] == "quality"] == [
        "0.5",
        "0.25",
    ]


def test_stored_verdicts_retain_their_shift_when_the_shifts_change(tmp_path):
    harness, start_time = StorageHarness(tmp_path), parse_time("2026-01-05 10:10")
    for index in range(3):
        harness.record_capture(time=start_time + index)
    harness = StorageHarness(tmp_path, recording={"shifts": ["08:00", "20:00"]})
    harness.run = "def"
    harness.record_capture(time=start_time + 600)
    report = build_report(harness.data_directory, ReportFilter())
    expected_counts = {parse_time("2026-01-05 06:00"): 3, parse_time("2026-01-05 08:00"): 1}
    assert {group.name: group.part_count for group in report.by_shift} == expected_counts
    assert {
        shift: len(export_rows(harness, "verdicts", shift=shift)) for shift in expected_counts
    } == expected_counts
    assert [group.part_count for group in report.timeline] == [4]
    assert find_shift_start(harness.data_directory, parse_time("2026-01-05 07:00")) == min(expected_counts)


def test_released_verdicts_retain_their_shift_when_the_shifts_change(tmp_path):
    data_path = shutil.copytree(LINE_DIRECTORY / "data", tmp_path / "data")
    harness = StorageHarness(data_path, recording={"shifts": ["03:17"]})
    (group,) = build_report(harness.data_directory, ReportFilter()).by_shift
    assert len(export_rows(harness, "verdicts", shift=group.name)) == group.part_count == 75


@pytest.mark.usefixtures("central_european_time")
@pytest.mark.parametrize(
    ("last_time", "expected_step", "expected_length"),
    [
        ("2026-10-20 12:30", "hour", 6),
        ("2026-10-30 07:00", "shift", 31),
        ("2027-04-20 07:00", "day", 183),
        ("2028-10-20 07:00", "month", 25),
    ],
)
def test_timeline_shows_stops_and_sums_to_the_total(tmp_path, last_time, expected_step, expected_length):
    harness = StorageHarness(tmp_path)
    for text in ("2026-10-20 07:00", last_time):
        harness.record_capture(time=parse_time(text))
    report = build_report(harness.data_directory, ReportFilter())
    assert report.timeline_step == expected_step
    assert [group.part_count for group in report.timeline] == [1, *[0] * (expected_length - 2), 1]


def test_every_lot_can_be_found(tmp_path):
    harness = StorageHarness(tmp_path)
    for index in range(320):
        harness.queue_verdict(lot=f"Été {index}", time=1e9 + 3600 * index)
    harness.writer.write_pending()
    last_page = search_groups(harness.data_directory, ReportFilter(), "lot", "", 50, 300)
    assert (last_page.total, last_page.items[-1].name) == (320, "Été 0")
    assert search_groups(harness.data_directory, ReportFilter(), "lot", "éTÉ 31", 50, 0).total == 11


def test_log_of_a_lot_ends_before_the_next_lot(tmp_path):
    harness = StorageHarness(tmp_path)
    for lot in ("L1", "L2"):
        start_lot(harness.operator, lot)
        harness.record_capture()
    page = search_audit_log(harness.data_directory, ReportFilter(lot="L1"), None, "", 50, 0)
    assert [entry.text for entry in page.items] == ["Started lot L1"]


@pytest.mark.parametrize(
    ("setting", "expected_zone"), [("Europe/Istanbul", "Europe/Istanbul"), ("IST-5:30", "+05:30")]
)
def test_time_zone_is_that_of_the_shifts(monkeypatch, setting, expected_zone):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", setting)
        patch.setattr("tzlocal.unix._cache_tz_name", None)
        time.tzset()
        zone = get_time_zone()
    time.tzset()
    assert zone == expected_zone
