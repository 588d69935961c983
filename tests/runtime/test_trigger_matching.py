"""A result is never attributed to another part, whichever frames and triggers are lost or duplicated."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linesvc.ipc_messages import FrameEvent, Trigger
from linesvc.reasons import ReasonCode
from linesvc.results import InspectionResult
from linesvc.runtime.part_tracker import PartTracker
from linesvc.runtime.trigger_matching import CountMatcher, SoftwareTriggerMatcher, TriggerMatcher
from tests.runtime.factories import (
    DETERMINISTIC_SETTINGS,
    FakeClock,
    create_frame,
    create_recipe,
    deliver_frame,
)

WINDOW_S = 0.1
BOUNCE_INTERVAL_S = 0.004
FAULTS = [
    "camera misses",
    "plc misses",
    "camera bounces",
    "plc bounces",
    "frame lost",
    "count lost",
    "restart",
]


def pass_part(tracker, part, tile_index, view_index=0):
    """Act as a worker that passes every part, and stores the inspected tile's index in the score."""
    if part:
        view = deliver_frame(part, create_frame(view_index=view_index))
        tracker.set_result(part, view, InspectionResult(verdict="pass", score=tile_index))


@DETERMINISTIC_SETTINGS
@given(st.lists(st.integers(1, 30), min_size=1))
def test_part_number_follows_the_frame_counter_in_any_arrival_order(counters):
    tracker = PartTracker(FakeClock())
    matcher = TriggerMatcher(tracker)
    for counter in counters:
        pass_part(tracker, matcher.handle_frame(create_frame(counter), create_recipe()), counter)
    ordered_counters = {
        counter for index, counter in enumerate(counters) if counter > max(counters[:index], default=0)
    }
    assert [(part.number, result.score) for part, result in tracker.pop_finished_parts()] == [
        (number, number if number in ordered_counters else None) for number in range(1, max(counters) + 1)
    ]


def test_new_stream_resets_the_frame_counter():
    matcher = TriggerMatcher(PartTracker(FakeClock()))
    frames = [create_frame(1), create_frame(2), create_frame(1, stream_id="b")]
    assert [matcher.handle_frame(frame, create_recipe()).number for frame in frames] == [1, 2, 3]


@DETERMINISTIC_SETTINGS
@given(st.lists(st.integers(1, 12)))
def test_software_triggered_frame_is_matched_to_its_own_trigger(delivered_numbers):
    clock, sent_triggers = FakeClock(), []
    tracker = PartTracker(clock)
    matcher = SoftwareTriggerMatcher(
        tracker, lambda _, trigger: sent_triggers.append(trigger), max_delay_s=0.1
    )
    for plc_id in range(101, 111):
        matcher.handle_trigger(Trigger(plc_id=plc_id, timestamp=0), create_recipe())
    for counter, number in enumerate(delivered_numbers, 1):
        part = matcher.handle_frame(create_frame(counter, part_number=number), create_recipe())
        pass_part(tracker, part, 100 + number)
    clock.now = 0.28
    assert [trigger.part_number for trigger in sent_triggers] == list(range(1, 11))
    assert [(part.plc_id, result.score) for part, result in tracker.pop_finished_parts()] == [
        (100 + number, 100 + number if number in delivered_numbers else None) for number in range(1, 11)
    ]


def generate_events(tiles, spacing_s, first_count):
    """Return the (event, tile index) pairs in time order, and the tile index of each PLC count."""
    events, tile_index_by_count = [], {}
    stream_index, frame_counter, plc_count = 0, 0, first_count
    for tile_index, (fault, frame_delay_s, count_delay_s) in enumerate(tiles):
        if fault == "restart":
            stream_index, frame_counter = stream_index + 1, 0
        for edge_index in range({"camera misses": 0, "camera bounces": 2}.get(fault, 1)):
            frame_counter += 1
            if fault != "frame lost":
                timestamp = tile_index * spacing_s + frame_delay_s + edge_index * BOUNCE_INTERVAL_S
                events.append((create_frame(frame_counter, timestamp, str(stream_index)), tile_index))
        for edge_index in range({"plc misses": 0, "plc bounces": 2}.get(fault, 1)):
            plc_count = (plc_count + 1) % 65536
            tile_index_by_count[plc_count] = tile_index
            if fault != "count lost":
                timestamp = tile_index * spacing_s + count_delay_s + edge_index * BOUNCE_INTERVAL_S
                events.append((Trigger(plc_id=plc_count, timestamp=timestamp), tile_index))
    return sorted(events, key=lambda pair: pair[0].timestamp), tile_index_by_count


