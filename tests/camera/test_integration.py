"""The real daemon, acquiring from the simulated device through unmodified harvesters."""

import time
from contextlib import ExitStack

import cv2
import numpy as np
import pytest
import zmq

from linesvc.camera.image_quality_monitor import REFERENCE_PART_COUNT
from linesvc.cli.camera import reset_optics_reference
from linesvc.image_io import encode_png, find_images, read_image
from linesvc.ipc import encode_message, get_endpoint
from linesvc.ipc_messages import SelectRecipe, Trigger
from linesvc.reasons import ReasonCode
from linesvc.simulation.daemon import DaemonProcess
from linesvc.simulation.harness import create_isolated_config, merge_settings


@pytest.fixture(scope="module")
def tile_images(image_directory):
    """A good tile and a defective tile."""
    paths = find_images(image_directory)
    return read_image(paths[0]), read_image(paths[2])


@pytest.fixture
def start_daemon(create_device, model_path, tmp_path):
    """A function that returns a ready daemon, its device, and a function that sends PLC messages."""
    with ExitStack() as stack:

        def start_with_settings(has_noise=True, **settings):
            device, section = create_device(320, 240)
            if has_noise:
                device.enable_noise()
            defaults = {
                "workers": 1,
                "camera": {"fire_within_ms": 5000, "optics": {"enabled": False}},
                "recipe_defaults": {"deadline_ms": 20_000},
                "recipes": [{"number": 1, "model": model_path}],
                "outputs": {"modbus": {"enabled": False}},
                "recording": {"enabled": False},
                "web": {"enabled": False},
            }
            settings = merge_settings(defaults, settings)
            settings["camera"] |= {} if "replay" in settings["camera"] else section
            daemon = stack.enter_context(DaemonProcess(create_isolated_config(tmp_path / "data", **settings)))
            daemon.wait_until_ready()
            plc_socket = stack.enter_context(zmq.Context.instance().socket(zmq.DEALER))
            plc_socket.linger = 0
            plc_socket.connect(get_endpoint(daemon.config.data_dir))
            return daemon, device, lambda message: plc_socket.send(encode_message(message))

        yield start_with_settings


def get_outcomes(verdicts):
    """Return "pass", "reject" or, for an uninspected part, its reason code."""
    return [
        verdict.reason_code if verdict.verdict == "uninspected" else verdict.verdict for verdict in verdicts
    ]


def collect_verdicts(daemon, action, count=1):
    """Call `action`, and return the `count` verdicts that follow."""
    previous_count = len(daemon.verdicts)
    action()
    return daemon.wait_for_verdicts(previous_count + count)[previous_count:]


def inspect_images(daemon, device, *images):
    """Send a hardware trigger for each image, and return the verdicts."""
    return collect_verdicts(
        daemon, lambda: [device.send_trigger_edge(image) for image in images], len(images)
    )


def wait_until_not_ready(daemon, message, code):
    daemon.wait_until(lambda: message in (daemon.heartbeat.reason or ""))
    assert daemon.heartbeat.reason_code is code


def test_each_edge_yields_one_verdict_and_camera_recovers_from_faults(start_daemon, tile_images, model_path):
    good, defective = tile_images
    recipes = [{"number": 1, "model": model_path, "camera": {"Gain": 3}}]
    daemon, device, _ = start_daemon(recipes=recipes, camera={"settings": {"PixelFormat": "Mono12p"}})
    for image, fault in [(good, {}), (good, {"lost": True}), (defective, {}), (good, {"incomplete": True})]:
        device.send_trigger_edge(image, **fault)
    expected = ["pass", ReasonCode.LOST_FRAME, "reject", ReasonCode.INCOMPLETE_FRAME]
    assert get_outcomes(daemon.wait_for_verdicts(4)) == expected
    verdicts = collect_verdicts(
        daemon, lambda: (device.send_trigger_edge(good, busy=True), device.send_trigger_edge(defective)), 2
    )
    assert sorted(get_outcomes(verdicts)) == [ReasonCode.MISSED_TRIGGER, "reject"]

    for inject_fault, expected_message, clear_fault in [
        (device.disconnect, "test.cti lists none", device.power_cycle),
        (device.set_hung, "hung", lambda: device.set_hung(False)),
        (lambda: device.send_trigger_edge(good, leak_bytes=2 << 30), "leaks memory", lambda: None),
    ]:
        inject_fault()
        wait_until_not_ready(daemon, expected_message, ReasonCode.CAMERA_FAULT)
        clear_fault()
        daemon.wait_until_ready()
        values = [device.get_value(name) for name in ("Gain", "PixelFormat", "TriggerMode")]
        assert values == [3, "Mono12p", "On"]
        assert get_outcomes(inspect_images(daemon, device, defective, good)) == ["reject", "pass"]


