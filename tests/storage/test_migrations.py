import json

import pytest

from linesvc.reasons import ReasonCode
from linesvc.results import InspectionResult
from linesvc.storage.migrations import add_reason_code
from linesvc.storage.reports import ReportFilter, build_report
from tests.storage_harness import StorageHarness

# Messages as release b00ea5f wrote them
LEGACY_MESSAGES = {
    "pass": {
        "unsure of the grade: B is only 55% likely": "low_grade_confidence",
        "unsure of the grade: its colour is unlike that of any part taught": "grade_out_of_distribution",
    },
    "reject": {
        "crack, spot": "defect",
        "turned edge, overrun": "defect",
        "resembles the defective parts that were taught": "defect",
        "12% darker than taught": "brightness_out_of_tolerance",
        "turned": "wrong_orientation",
        "off shade: 3.1 from the reference, and the limit is 2": "off_shade",
    },
    "uninspected": {
        "unreadable file: truncated": "unreadable_file",
        "the frame is too small: 8 x 8": "frame_too_small",
        "other camera geometry: no frame like 640 x 480 was taught": "frame_size_mismatch",
        "colour missing: one channel is dark": "colour_missing",
        "the frame is too dark": "frame_too_dark",
        "the frame is blown out": "frame_overexposed",
        "no part in the frame": "no_part",
        "more than one part in the frame": "multiple_parts",
        "larger than any part taught: two parts, or the belt cannot be seen": "part_too_large",
        "part cut off by the frame": "part_cut_off",
        "the part's outline cannot be followed": "outline_not_found",
        "the model gave no number for this image": "non_finite_score",
        "lost frame: the camera counted a frame that never arrived": "lost_frame",
        "incomplete frame: part of it was lost on the way": "incomplete_frame",
        "repeated frame: the camera's count did not move forward": "repeated_frame",
        "cannot decode a payload of type 4: it is no plain image": "undecodable_frame",
        "missed trigger: no frame came within camera.frame_timeout_ms": "missed_trigger",
        "unexpected trigger: set camera.trigger to software, or enable plc_count": "unexpected_trigger",
        "count mismatch: the PLC counted a part, but no frame came": "count_mismatch",
        "the frame does not answer this trigger: the camera's count is out of step": "frame_out_of_sequence",
        "the camera's settings changed while the frame was taken": "camera_settings_changed",
        "the frame was taken with another recipe's camera settings": "camera_settings_changed",
        "optics: the light has fallen by 40%: check the lamp and the lens": "optics_fault",
        "overrun: no free slot for the frame": "overrun",
        "late: no frame by the deadline": "frame_timeout",
        "late: no answer from the worker by the deadline": "inspection_timeout",
        "late: no count from the PLC by the deadline": "plc_count_timeout",
        "late: the line was held up past the deadline": "line_stalled",
        "worker lost: it hung": "worker_lost",
        "inspection failed: MemoryError()": "inspection_failed",
        "starting: the model is loading": "starting",
        "stopping": "stopping",
        "no worker: none is ready": "no_worker",
        "no model: no recipe is chosen": "no_recipe_selected",
        "no model: there is no recipe 9": "recipe_unavailable",
        "no model: data/recipes/1/recipe.json is damaged (x); restore it from a backup": "recipe_unavailable",
        "no model: recipe 2 has not been taught yet": "recipe_not_trained",
        "no model: an inspection takes 90 ms on this PC, too long for a deadline of 50 ms": "model_too_slow",
        "no model: lanes.table names the grade 'D', but the model has none": "unknown_lane_grade",
        "no model: cannot load a.model: MemoryError()": "model_load_failed",
        "camera: starting": "camera_starting",
        "camera: the camera is lost": "camera_fault",
        "an unrecognised message": None,
    },
}


@pytest.mark.parametrize("outcome", LEGACY_MESSAGES)
def test_legacy_message_gets_reason_code(outcome):
    for message, expected_code in LEGACY_MESSAGES[outcome].items():
        result = InspectionResult(verdict=outcome, reason=message)
        add_reason_code(result)
        assert (result.reason, result.reason_code) == (message, expected_code)


def test_stored_reason_code_takes_precedence_over_message():
    result = InspectionResult(verdict="reject", reason="turned", reason_code=ReasonCode.DEFECT)
    add_reason_code(result)
    assert result.reason_code is ReasonCode.DEFECT


def test_legacy_aggregates_merge_with_counts_by_code(tmp_path):
    harness = StorageHarness(tmp_path)
    verdict = harness.queue_verdict()
    harness.writer.write_pending()
    legacy_counters = {"verdicts": {"uninspected": 7}, "reasons": {"overrun": 4, "late": 3}}
    with harness.data_directory.database.open_connection() as connection, connection:
        connection.execute("UPDATE tallies SET counts = ?", (json.dumps(legacy_counters),))
    for code in (ReasonCode.OVERRUN, ReasonCode.FRAME_TIMEOUT):
        harness.record_capture("uninspected", reason_code=code, time=verdict.time)

    report = build_report(harness.data_directory, ReportFilter())
    assert report.uninspected_count == 9
    assert report.reasons == [("overrun", 5), ("late", 4)]
    assert report.reason_codes == [("overrun", 5), ("unknown", 3), ("frame_timeout", 1)]
