import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linesvc.camera.assembly import PartStream, create_assembler
from linesvc.camera.assembly.base import PartFrame
from linesvc.camera.assembly.free_run import FreeRunAssembler
from linesvc.camera.base import Frame
from linesvc.config.camera import CameraConfig, FreeRunConfig
from linesvc.errors import CameraError
from linesvc.reasons import Reason, ReasonCode

FRAME_LENGTH, BELT_LEVEL = 300, 30
QUARTER_TURNS = {"down": 0, "right": 1, "up": 2, "left": 3}


def render_belt(part_count, length, gap, belt_level=BELT_LEVEL):
    """Return an image of the whole belt, with the first part at the bottom. Part n has the level 100 + n."""
    image = np.full((2 * FRAME_LENGTH + part_count * (length + gap) + 10, 100), belt_level, np.uint8)
    for index in range(part_count):
        bottom = len(image) - FRAME_LENGTH - index * (length + gap)
        image[bottom - length : bottom, 15:85] = 100 + index
    return image


def crop_frame(belt, position):
    return belt[len(belt) - FRAME_LENGTH - position :][:FRAME_LENGTH]


def get_uniform_positions(belt, step):
    return range(0, len(belt) - FRAME_LENGTH, step)


def count_rows_by_part(image):
    levels, counts = np.unique(image[(image >= 100) & (image < 200)], return_counts=True)
    return dict(zip((levels - 100).tolist(), (counts // 70).tolist(), strict=True))


def assemble_parts(belt, positions, travel="down", lost_counters=(), configured_travel=None):
    """Return each emitted part's reason code, or its `count_rows_by_part`."""
    assembler, parts = FreeRunAssembler(FreeRunConfig(travel=configured_travel or travel)), []
    for counter, position in enumerate(positions, 1):
        if counter not in lost_counters:
            image = np.ascontiguousarray(np.rot90(crop_frame(belt, position), QUARTER_TURNS[travel]))
            parts += assembler.add_frame(Frame(counter, 0.0, image))
    assert [part.counter for part in parts] == list(range(1, len(parts) + 1))
    return [part.fault.code if part.fault else count_rows_by_part(part.image) for part in parts]


@pytest.mark.parametrize("trigger", ["hardware", "software"])
def test_triggered_assembler_preserves_counters_images_and_faults(trigger):
    assembler = create_assembler(CameraConfig(trigger=trigger))
    image, fault = np.zeros((4, 4), np.uint8), Reason(ReasonCode.INCOMPLETE_FRAME, "incomplete frame")
    (part,) = assembler.add_frame(Frame(1, 0.5, image))
    assert (part.counter, part.arrival_time, part.image is image) == (1, 0.5, True)
    assert assembler.add_frame(Frame(4, 0.7, fault=fault)) == [PartFrame(4, 0.7, fault=fault)]


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_each_part_is_emitted_once_complete_and_isolated_for_any_belt_motion(data):
    length, gap = data.draw(st.integers(60, 230)), data.draw(st.integers(6, 400))
    max_step = min(length // 2 - 1, (FRAME_LENGTH - length) // 2)
    steps = data.draw(st.lists(st.integers(-3, max_step), min_size=1, max_size=30))
    belt = render_belt(5, length, gap, data.draw(st.sampled_from([BELT_LEVEL, 240])))
    positions = np.cumsum(np.resize([0, max_step, max_step, max_step, *steps], 5000))
    positions = positions[: np.argmax(positions > len(belt) - FRAME_LENGTH)].clip(0).tolist()
    parts = assemble_parts(belt, positions, data.draw(st.sampled_from(list(QUARTER_TURNS))))
    assert parts == [{index: length} for index in range(5)]


def test_short_frame_loss_is_tolerated_and_long_loss_is_reported():
    belt = render_belt(4, 200, 100)
    positions, parts = get_uniform_positions(belt, 20), [{index: 200} for index in range(4)]
    assert assemble_parts(belt, positions, lost_counters={12, 13, 27, 40}) == parts
    parts[1] = ReasonCode.LOST_FRAME
    assert assemble_parts(belt, positions, lost_counters=range(19, 41)) == parts


def test_part_longer_than_frame_is_reported_once():
    belt = render_belt(3, 340, 100)
    assert assemble_parts(belt, get_uniform_positions(belt, 20)) == [ReasonCode.PART_CUT_OFF] * 3


def test_wrong_travel_direction_yields_only_faults():
    belt = render_belt(3, 200, 150)
    parts = assemble_parts(belt, get_uniform_positions(belt, 20), configured_travel="up")
    assert parts == [ReasonCode.PART_CUT_OFF] * 3


def test_part_past_centre_at_stream_start_is_reported_lost():
    belt = render_belt(2, 200, 150)
    assert assemble_parts(belt, range(260, len(belt) - FRAME_LENGTH, 20)) == [ReasonCode.LOST_FRAME, {1: 200}]


def test_noise_debris_and_crack_create_no_extra_parts():
    belt = render_belt(1, 200, 300)
    belt[50:56, 20:80] = belt[200:260, 40:45] = 220
    belt[-400] = BELT_LEVEL
    is_belt = belt == BELT_LEVEL
    belt[is_belt] = np.random.default_rng(0).normal(BELT_LEVEL, 5, belt.shape)[is_belt].clip(0)
    assert assemble_parts(belt, get_uniform_positions(belt, 15)) == [{0: 199}]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_part_differing_only_in_colour_is_detected(dtype):
    is_belt = render_belt(1, 200, 100)[..., None] == BELT_LEVEL
    belt = np.where(is_belt, (60, 120, 60), (60, 60, 120)).astype(dtype)
    belt *= np.iinfo(dtype).max // 255
    assembler = FreeRunAssembler(FreeRunConfig())
    images = [crop_frame(belt, position) for position in get_uniform_positions(belt, 25)]
    frames = [Frame(counter, 0.0, image) for counter, image in enumerate(images, 1)]
    (part,) = (part for frame in frames for part in assembler.add_frame(frame))
    assert np.array_equal(part.image, images[10])


def test_consecutive_bad_frames_raise_camera_error(create_device, open_test_camera):
    camera = open_test_camera(
        **create_device()[1], trigger="free", settings={"PixelFormat": "YUV422_8"}, frame_timeout_ms=30_000
    )
    stream = PartStream(camera, FreeRunAssembler(FreeRunConfig()))
    with pytest.raises(CameraError, match="20 consecutive bad frames: cannot decode YUV422_8"):
        stream.read_part(60)
