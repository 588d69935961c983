"""One verdict per part, in order and by the deadline, under lost, late, duplicate and reordered events."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from linesvc.reasons import Reason, ReasonCode
from linesvc.results import InspectionResult
from linesvc.runtime.part_tracker import PartTracker
from tests.runtime.factories import (
    DETERMINISTIC_SETTINGS,
    FakeClock,
    create_frame,
    create_recipe,
    deliver_frame,
)

RECIPES = [
    create_recipe(300, 1),
    create_recipe(50, 2),
    create_recipe(2000, 3),
    create_recipe(300, 4, Reason(ReasonCode.RECIPE_NOT_TRAINED, "no model")),
]
PART_OFFSETS = st.integers(-4, 1)  # relative to the newest part


class PartTrackerStateMachine(RuleBasedStateMachine):
    """Events refer to random parts: open, closed, or not yet opened."""

    def __init__(self):
        super().__init__()
        self.clock = FakeClock()
        self.tracker = PartTracker(self.clock)
        self.opened_parts, self.published_numbers = [], []
        self.first_results, self.failed_numbers = {}, set()

    def get_part_number(self, offset):
        return len(self.opened_parts) + offset

    @rule(recipe=st.sampled_from(RECIPES), age_s=st.sampled_from([0, 0.01]))
    def open_part(self, recipe, age_s):
        self.tracker.open_part(self.clock.now - age_s, recipe, plc_id=1000 + len(self.opened_parts))
        self.opened_parts.append((self.clock.now - age_s, recipe))

    @rule(offset=PART_OFFSETS)
    def deliver_frame(self, offset):
        if part := self.tracker.get_part(self.get_part_number(offset)):
            deliver_frame(part, create_frame())

    @rule(offset=PART_OFFSETS, verdict=st.sampled_from(["pass", "reject", "uninspected"]))
    def deliver_result(self, offset, verdict):
        number = self.get_part_number(offset)
        if (part := self.tracker.get_part(number)) and part.views[0].frame:
            self.first_results.setdefault(number, (verdict, self.clock.now < part.expires_at))
        result = InspectionResult(verdict=verdict, score=number)
        result.set_reason(Reason(ReasonCode.NO_PART, "from the worker"))
        if part:
            self.tracker.set_result(part, part.views[0], result)

    @rule(offset=PART_OFFSETS)
    def inject_fault(self, offset):
        number = self.get_part_number(offset)
        if part := self.tracker.get_part(number):
            self.failed_numbers.add(number)
            part.mark_uninspected(Reason(ReasonCode.WORKER_LOST, "worker lost"))

    @rule(duration_s=st.sampled_from([0.001, 0.02, 0.1, 0.5]))
    def advance_clock(self, duration_s):
        end_time = self.clock.now + duration_s
        while self.tracker.next_expiry_time <= end_time:  # the event loop wakes at each expiry
            self.clock.now = max(self.clock.now, self.tracker.next_expiry_time)
            self.check_finished_parts()
        self.clock.now = end_time

    @invariant()
    def check_finished_parts(self):
        for part, result in self.tracker.pop_finished_parts():
            self.published_numbers.append(part.number)
            opened_at, recipe = self.opened_parts[part.number - 1]
            assert part.recipe is recipe
            assert part.plc_id == 999 + part.number
            assert self.clock.now <= opened_at + recipe.settings.deadline_s
            first_verdict, is_on_time = self.first_results.get(part.number, (None, False))
            if is_on_time and part.number not in self.failed_numbers and not recipe.fault:
                assert (result.verdict, result.score) == (first_verdict, part.number)
            else:
                assert result.verdict == "uninspected"
                assert result.reason and result.reason_code

    def teardown(self):
        self.advance_clock(3)
        assert self.published_numbers == list(range(1, len(self.opened_parts) + 1))


TestPartTrackerStateMachine = PartTrackerStateMachine.TestCase
TestPartTrackerStateMachine.settings = settings(DETERMINISTIC_SETTINGS, stateful_step_count=60)


PASS = InspectionResult(verdict="pass")


@pytest.mark.parametrize(
    ("stage_count", "expected_code", "expected_text"),
    [
        (0, ReasonCode.FRAME_TIMEOUT, "late: no frame"),
        (1, ReasonCode.OVERRUN, "frame after 10 ms, queued for 270 ms"),
        (2, ReasonCode.INSPECTION_TIMEOUT, "frame after 10 ms, queued for 30 ms, in the worker for 240 ms"),
        (3, ReasonCode.PLC_COUNT_TIMEOUT, "late: no count from the PLC"),
    ],
)
def test_timeout_reason_names_the_stage_and_its_duration(stage_count, expected_code, expected_text):
    clock = FakeClock()
    tracker = PartTracker(clock)
    part = tracker.open_part(0, create_recipe())
    part.is_awaiting_match = True
    if stage_count > 0:
        deliver_frame(part, create_frame()).queued_at = 0.01
    if stage_count > 1:
        part.views[0].started_at = 0.04
    if stage_count > 2:
        tracker.set_result(part, part.views[0], PASS)
    for clock.now in (0.02 * step for step in range(14)):
        assert not list(tracker.pop_finished_parts())
    clock.now = 0.28
    ((_, result),) = tracker.pop_finished_parts()
    assert (result.verdict, result.reason_code) == ("uninspected", expected_code)
    assert result.reason.endswith(f"{expected_text}; 280 ms elapsed, deadline 300 ms")


def test_pass_becomes_uninspected_if_published_after_the_deadline():
    clock = FakeClock()
    tracker = PartTracker(clock)
    part = tracker.open_part(0, create_recipe())
    tracker.set_result(part, deliver_frame(part, create_frame()), PASS)
    clock.now = 0.301
    ((_, result),) = tracker.pop_finished_parts()
    assert (result.verdict, result.reason_code) == ("uninspected", ReasonCode.LINE_STALLED)
    assert "the line process stalled for 301 ms" in result.reason


def test_part_without_a_model_waits_for_its_frame():
    tracker = PartTracker(FakeClock())
    part = tracker.open_part(0, RECIPES[-1])
    assert not list(tracker.pop_finished_parts())
    deliver_frame(part, create_frame())
    assert [result.reason_code for _, result in tracker.pop_finished_parts()] == [
        ReasonCode.RECIPE_NOT_TRAINED
    ]


@pytest.mark.parametrize(("first_verdict", "expected"), [("pass", "uninspected"), ("reject", "reject")])
def test_late_view_never_passes(first_verdict, expected):
    clock = FakeClock()
    tracker = PartTracker(clock)
    part = tracker.open_part(0, create_recipe(view_names=("top", "side")))
    tracker.set_result(part, deliver_frame(part, create_frame()), InspectionResult(verdict=first_verdict))
    assert not list(tracker.pop_finished_parts())
    clock.now = 0.28
    assert [result.verdict for _, result in tracker.pop_finished_parts()] == [expected]
