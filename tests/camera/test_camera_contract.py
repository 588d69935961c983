"""The `Camera` contract, tested on all_cameras implementation."""

import time

import numpy as np
import pytest

from linesvc.image_io import encode_png

WIDTH, HEIGHT = 120, 100


def generate_images(count):
    return np.random.default_rng(1).integers(0, 256, (count, HEIGHT, WIDTH), np.uint8)


@pytest.fixture
def section(request, tmp_path):
    """A config's `camera` section. Software triggers yield `generate_images(3)` in order."""
    if request.param == "viky":
        settings = {"Width": WIDTH, "Height": HEIGHT, "PixelFormat": "Mono8", "AcquisitionFrameRate": 50}
        return {
            "producer": request.getfixturevalue("viky_producer_path"),
            "serial": 1,
            "settings": settings,
            "buffers": 8,
        }
    if request.param == "replay":
        for number, image in enumerate(generate_images(3)):
            (tmp_path / f"{number}.png").write_bytes(encode_png(image))
        return {"replay": {"folder": tmp_path, "rate": 50}}
    device, section = request.getfixturevalue("create_device")(WIDTH, HEIGHT)
    device.set_scene(generate_images(1)[0])
    for image in generate_images(3):
        device.queue_frame(image)
    return section


all_cameras = pytest.mark.parametrize("section", ["replay", "producer", "viky"], indirect=True)
triggerable_cameras = pytest.mark.parametrize("section", ["replay", "producer"], indirect=True)


@all_cameras
def test_frame_counter_restarts_at_one(open_test_camera, section):
    camera = open_test_camera(**section, trigger="free", frame_timeout_ms=30_000)
    for _ in range(2):
        start_time = time.monotonic()
        camera.start()
        frames = [camera.grab_frame(30) for _ in range(4)]
        assert [frame.counter for frame in frames] == [1, 2, 3, 4]
        timestamps = [start_time, *(frame.arrival_time for frame in frames), time.monotonic()]
        assert timestamps == sorted(timestamps)
        assert (frames[-1].image.shape, frames[-1].image.dtype) == ((HEIGHT, WIDTH), np.uint8)
        assert frames[-1].image.std() > 0
        camera.check_connection()


@all_cameras
def test_camera_reopens_after_repeated_close(open_test_camera, section):
    for _ in range(2):
        camera = open_test_camera(**section, trigger="free", frame_timeout_ms=30_000)
        camera.start()
        assert camera.grab_frame(30).fault is None
        camera.close()
        camera.close()


@triggerable_cameras
def test_each_software_trigger_yields_exactly_one_frame(open_test_camera, section):
    camera = open_test_camera(**section, trigger="software")
    camera.start()
    for number, image in enumerate(generate_images(3), 1):
        assert camera.grab_frame(0) is None
        assert camera.grab_frame(0.02) is None
        camera.execute_software_trigger()
        frame = camera.grab_frame(30)
        assert frame.counter == number
        assert np.array_equal(frame.image, image)


@triggerable_cameras
def test_start_discards_queued_frames(open_test_camera, section):
    camera = open_test_camera(**section, trigger="software")
    camera.start()
    camera.execute_software_trigger()
    time.sleep(0.2)
    camera.start()
    assert camera.grab_frame(0.05) is None