def simulate_plc_count(tiles, spacing_s, first_count=0):
    """Return, for each published part, the tile index of its PLC id and that of the inspected frame."""
    events, tile_index_by_count = generate_events(tiles, spacing_s, first_count)
    clock, published, recipe = FakeClock(), [], create_recipe(2000)
    tracker = PartTracker(clock)
    matcher = CountMatcher(tracker, WINDOW_S)

    def publish_results():
        published.extend((part.plc_id, result.score) for part, result in tracker.pop_finished_parts())

    for event, tile_index in events:
        clock.now = event.timestamp
        matcher.expire_unmatched_events(clock.now)
        if isinstance(event, FrameEvent):
            pass_part(tracker, matcher.handle_frame(event, recipe), tile_index)
        else:
            matcher.handle_trigger(event, recipe)
        publish_results()
    clock.now += 2 * WINDOW_S
    matcher.expire_unmatched_events(clock.now)
    publish_results()
    assert not tracker
    sent_ids = [event.plc_id for event, _ in events if isinstance(event, Trigger)]
    assert sorted(plc_id for plc_id, _ in published if plc_id is not None) == sorted(sent_ids)
    return [(tile_index_by_count.get(plc_id), inspected_index) for plc_id, inspected_index in published]


@settings(DETERMINISTIC_SETTINGS, max_examples=400)
@given(
    tiles=st.lists(
        st.tuples(st.sampled_from([None] * 7 + FAULTS), st.floats(0, 0.09), st.floats(0, 0.09)), max_size=25
    ),
    spacing_s=st.sampled_from([0.3, 0.5]),
    first_count=st.sampled_from([0, 65530]),
)
def test_pass_is_never_attributed_to_another_tile_and_counters_resynchronize(tiles, spacing_s, first_count):
    index_pairs = simulate_plc_count([*tiles, *[(None, 0.02, 0.05)] * 2], spacing_s, first_count)
    assert all(inspected_index in (None, expected_index) for expected_index, inspected_index in index_pairs)
    assert index_pairs[-1] == (len(tiles) + 1,) * 2


@pytest.mark.parametrize(
    ("fault", "expected_indices"),
    [
        (None, [1, 2, 3, 4]),
        ("camera misses", [1, 4]),
        ("plc misses", [1, 4]),
        ("camera bounces", [1, 4]),
        ("frame lost", [1, 3, 4]),
        ("restart", [1, 3, 4]),
    ],
)
def test_no_part_passes_until_the_counters_are_synchronized(fault, expected_indices):
    tiles = [(fault if index == 2 else None, 0.02, 0.05) for index in range(5)]
    assert [index for _, index in simulate_plc_count(tiles, 0.5) if index is not None] == expected_indices


def test_parts_below_the_minimum_spacing_never_pass():
    tiles = [("camera misses" if index == 3 else None, 0.0, 0.05) for index in range(10)]
    assert {index for _, index in simulate_plc_count(tiles, 0.08)} == {None}


