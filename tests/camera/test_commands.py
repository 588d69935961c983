import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml

from linesvc.camera.self_test import run_camera_self_test
from linesvc.cli import main, support
from linesvc.config import Config
from linesvc.errors import CameraError, LinesvcError
from linesvc.image_io import read_image
from linesvc.storage.recipes import RecipeStore
from tests.camera.scenes import generate_vignetting, render_chessboard, render_part
from tests.support import wait_until


@pytest.fixture
def device_and_section(create_device):
    return create_device(480, 400)


@pytest.fixture
def device(device_and_section):
    return device_and_section[0]


@pytest.fixture
def write_config(device_and_section, tmp_path):
    """A function that writes a config file for `device`, and returns its path."""

    def write_yaml(recipes=({"number": 7, "model": "untrained.model"},), **camera):
        section = device_and_section[1] | {"trigger": "software"} | camera
        content = yaml.safe_dump({"camera": section, "recipes": list(recipes)}, sort_keys=False)
        (config_path := tmp_path / "line.yaml").write_text(content)
        return config_path

    return write_yaml


@pytest.fixture
def run_command(monkeypatch, capsys):
    def invoke_cli(*arguments):
        monkeypatch.setattr("sys.argv", ["linesvc", "camera", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, "".join(capsys.readouterr())

    return invoke_cli


def test_list_prints_cameras_of_producer(run_command, viky_producer_path, create_device):
    exit_code, output = run_command("list", "--producer", viky_producer_path)
    assert (exit_code, output.count("  serial ")) == (0, 3)
    device, section = create_device()
    device.disconnect()
    assert run_command("list", "--producer", section["producer"]) == (
        1,
        f"{section['producer']}\n  no camera\n",
    )


def test_features_lists_nodes_despite_rejected_setting(run_command, write_config):
    exit_code, output = run_command("features", write_config(settings={"Width": 400, "Gain": 99}), "width")
    assert exit_code == 2
    assert " ".join(output.split()).startswith(
        "Root Width 400 8 to 480 in steps of 4 linesvc: Gain cannot be 99"
    )


def test_snap_applies_recipe_settings_and_does_not_overwrite_files(
    run_command, device, write_config, tmp_path
):
    device.set_scene(render_chessboard(0))
    config_path = write_config([{"number": 7, "camera": {"ExposureTime": 2000}}])
    for _ in range(2):
        exit_code, output = run_command("snap", config_path, "--out", tmp_path / "good", "--count", 2)
        assert (exit_code, output.count("too bright")) == (0, 2)
    image_paths = sorted((tmp_path / "good").iterdir())
    assert len(image_paths) == 4
    assert np.array_equal(read_image(image_paths[3]), np.minimum(255, 2 * render_chessboard(0).astype(int)))
    device.queue_frame(incomplete=True)
    assert run_command("snap", config_path)[0] == 1


def test_snap_times_out_without_trigger_unless_immediate(run_command, write_config):
    config_path = write_config(trigger="hardware")
    assert run_command("snap", config_path, "--wait", 0.1) == (
        2,
        "linesvc: no frame within 0.1 s: check the trigger wiring\n",
    )
    assert "480 x 400  focus 0.0  mean 50%" in run_command("snap", config_path, "--now")[1]


def test_calibrate_stores_scale_and_flat_field_with_recipe(run_command, device, write_config, tmp_path):
    config_path, store = write_config(), RecipeStore(tmp_path / "linesvc-data")
    for scene, option, size, expected_scale in [
        (render_chessboard(3), "--chessboard", 6, 0.2),
        (render_part(3), "--part", "600 X 400mm", 2),
    ]:
        device.set_scene(scene)
        assert run_command("calibrate", config_path, option, size)[0] == 0
        assert store.get_recipe(7).mm_per_pixel == pytest.approx(expected_scale, rel=0.003)
    device.set_scene((200 * generate_vignetting(480, 400)).round().astype(np.uint8))
    for _ in range(2):  # the second calibration must not apply the first
        assert run_command("calibrate", config_path, "--flat")[0] == 0
    run_command("snap", config_path, "--out", tmp_path / "corrected")
    assert np.abs(read_image(tmp_path / "corrected" / "00001.png") - 200.0).max() <= 4
    assert store.get_recipe(7).mm_per_pixel == pytest.approx(2, rel=0.003)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ([], "give one of"),
        (["--part", "600"], "not a size in mm"),
        (["--chessboard", "-2"], "not a size in mm"),
        (["--flat", "--recipe", "8"], "there are [7]"),
    ],
)
def test_calibrate_reports_invalid_options(run_command, write_config, options, expected_message):
    exit_code, output = run_command("calibrate", write_config(), *options)
    assert (exit_code, expected_message in output) == (2, True)


def test_self_test_captures_frame_and_applies_each_recipe(write_config):
    assert "serial 0042" in (
        description := run_camera_self_test(Config.load(write_config(trigger="hardware")), 200)
    )
    assert "480 x 400" in description
    with pytest.raises(CameraError, match=r"^recipe 3: Gain cannot be 99"):
        run_camera_self_test(Config.load(write_config([{"number": 3, "camera": {"Gain": 99}}])), 200)


def test_self_test_times_out_on_hung_producer(device, write_config):
    device.set_hung()
    with pytest.raises(CameraError, match="hangs"):
        run_camera_self_test(Config.load(write_config()), 2)


