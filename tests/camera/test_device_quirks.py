"""Behaviour of real cameras and producers, reproduced with the test producer."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from linesvc.camera.base import CameraSettingError
from linesvc.errors import CameraError

TEST_IMAGE = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)


@pytest.mark.parametrize(
    "quirks", [["gbk-errors", "no-module-xml"], ["no-buffer-layout"], ["gbk-errors", "no-buffer-layout"]]
)
def test_frames_arrive_despite_producer_quirks(create_device, open_test_camera, quirks):
    device, section = create_device()
    for quirk in quirks:
        device.enable_producer_quirk(quirk)
    camera = open_test_camera(**section)
    for width in 64, 32:
        camera.apply_settings([("Width", width)])
        camera.start()
        assert camera.grab_frame(0.01) is None
        device.send_trigger_edge(TEST_IMAGE)
        assert np.array_equal(camera.grab_frame(30).image, TEST_IMAGE[:, :width])


@pytest.mark.parametrize("profile", ["generic", "generic-line-scan"])
@pytest.mark.parametrize("mode", ["On", "Off"])
def test_trigger_source_is_set_in_either_required_order(create_device, open_test_camera, profile, mode):
    device, section = create_device()
    device.require_trigger_mode_for_source(mode)
    open_test_camera(**section, profile=profile, trigger_line="Line3")
    assert [device.get_value(name, "FrameStart") for name in ("TriggerMode", "TriggerSource")] == [
        "On",
        "Line3",
    ]


def test_discovery_error_is_reported(create_device, open_test_camera):
    device, section = create_device()
    device.enable_producer_quirk("no-permission")
    with pytest.raises(CameraError, match=r"lists none .*permission denied"):
        open_test_camera(**section)


def test_simulator_on_search_path_is_skipped(
    create_device, open_test_camera, viky_producer_path, monkeypatch
):
    _, section = create_device()
    directory = Path(section["producer"]).parent
    shutil.copy(viky_producer_path, directory / "VimbaCameraSimulatorTL.cti")
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(directory))
    assert open_test_camera().device.serial == "0042"


def test_backward_clock_step_does_not_block_grab_frame(create_device, open_test_camera, monkeypatch):
    camera = open_test_camera(**create_device()[1])
    camera.start()
    wall_times = iter(range(10**9, 10**9 - 100, -1))  # its exhaustion fails a wait on the wall clock
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: next(wall_times))
        assert camera.grab_frame(0.01) is None


@pytest.mark.parametrize(
    ("address", "settings", "expected_size"),
    [(0x7F000001, {}, 8228), (0, {}, 4004), (0x7F000001, {"GevSCPSPacketSize": 1404}, 1404)],
    ids=["route MTU", "negotiated", "configured"],
)
def test_packet_size_is_set_after_factory_reset(
    create_device, open_test_camera, address, settings, expected_size
):
    device, section = create_device()
    device.set_value("GevCurrentIPAddress", address)
    device.set_value("GevSCPSPacketSize", 4004)
    open_test_camera(**section, settings=settings)
    assert device.get_value("GevSCPSPacketSize") == expected_size


def test_absent_missed_trigger_counter_is_reported(create_device, open_test_camera):
    for profile, is_reported in ("generic", False), ("daheng", True):
        notes = open_test_camera(**create_device()[1], profile=profile).describe()
        assert any("missed triggers" in note for note in notes) == is_reported


def test_user_set_in_recipe_does_not_undo_output_setup(create_device, open_test_camera):
    device, section = create_device()
    device.set_factory_value("LineSource", "ExposureActive", "Line1")
    camera = open_test_camera(**section, enable_outputs=True)
    camera.pulse_output("pass", 20)
    with pytest.raises(CameraSettingError):
        camera.apply_settings([("UserSetLoad", "execute"), ("Gain", 99)])
    camera.pulse_output("pass", 20)
    assert [(line, width_ms) for line, _, width_ms in device.get_pulses()] == [("Line1", 20)] * 2


def test_stitching_camera_tolerates_stopped_belt(create_device, open_test_camera, monkeypatch):
    monkeypatch.setattr("linesvc.camera.genicam.MIN_STALL_TIMEOUT_S", 0)
    device, section = create_device()
    camera = open_test_camera(
        **section, profile="generic-line-scan", trigger="free", stitch={}, frame_timeout_ms=1
    )
    assert [device.get_value("TriggerMode", trigger) for trigger in ("LineStart", "FrameStart")] == [
        "On",
        "Off",
    ]
    device.set_value("TriggerMode", "On", "FrameStart")  # so that no strip arrives
    camera.start()
    assert camera.grab_frame(0.05) is None