@pytest.mark.parametrize(
    ("is_plc_counting", "expected_codes"),
    [
        (None, [None, ReasonCode.COUNT_MISMATCH, None, ReasonCode.COUNT_MISMATCH]),
        (False, [None, ReasonCode.UNEXPECTED_TRIGGER, None, ReasonCode.UNEXPECTED_TRIGGER, None, None]),
    ],
)
def test_count_check_starts_with_the_first_count_unless_it_is_disabled(is_plc_counting, expected_codes):
    tracker, recipe = PartTracker(FakeClock()), create_recipe()
    matcher = CountMatcher(tracker, WINDOW_S, is_plc_counting)
    for counter, plc_id in enumerate([None, 7, 8, None], 1):
        if plc_id:
            matcher.handle_trigger(Trigger(plc_id=plc_id, timestamp=counter), recipe)
        pass_part(tracker, matcher.handle_frame(create_frame(counter, counter), recipe), counter)
    matcher.expire_unmatched_events(5)
    assert [result.reason_code for _, result in tracker.pop_finished_parts()] == expected_codes


VIEW_NAMES = ("top", "side")
VIEW_FAULTS = ["camera misses", "camera bounces", "frame lost", "restart"]


def simulate_two_cameras(tiles_by_view, has_plc=False):
    """Return, for each published part, the tile index of each view if it passed, or else the reason code."""
    events = []
    for view_index, tiles in enumerate(tiles_by_view):
        for event, tile_index in generate_events(tiles, 0.5, 0)[0]:
            if isinstance(event, FrameEvent):
                event.view_index, event.stream_id = view_index, f"{view_index}-{event.stream_id}"
            if isinstance(event, FrameEvent) or (has_plc and not view_index):
                events.append((event, tile_index))
    tracker, recipe = PartTracker(FakeClock()), create_recipe(view_names=VIEW_NAMES)
    matcher = CountMatcher(tracker, WINDOW_S, None, VIEW_NAMES, WINDOW_S)
    for event, tile_index in sorted(events, key=lambda pair: pair[0].timestamp):
        if isinstance(event, FrameEvent):
            pass_part(tracker, matcher.handle_frame(event, recipe), tile_index, event.view_index)
        else:
            matcher.handle_trigger(event, recipe)
    matcher.expire_unmatched_events(float("inf"))
    outcomes = [
        result.reason_code or {view.result.score for view in part.views}
        for part, result in tracker.pop_finished_parts()
    ]
    assert not tracker
    return outcomes


@settings(DETERMINISTIC_SETTINGS, max_examples=200)
@given(
    st.lists(
        st.tuples(
            *[st.tuples(st.sampled_from([None] * 6 + VIEW_FAULTS), st.floats(0, 0.09), st.just(0))] * 2
        ),
        max_size=15,
    ),
    st.booleans(),
)
def test_views_of_different_tiles_never_pass_together(tile_pairs, has_plc):
    tile_pairs = [*tile_pairs, *[((None, 0.02, 0), (None, 0.05, 0))] * 2]
    outcomes = simulate_two_cameras(zip(*tile_pairs, strict=True), has_plc)
    assert all(len(outcome) == 1 for outcome in outcomes if isinstance(outcome, set))
    assert outcomes[-1] == {len(tile_pairs) - 1}


@pytest.mark.parametrize(
    ("top_fault", "side_fault", "side_delay_s", "expected"),
    [
        (None, None, 0.05, [{1}, {2}]),
        (None, "frame lost", 0.05, [ReasonCode.VIEW_MISSING, {2}]),
        (None, None, 0.15, [ReasonCode.VIEW_MISSING, {2}]),
        ("frame lost", "frame lost", 0.05, [ReasonCode.LOST_FRAME, {2}]),
        (None, "camera misses", 0.05, [ReasonCode.VIEW_MISSING, ReasonCode.COUNT_MISMATCH]),
        (None, "restart", 0.05, [ReasonCode.COUNT_MISMATCH, {2}]),
    ],
)
def test_each_tile_gets_one_verdict_whichever_view_fails(top_fault, side_fault, side_delay_s, expected):
    normal = None, 0.0, 0
    top_tiles = [normal, (top_fault, 0.0, 0), normal, normal]
    side_tiles = [normal, (side_fault, side_delay_s, 0), normal, normal]
    assert simulate_two_cameras([top_tiles, side_tiles]) == [{0}, *expected, {3}]