def test_self_test_names_missing_libpython_package(write_config, tmp_path, monkeypatch):
    (tmp_path / "genicam.py").write_text("raise ImportError('libpython.so: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(CameraError, match=r"^the GenICam library does not load .*; install libpython3\.\d+$"):
        run_camera_self_test(Config.load(write_config()), 200)


def test_self_test_reports_signal_of_crashed_producer(write_config, tmp_path, monkeypatch):
    (tmp_path / "genicam.py").write_text("import signal; signal.raise_signal(signal.SIGKILL)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(CameraError, match="SIGKILL"):
        run_camera_self_test(Config.load(write_config()), 200)


@pytest.mark.parametrize("has_wires", [False, True])
def test_no_command_exposes_with_outputs_at_factory_settings(
    run_command, device_and_section, tmp_path, has_wires
):
    device, section = device_and_section
    device.set_factory_value("LineMode", "Output", "Line1")
    device.set_factory_value("LineSource", "ExposureActive", "Line1")
    settings = {"camera": section, "recipes": [{"number": 7}]}
    if has_wires:  # a user set restores the line's source after the reset
        settings["camera"] |= {"settings": {"UserSetLoad": "execute"}}
        settings["outputs"] = {"wire": {"enabled": True, "window_ms": [0, 280]}}
    (config_path := tmp_path / "line.yaml").write_text(yaml.safe_dump(settings))
    run_camera_self_test(Config.load(config_path))
    assert run_command("snap", config_path, "--now")[0] == 0
    assert run_command("calibrate", config_path, "--flat")[0] == 0
    assert device.get_pulses() == []


def test_commands_select_named_camera_and_its_view_recipe(run_command, create_device, tmp_path):
    (_, top_section), (side_device, side_section) = create_device(64, 48), create_device(80, 40)
    settings = {
        "cameras": {"top": top_section, "side": side_section},
        "recipes": [{"number": 7}, {"number": 10007, "camera": {"Gain": 3}}],
    }
    (config_path := tmp_path / "line.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    assert "64 x 48" in run_command("snap", config_path, "--now")[1]
    for options in ("--camera", "side"), ("--recipe", 10007):
        assert "80 x 40" in run_command("snap", config_path, "--now", *options)[1]
        assert side_device.get_value("Gain") == 3
    assert "8 to 80" in run_command("features", config_path, "width", "--camera", "side")[1]
    assert "choose from top, side" in run_command("snap", config_path, "--camera", "rear")[1]
    side_device.disconnect()
    with pytest.raises(CameraError, match=r"^side: no camera"):
        run_camera_self_test(Config.load(config_path))


def test_support_bundle_has_camera_data_and_no_secret(create_device, tmp_path):
    (_, top_section), (side_device, side_section) = create_device(), create_device()
    side_device.disconnect()
    settings = {
        "cameras": {"top": top_section | {"settings": {"Width": 48, "Zoom": 2}}, "side": side_section},
        "outputs": {"mqtt": {"username": "line", "password": "hunter2"}},
    }
    (config_path := tmp_path / "line.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    (log_path := tmp_path / "line.log").write_text("not ready: camera")
    arguments = list(map(str, [config_path, tmp_path / "support.zip", "--log", log_path]))
    support.app(arguments, standalone_mode=False)
    with zipfile.ZipFile(tmp_path / "support.zip") as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    assert (
        members["cameras/top/device.xml"] == Path(top_section["producer"]).with_name("camera.xml").read_text()
    )
    assert "Width 48" in " ".join(members["cameras/top/nodes.txt"].split())
    assert "no Zoom" in members["cameras/top/error.txt"] and "no camera" in members["cameras/side/error.txt"]
    assert "harvesters==" in members["versions.txt"] and members["log.txt"] == "not ready: camera"
    assert yaml.safe_load(members["config.yaml"])["outputs"]["mqtt"]["username"] == "line"
    assert not any("hunter2" in content for content in members.values())
    with pytest.raises(LinesvcError, match="exists"):
        support.app(arguments, standalone_mode=False)


def test_snap_and_flat_field_select_one_view_of_alternating_lines(
    run_command, device, write_config, tmp_path
):
    scene = np.full((400, 480), 200, np.uint8)
    scene[1::2] = 100 * generate_vignetting(480, 400)[200]
    device.set_scene(scene)
    config_path = write_config(profile="generic-line-scan", trigger="free", views=["bright", "grazing"])
    assert run_command("calibrate", config_path, "--flat", "--recipe", 10007)[0] == 0
    for number, expected_level in (7, 200), (10007, 100):
        run_command("snap", config_path, "--now", "--recipe", number, "--out", tmp_path / str(number))
        image = read_image(tmp_path / str(number) / "00001.png")
        assert image.shape == (200, 480) and np.abs(image - float(expected_level)).max() <= 4


def test_snap_saves_only_the_selected_view_of_a_burst(run_command, device, write_config, tmp_path):
    def send_burst():
        wait_until(device.is_streaming)
        for level in 60, 120:
            device.send_trigger_edge(np.full((400, 480), level, np.uint8))

    config_path = write_config(trigger="hardware", views=["bright", "grazing"])
    config_path.write_text(config_path.read_text() + "view_window_ms: 5000\n")
    threading.Thread(target=send_burst).start()
    assert run_command("snap", config_path, "--recipe", 10007, "--out", tmp_path / "grazing")[0] == 0
    assert [read_image(path).max() for path in (tmp_path / "grazing").iterdir()] == [120]
