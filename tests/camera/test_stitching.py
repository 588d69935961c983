"""Parts stitched from line-scan strips, and exposures grouped from a burst."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linesvc.camera.assembly import PartStream, RepeatFilter, create_assembler
from linesvc.camera.assembly.burst import BurstAssembler
from linesvc.camera.assembly.stitched import StitchedAssembler
from linesvc.camera.base import Frame
from linesvc.camera.genicam import MIN_STALL_TIMEOUT_S
from linesvc.config.camera import CameraConfig, StitchConfig
from linesvc.errors import CameraError
from linesvc.reasons import ReasonCode
from linesvc.simulation.stitching_audit import run_stitching_audit
from tests.runtime.factories import DETERMINISTIC_SETTINGS

WIDTH, MARGIN = 80, 16
CONFIG = StitchConfig(margin_lines=MARGIN, min_lines=20, max_lines=400)


def generate_belt(layout, channel_shape=(), dtype=np.uint8):
    """`layout` holds (gap, length) in lines. Return the belt's image, and the image of each part."""
    scale, rng = np.iinfo(dtype).max // 255, np.random.default_rng(0)
    line_count = sum(map(sum, layout)) + 4 * MARGIN
    belt = rng.integers(20 * scale, 28 * scale, (line_count, WIDTH, *channel_shape), dtype)
    images, end = [], 0
    for gap, length in layout:
        start, end = end + gap, end + gap + length
        belt[start:end, 10:-10] += dtype(150 * scale)
        images.append(belt[max(0, start - MARGIN) : end + MARGIN])
    return belt, images


def stitch_belt(belt, strip_height, lost_counters=(), assembler=None):
    assembler, parts = assembler or StitchedAssembler(CONFIG), []
    buffer = np.empty_like(belt[:strip_height])  # a camera reuses its buffers
    for counter, start in enumerate(range(0, len(belt), strip_height), 1):
        strip = buffer[: len(belt) - start]
        strip[:] = belt[start : start + strip_height]
        if counter not in lost_counters:
            parts += assembler.add_frame(Frame(counter, counter**2, strip))
    return parts


def get_outcomes(parts, images):
    """Return the index in `images` of each part's exact image, or its fault's code."""
    return [
        part.fault.code if part.fault else [np.array_equal(part.image, image) for image in images].index(True)
        for part in parts
    ]


@settings(DETERMINISTIC_SETTINGS, max_examples=60)
@given(
    layout=st.lists(st.tuples(st.integers(MARGIN, 100), st.integers(20, 400)), max_size=6),
    strip_height=st.integers(4, 700),
    channel_shape=st.sampled_from([(), (3,)]),
    dtype=st.sampled_from([np.uint8, np.uint16]),
)
def test_each_part_is_stitched_exactly_at_any_strip_height(layout, strip_height, channel_shape, dtype):
    belt, images = generate_belt(layout, channel_shape, dtype)
    parts = stitch_belt(belt, strip_height)
    assert get_outcomes(parts, images) == list(range(len(layout)))
    assert [part.counter for part in parts] == list(range(1, len(layout) + 1))


