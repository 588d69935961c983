"""A short run of the audit in benchmarks/tracking.py."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from itertools import pairwise

import msgspec
import pytest

from linesvc.reasons import ReasonCode
from linesvc.simulation.tracking_audit import (
    INJECTED_EVENTS,
    PLC_OUTAGE,
    TrackingViolation,
    run_tracking_audit,
)
from tests.outputs.controllers import CONTROLLERS

# By output: the part interval in seconds, and the events. Restarts are slow, so only Modbus has them all.
SCENARIOS = {
    "modbus": (0.08, INJECTED_EVENTS),
    "s7": (0.08, ["lost", "incomplete", PLC_OUTAGE, "recipe 2"]),
    "logix": (0.2, ["lost", PLC_OUTAGE, "recipe 2"]),  # cpppo takes milliseconds per request
}


@pytest.fixture(scope="module")
def get_report(tmp_path_factory, product, model_path):
    @cache
    def run_scenario(output_name):
        work_directory, controller_type = tmp_path_factory.mktemp("tracking"), CONTROLLERS.get(output_name)
        with controller_type(work_directory) if controller_type else nullcontext() as plc_server:
            return run_tracking_audit(
                work_directory,
                product,
                model_path,
                60,
                *SCENARIOS[output_name],
                has_two_views=True,
                plc_server=plc_server,
            )

    return run_scenario


@pytest.mark.parametrize("output_name", SCENARIOS)
def test_two_view_parts_are_tracked_through_faults_of_either_camera(get_report, output_name):
    report = get_report(output_name)
    assert report.count_violations() == {}
    assert report.event_counts.keys() >= {"lost in bright", "lost in grazing"}
    released_parts = [part for part in report.parts if part.is_released]
    assert {(part.result.recipe, part.result.lane) for part in released_parts} == {(1, 1), (2, 4)}
    assert {part.label.image.defective_view_index for part in report.parts if part.result} == {None, 0, 1}
    assert any(part.result and part.result.verdict == "uninspected" for part in report.parts)


def test_tracking_continues_across_restarts_unknown_recipe_and_id_wraparound(get_report):
    report = get_report("modbus")
    released_parts = [part for part in report.parts if part.is_released]
    assert {part.result.boot for part in released_parts} == {1, 2, 3}
    assert released_parts[0].id > released_parts[-1].id, "the ids did not wrap around"
    expected_outcomes = {"diverted: rejected", f"diverted: uninspected, {ReasonCode.RECIPE_UNAVAILABLE}"}
    assert expected_outcomes <= report.count_outcomes().keys()


def test_audit_detects_off_by_one_tracking(get_report):
    report = get_report("s7")
    shifted_parts = [replace(part, label=next_part.label) for part, next_part in pairwise(report.parts)]
    violations = replace(report, parts=shifted_parts).count_violations()
    assert violations[TrackingViolation.DEFECTIVE_PART_RELEASED]
    assert violations[TrackingViolation.WRONG_PART] >= report.count_outcomes()["released"] - 1


def test_audit_detects_release_of_half_seen_part(get_report):
    report = get_report("s7")
    verdicts = {
        key: msgspec.structs.replace(verdict, views=verdict.views[:1])
        for key, verdict in report.verdicts.items()
    }
    violations = replace(report, verdicts=verdicts).count_violations()
    assert violations == {TrackingViolation.MISSING_VIEW: report.count_outcomes()["released"]}
