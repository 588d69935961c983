"""GenICam settings and faults, through unmodified harvesters."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from linesvc.camera.base import CameraSettingError
from linesvc.camera.genicam import FrameCounter
from linesvc.errors import CameraError
from linesvc.reasons import ReasonCode

TEST_IMAGE = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)


@pytest.fixture
def start_camera(create_device, open_test_camera):
    def open_and_start(**config):
        device, section = create_device()
        camera = open_test_camera(**section, **config)
        camera.start()
        return device, camera

    return open_and_start


def grab_counters_and_codes(camera, count):
    frames = [camera.grab_frame(30) for _ in range(count)]
    return [(frame.counter, frame.fault and frame.fault.code) for frame in frames]


@pytest.mark.parametrize("name", ["Mono8", "Mono10Packed", "Mono12p", "Mono16", "RGB8", "BayerGR12Packed"])
def test_padded_rows_of_odd_width_decode_correctly(create_device, open_test_camera, name):
    device, section = create_device(61, 47)
    device.set_row_padding(6)
    camera = open_test_camera(**section, settings={"PixelFormat": name})
    camera.start()
    scene = (
        TEST_IMAGE[:47, :61] if name.startswith("Mono") else np.full((47, 61, 3), (10, 120, 240), np.uint8)
    )
    device.send_trigger_edge(scene)
    image = camera.grab_frame(30).image
    assert np.array_equal(image, scene if image.itemsize == 1 else scene.astype(np.uint16) << 8)


def test_faulty_frames_advance_counter(start_camera):
    device, camera = start_camera()
    for fault in [{}, {"incomplete": True}, {"lost": True}, {}, {"truncated_bytes": 9}, {"repeat": True}, {}]:
        device.send_trigger_edge(**fault)
    assert grab_counters_and_codes(camera, 6) == [
        (1, None),
        (2, ReasonCode.INCOMPLETE_FRAME),
        (4, None),
        (5, ReasonCode.INCOMPLETE_FRAME),
        (6, ReasonCode.REPEATED_FRAME),
        (7, None),
    ]


def test_buffer_exhaustion_leaves_counter_gap(start_camera):
    device, camera = start_camera(buffers=3)
    for _ in range(8):
        device.send_trigger_edge()
    time.sleep(0.5)
    assert grab_counters_and_codes(camera, 3) == [(1, None), (2, None), (3, None)]
    device.send_trigger_edge()
    assert camera.grab_frame(30).counter == 9


def test_undecodable_frames_release_their_buffers(start_camera):
    device, camera = start_camera(buffers=3, settings={"PixelFormat": "YUV422_8"})
    for number in range(1, 8):
        device.send_trigger_edge()
        frame = camera.grab_frame(30)
        assert (frame.counter, frame.fault.code) == (number, ReasonCode.UNDECODABLE_FRAME)
        assert frame.fault.message.startswith("cannot decode YUV422_8")


def test_16_bit_frame_id_wraps_without_gap(start_camera):
    device, camera = start_camera()
    device.set_first_frame_id(65534)
    camera.start()
    for lost in (False, False, False, True, False):
        device.send_trigger_edge(lost=lost)
    assert [counter for counter, _ in grab_counters_and_codes(camera, 4)] == [1, 2, 3, 5]


@pytest.mark.parametrize(
    ("frame_ids", "expected_counts"),
    [([0, 1, 3], [1, 2, 4]), ([65535, 0, 1], [1, 2, 3]), ([65534, 2], [1, 4]), ([65535, 65536], [1, 2])],
)
def test_frame_counter_converts_frame_ids(frame_ids, expected_counts):
    counter = FrameCounter()
    assert [counter.add_frame_id(frame_id) and counter.value for frame_id in frame_ids] == expected_counts


def test_queued_frame_has_earliest_possible_arrival_time(start_camera):
    device, camera = start_camera()
    assert camera.grab_frame(0.01) is None
    trigger_time = device.send_trigger_edge()
    time.sleep(0.4)
    assert camera.grab_frame(30).arrival_time < trigger_time + 0.1


def test_missed_triggers_are_counted(start_camera):
    device, camera = start_camera()
    device.send_trigger_edge(busy=True)
    device.send_trigger_edge(busy=True)
    assert (camera.read_missed_trigger_count(), camera.read_missed_trigger_count()) == (2, 0)


def test_open_resets_leftover_settings(create_device, open_test_camera):
    device, section = create_device()
    for name, value in {"TLParamsLocked": 1, "Width": 16, "OffsetX": 40, "ReverseX": 1}.items():
        device.set_value(name, value)
    open_test_camera(
        **section, trigger_line="Line3", settings={"Width": 48.0, "OffsetX": "8", "ExposureTime": 1234}
    )
    names = (
        "Width",
        "OffsetX",
        "ReverseX",
        "ExposureTime",
        "TriggerSource",
        "TriggerActivation",
        "TriggerMode",
    )
    assert [device.get_value(name) for name in names] == [48, 8, False, 1230, "Line3", "RisingEdge", "On"]


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"Width": 50}, "Width cannot be 50; it takes 8 to 64 in steps of 4"),
        ({"Width": 48.5}, "Width cannot be 48.5"),
        ({"Width": 10**30}, "Width cannot be 1000"),
        ({"Gain": 30}, "Gain cannot be 30; it takes 0 to 24"),
        ({"Gain": "loud"}, "Gain cannot be 'loud'; it takes 0 to 24"),
        ({"ReverseX": "maybe"}, "it takes true, false"),
        ({"ExposureAuto": "Once"}, "it takes Continuous, Off"),
        ({"exposuretime": 100}, "no exposuretime; did you mean ExposureTime"),
        ({"TriggerSoftware": 1}, "it takes execute"),
        ({"OffsetX": 8}, "OffsetX cannot be 8.*the camera rejects the value"),
        ({"Gamma": 2}, "Gamma was set to 2 but reads 1.0"),
        (
            {"Width": 64, "BinningHorizontal": 2},
            "Width was set to 64 but reads 32, changed by a later setting",
        ),
    ],
)
def test_rejected_setting_names_node_and_allowed_values(
    create_device, open_test_camera, settings, expected_message
):
    _, section = create_device()
    with pytest.raises(CameraSettingError, match=expected_message):
        open_test_camera(**section, settings=settings)
    open_test_camera(**section)


def test_apply_settings_undoes_previous_recipe(start_camera):
    device, camera = start_camera(settings={"Gain": 2})

    def read_state():
        return [
            device.get_value("Gain"),
            *(device.get_value("BalanceRatio", colour) for colour in ("Red", "Blue")),
        ]

    red_settings = [("BalanceRatioSelector", "Red"), ("BalanceRatio", 1.5)]
    assert not camera.apply_settings(
        [("Gain", 6), *red_settings, ("BalanceRatioSelector", "Blue"), ("BalanceRatio", 2)]
    )
    assert read_state() == [6, 1.5, 2]
    with pytest.raises(CameraSettingError):
        camera.apply_settings([*red_settings, ("Gain", 99)])
    assert not camera.apply_settings([])
    assert read_state() == [2, 1, 1]


def test_locked_setting_stops_stream(start_camera):
    device, camera = start_camera()
    for settings, width in [([("Width", 32)], 32), ([], 64)]:
        assert camera.apply_settings(settings)
        camera.start()
        device.send_trigger_edge(TEST_IMAGE)
        assert np.array_equal(camera.grab_frame(30).image, TEST_IMAGE[:, :width])
        camera.check_connection()


def test_output_pulses_are_timed_by_camera(start_camera):
    device, camera = start_camera(enable_outputs=True)
    for output, width in [("pass", 20), ("ready", 50), ("pass", 20), ("pass", 5)]:
        camera.pulse_output(output, width)
    assert [(line, width_ms) for line, _, width_ms in device.get_pulses()] == [
        ("Line1", 20),
        ("Line2", 50),
        ("Line1", 20),
        ("Line1", 5),
    ]


def test_outputs_require_profile_with_timed_output(start_camera):
    with pytest.raises(CameraSettingError, match="no timed output"):
        start_camera(enable_outputs=True, profile="daheng")


def test_line_scan_uses_encoder_and_frame_trigger(start_camera):
    device, camera = start_camera(profile="generic-line-scan")
    assert [device.get_value(name, "LineStart") for name in ("TriggerMode", "TriggerSource")] == [
        "On",
        "Encoder0",
    ]
    device.send_trigger_edge(TEST_IMAGE, "Line2")
    assert np.array_equal(camera.grab_frame(30).image, TEST_IMAGE)


def test_disconnection_is_detected_and_camera_reopens(create_device, open_test_camera):
    device, section = create_device()
    camera = open_test_camera(**section)
    camera.start()
    device.disconnect()
    assert camera.grab_frame(0.01) is None
    for operation in (
        camera.check_connection,
        camera.check_connection,
        camera.check_connection,
        lambda: camera.apply_settings([("Gain", 1)]),
    ):
        with pytest.raises(CameraError, match="the camera is disconnected") as error_info:
            operation()
        assert not isinstance(error_info.value, CameraSettingError)
    camera.close()
    with pytest.raises(CameraError, match=r"no camera: test\.cti lists none"):
        open_test_camera(**section)
    device.power_cycle()
    open_test_camera(**section).check_connection()


def test_restart_between_connection_checks_is_detected(start_camera):
    device, camera = start_camera()
    device.power_cycle()
    with pytest.raises(CameraError, match="lost its settings: TriggerMode is Off"):
        for _ in range(3):
            camera.check_connection()


def test_stalled_free_run_is_detected(open_test_camera, viky_producer_path):
    camera = open_test_camera(producer=viky_producer_path, serial=0, trigger="free", buffers=3)
    camera.start()
    camera.nodes.write_value("AcquisitionStop", "execute")
    with pytest.raises(CameraError, match="no frame for"):
        while camera.grab_frame(30):
            pass


def test_open_error_tolerates_non_utf8_message(create_device, open_test_camera):
    device, section = create_device()
    device.reject_open("\u8bbe\u5907 busy".encode("gbk"))
    with pytest.raises(CameraError, match=r"cannot open camera 0042 .*another program.* busy"):
        open_test_camera(**section)


def test_camera_is_selected_by_serial_from_search_path(
    create_device, open_test_camera, viky_producer_path, tmp_path, monkeypatch
):
    _, section = create_device()
    (tmp_path / "broken.cti").write_text("no library")
    directories = tmp_path, viky_producer_path.parent, section["producer"].removesuffix("test.cti")
    with pytest.raises(CameraError, match="no GenTL producer"):
        open_test_camera()
    with pytest.raises(CameraError, match="is not a file"):
        open_test_camera(producer=tmp_path / "absent.cti")
    monkeypatch.setenv("GENICAM_GENTL64_PATH", ":".join(map(str, directories)))
    with pytest.raises(CameraError, match=r"set camera\.serial to one of 0, 1, 2, 0042"):
        open_test_camera()
    with pytest.raises(
        CameraError, match=r"serial 7: cannot use .*broken.*lists 0, 1, 2; test\.cti lists 0042"
    ):
        open_test_camera(serial=7)
    assert open_test_camera(serial=42).device.serial == "0042"


def test_sigint_handler_and_warning_filters_are_unchanged(start_camera):
    handler = signal.getsignal(signal.SIGINT)
    start_camera()
    assert signal.getsignal(signal.SIGINT) is handler
    script = "import warnings as w, linesvc.camera.genicam; assert all(f[0] != 'once' for f in w.filters)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