def test_lost_and_bouncing_edges_do_not_misassign_verdicts(start_daemon, tile_images):
    daemon, device, send_message = start_daemon(plc_count={"enabled": True, "window_ms": 120})
    is_good_by_plc_id = {}

    def send_part(is_good, camera_edge_count=1, plc_edge_count=1, **fault):
        """Return whether the part passed."""
        for _ in range(camera_edge_count):
            device.send_trigger_edge(tile_images[not is_good], **fault)
        for _ in range(plc_edge_count):
            is_good_by_plc_id[len(is_good_by_plc_id) + 1] = is_good
            send_message(Trigger(plc_id=len(is_good_by_plc_id), timestamp=time.monotonic()))
        time.sleep(0.3)
        if not plc_edge_count:
            return False
        plc_id = len(is_good_by_plc_id)
        daemon.wait_until(lambda: any(verdict.plc_id == plc_id for verdict in daemon.verdicts))
        return any(verdict.plc_id == plc_id and verdict.verdict == "pass" for verdict in daemon.verdicts)

    assert not send_part(True)  # the counts are not synchronised yet
    for fault in [
        {"camera_edge_count": 0},
        {"plc_edge_count": 0},
        {"camera_edge_count": 2},
        {"plc_edge_count": 2},
        {"lost": True},
    ]:
        assert any(send_part(True) for _ in range(20))
        send_part(True, **fault)
        assert not send_part(False)  # it would pass if matched with the previous part's frame
    assert any(send_part(True) for _ in range(20))
    assert all(is_good_by_plc_id[verdict.plc_id] for verdict in daemon.verdicts if verdict.verdict == "pass")


def test_late_frame_is_not_assigned_to_next_software_trigger(start_daemon, tile_images):
    good, defective = tile_images
    daemon, device, send_message = start_daemon(camera={"trigger": "software", "frame_timeout_ms": 700})

    def send_trigger(plc_id, age_s=0):
        send_message(Trigger(plc_id=plc_id, timestamp=time.monotonic() - age_s))

    frames = [(good, {}), (good, {"delay_s": 0.9}), (defective, {}), (good, {"incomplete": True}), (good, {})]
    for plc_id, (image, fault) in enumerate(frames, 501):
        device.queue_frame(image, **fault)
        send_trigger(plc_id)
    verdicts = daemon.wait_for_verdicts(5)
    expected = ["pass", ReasonCode.MISSED_TRIGGER, "reject", ReasonCode.INCOMPLETE_FRAME, "pass"]
    assert get_outcomes(verdicts) == expected
    assert verdicts[1].reason == "missed trigger: no frame within camera.frame_timeout_ms (700)"
    assert [verdict.plc_id for verdict in verdicts] == [501, 502, 503, 504, 505]

    device.set_scene(defective)
    device.send_trigger_edge(good, "Software")  # an unrequested frame
    time.sleep(0.3)
    assert get_outcomes(collect_verdicts(daemon, lambda: send_trigger(506))) == ["reject"]
    verdicts = collect_verdicts(daemon, lambda: send_trigger(507, age_s=6))
    assert get_outcomes(verdicts) == [ReasonCode.MISSED_TRIGGER]

    for plc_id in (508, 509, 510):
        device.queue_frame(lost=True)
        send_trigger(plc_id)
    wait_until_not_ready(daemon, "3 consecutive triggers produced no frame", ReasonCode.CAMERA_FAULT)