def test_lost_strip_costs_only_the_part_that_it_touches():
    strip_height, pitch = 16, 160
    belt, images = generate_belt([(80, 80)] * 3)
    for counter in range(1, len(belt) // strip_height - 2):
        lost_lines = set(range((counter - 1) * strip_height, counter * strip_height))
        expected = [
            ReasonCode.LOST_STRIP
            if lost_lines & set(range(pitch * index + 80 - MARGIN, pitch * (index + 1) + MARGIN))
            else index
            for index in range(3)
        ]
        assert get_outcomes(stitch_belt(belt, strip_height, [counter]), images) == expected


def test_part_that_lies_wholly_in_lost_strips_gets_a_verdict():
    belt, images = generate_belt([(100, 50)] * 3)
    assert get_outcomes(stitch_belt(belt, 25, range(10, 14)), images) == [0, ReasonCode.LOST_STRIP, 2]


def test_partly_seen_and_overlong_parts_are_faults_and_debris_is_no_part():
    belt, images = generate_belt([(0, 50), (40, 5), (40, 900), (40, 60)])
    expected = [ReasonCode.LOST_STRIP, ReasonCode.PART_TOO_LONG, 3]
    assert get_outcomes(stitch_belt(belt, 32), images) == expected


def test_alternating_lines_become_views_even_if_one_light_hides_the_part():
    bright, bright_images = generate_belt([(30, 70), (40, 120)])
    grazing = np.random.default_rng(1).integers(0, 9, bright.shape, np.uint8)
    belt = np.stack([grazing, bright], axis=1).reshape(-1, WIDTH)
    parts = stitch_belt(belt, 50, assembler=StitchedAssembler(CONFIG, view_count=2))
    assert [(part.counter, part.view_index) for part in parts] == [(1, 0), (1, 1), (2, 0), (2, 1)]
    assert get_outcomes(parts, [grazing[14:116], bright_images[0], grazing[124:276], bright_images[1]]) == [
        0,
        1,
        2,
        3,
    ]
    with pytest.raises(CameraError, match="no multiple of the 2 views"):
        stitch_belt(belt, 51, assembler=StitchedAssembler(CONFIG, view_count=2))


def test_repeated_strip_is_a_lost_strip_and_a_frozen_stream_is_a_camera_fault():
    belt, images = generate_belt([(32, 96), (64, 96)])
    belt[80:96] = belt[48:64]
    parts = stitch_belt(belt, 16, assembler=RepeatFilter(StitchedAssembler(CONFIG)))
    assert get_outcomes(parts, images) == [ReasonCode.LOST_STRIP, 1]
    with pytest.raises(CameraError, match="frozen camera"):
        stitch_belt(np.tile(belt[:16], (30, 1)), 16, assembler=RepeatFilter(StitchedAssembler(CONFIG)))


def test_line_scan_profile_stitches_in_free_run_only(tmp_path):
    def load_config(**keys):
        return CameraConfig.model_validate(keys, context={"directory": tmp_path})

    assert load_config(profile="generic-line-scan", trigger="free").stitch == StitchConfig()
    assert load_config(profile="generic-line-scan").stitch is load_config(trigger="free").stitch is None
    with pytest.raises(ValueError, match="stitching needs trigger: free"):
        load_config(stitch={})


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([(1, 0), (2, 0), (3, 1), (4, 1)], ["1a", "1b", "2a", "2b"]),
        ([(1, 0), (2, 0), (4, 1), (5, 2), (6, 2)], ["1a", "1b", "2b", "3a", "3b"]),  # a lost frame
        ([(1, 0), (2, 0), (5, 2), (6, 2)], ["1a", "1b", "3a", "3b"]),  # a lost burst
        ([(1, 0), (2, 1), (3, 1), (4, 2), (5, 2)], ["1a", "2a", "2b", "3a", "3b"]),  # a missed exposure
        ([(1, 0), (2, 0), (3, 0), (4, 1), (5, 1)], ["1a", "1b", "2a", "3a", "3b"]),  # an extra exposure
    ],
)
def test_burst_assigns_views_by_counter_and_recovers_its_phase(frames, expected):
    assembler = BurstAssembler(view_count=2, window_s=0.1)
    parts = [part for counter, time in frames for part in assembler.add_frame(Frame(counter, time))]
    assert [f"{part.counter}{'ab'[part.view_index]}" for part in parts] == expected


def test_genicam_strips_are_stitched_through_a_belt_stop_and_a_lost_strip(create_device, open_test_camera):
    belt, images = generate_belt([(48, 80), (64, 112), (64, 48)])
    device, section = create_device(WIDTH, 32)
    section |= {"trigger": "free", "profile": "generic-line-scan", "stitch": CONFIG}
    camera = open_test_camera(**section)
    device.set_value("TriggerMode", "On", "FrameStart")  # lets the test pace the strips, as an encoder does
    stream, parts = PartStream(camera, create_assembler(CameraConfig(**section))), []
    for index, strip in enumerate(np.split(belt, len(belt) // 32)):
        device.send_trigger_edge(strip, device.get_value("TriggerSource", "FrameStart"), lost=index == 7)
        if index == 2:
            time.sleep(MIN_STALL_TIMEOUT_S + 0.1)
            assert stream.read_part(0.1) is None
        parts += filter(None, [stream.read_part(0.02)])
    while len(parts) < 3:
        parts.append(stream.read_part(30))
    assert get_outcomes(parts, images) == [0, ReasonCode.LOST_STRIP, 2]


def test_daemon_returns_stitched_parts_the_results_of_their_files(tmp_path):
    stitched_results, file_results = zip(
        *run_stitching_audit(tmp_path, 16, strips_per_second=40), strict=True
    )
    assert stitched_results == file_results
    assert {result.verdict for result in stitched_results} == {"pass", "reject"}