def test_recipe_change_applies_settings_and_invalidates_unsettled_frame(
    start_daemon, tile_images, model_path
):
    good = tile_images[0]
    recipes = [
        {"number": number, "model": model_path, "camera": settings}
        for number, settings in {1: {}, 2: {"ExposureTime": 1010}, 3: {"Gain": 99}}.items()
    ]
    outputs = {"wire": {"enabled": True, "window_ms": [0, 5000]}}
    daemon, device, send_message = start_daemon(recipes=recipes, camera={"settle_ms": 1500}, outputs=outputs)
    daemon.wait_until(lambda: "Line2" in {line for line, _, _ in device.get_pulses()})  # READY

    send_message(SelectRecipe(number=2))
    daemon.wait_until(lambda: device.get_value("ExposureTime") == 1010)
    (verdict,) = inspect_images(daemon, device, good)
    assert verdict.reason_code is ReasonCode.CAMERA_SETTINGS_CHANGED
    assert "camera.settle_ms (1500)" in verdict.reason
    time.sleep(1.6)
    (verdict,) = inspect_images(daemon, device, good)
    assert (verdict.verdict, verdict.recipe) == ("pass", 2)

    send_message(SelectRecipe(number=3))
    wait_until_not_ready(daemon, "Gain cannot be 99; it takes 0 to 24", ReasonCode.CAMERA_SETTING_REJECTED)
    assert inspect_images(daemon, device, good)[0].verdict == "uninspected"
    send_message(SelectRecipe(number=1))
    daemon.wait_until_ready()
    assert device.get_value("ExposureTime") == 1000


def test_defocus_warns_then_stops_inspection_until_reference_reset(start_daemon, tile_images, tmp_path):
    daemon, device, _ = start_daemon(camera={"optics": {"enabled": True}})
    sharp, blurred = tile_images[0], cv2.GaussianBlur(tile_images[0], (0, 0), 3)

    def inspect_repeatedly(image, count):
        return get_outcomes(
            verdict for _ in range(count) for verdict in inspect_images(daemon, device, image)
        )

    assert "pass" not in inspect_repeatedly(blurred, REFERENCE_PART_COUNT + 1)  # these are no reference
    assert set(inspect_repeatedly(sharp, REFERENCE_PART_COUNT)) == {"pass"}
    assert ReasonCode.OPTICS_FAULT not in inspect_repeatedly(blurred, 13)
    daemon.wait_until(lambda: "sharpness" in daemon.heartbeat.alarms.get("optics", ""))
    assert daemon.heartbeat.alarm_codes["optics"] is ReasonCode.OPTICS_WARNING
    assert inspect_repeatedly(blurred, 6)[-3:] == [ReasonCode.OPTICS_FAULT] * 3
    time.sleep(0.5)  # for the background write of the fault
    (config_path := tmp_path / "line.yaml").write_text(f"data_dir: {daemon.config.data_dir}")
    reset_optics_reference(config_path)
    daemon.wait_until(lambda: "optics" not in daemon.heartbeat.alarms)
    assert inspect_repeatedly(sharp, 2) == ["pass", "pass"]


def test_frozen_camera_and_uncounted_part_do_not_pass_under_default_settings(start_daemon, tile_images):
    daemon, device, send_message = start_daemon(has_noise=False)
    assert get_outcomes(inspect_images(daemon, device, *[tile_images[0]] * 2)) == [
        "pass",
        ReasonCode.CAMERA_FROZEN,
    ]
    device.enable_noise()
    (verdict,) = collect_verdicts(daemon, lambda: send_message(Trigger(plc_id=1, timestamp=time.monotonic())))
    assert (verdict.plc_id, verdict.reason_code) == (1, ReasonCode.COUNT_MISMATCH)
    time.sleep(0.3)  # an earlier frame would belong to that count
    assert get_outcomes(inspect_images(daemon, device, tile_images[0])) == [ReasonCode.COUNT_MISMATCH]


def test_free_run_inspects_each_part_once(start_daemon, tmp_path):
    from linesvc.simulation.tiles import Product
    from linesvc.training.dataset import read_dataset
    from linesvc.training.trainer import train_inspector

    product, model_path = Product(320, 240, vein_strength=0.5, on_belt=True), tmp_path / "belt.model"
    samples = read_dataset(product.write_dataset(tmp_path / "training", good_count=12))
    train_inspector(samples, "linesvc").inspector.save(model_path)
    images = [
        product.generate_tile(100 + index, "dot" if index == 1 else None, size=16).image for index in range(3)
    ]
    empty_belt = np.tile(images[0][:4], (60, 1))
    belt = np.vstack([empty_belt, *reversed(images), empty_belt])
    (frame_directory := tmp_path / "frames").mkdir()
    for number, top in enumerate(range(len(belt) - 240, -1, -12)):
        (frame_directory / f"{number:03}.png").write_bytes(encode_png(belt[top : top + 240]))
    camera = {"trigger": "free", "replay": {"folder": frame_directory, "rate": 100}}
    daemon, _, _ = start_daemon(camera=camera, recipes=[{"number": 1, "model": model_path}])
    assert get_outcomes(daemon.wait_for_verdicts(6)[:6]) == ["pass", "reject", "pass"] * 2
