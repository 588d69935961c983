import pytest

from linesvc.config import Config
from linesvc.config.camera_profile import expand_steps, list_builtin_profiles, load_profile
from linesvc.errors import ConfigError


@pytest.mark.parametrize("name", list_builtin_profiles())
def test_builtin_profile_is_complete_and_annotated_untested(name):
    profile = load_profile(name)
    assert not profile.tried_on_hardware
    assert "Line9" in dict(expand_steps(profile.hardware, line="Line9")).values()
    assert "Software" in dict(expand_steps(profile.software)).values()
    assert profile.line_scan == bool(profile.line_trigger)
    assert profile.variants.keys() <= set(list_builtin_profiles()) - {name}
    for output in profile.outputs.values():
        assert 1234 in dict(expand_steps(output.width, us=1234)).values()
        assert not dict(expand_steps(output.setup))["LineSource"].startswith(
            "UserOutput"
        )  # it would stay high after a crash


def test_custom_profile_extends_builtin_and_maps_node_names(tmp_path, create_device, open_test_camera):
    device, section = create_device()
    (tmp_path / "mine.yaml").write_text(
        "{name: Mine, tried_on_hardware: true, extends: generic, trigger_line: Line2, names: {Boost: Gain}}"
    )
    (tmp_path / "line.yaml").write_text(
        "camera: {profile: mine.yaml, settings: {Boost: 3, ExposureAuto: Off}}"
    )
    open_test_camera(**Config.load(tmp_path / "line.yaml").camera.model_dump() | section)
    assert (device.get_value("Gain"), device.get_value("TriggerSource")) == (3, "Line2")


@pytest.mark.parametrize(
    ("camera", "expected_message"),
    [
        ("profile: basler", "camera.profile: no profile 'basler'; choose from .*basler-ace"),
        ("profile: absent.yaml", "cannot read .*absent.yaml"),
        ("profile: dalsa-linea, stitch: {}", "stitching needs trigger: free"),
        ("replay: {folder: x}, serial: 1", "replaces the camera"),
        ("optics: {light: {warn: 0.5, stop: 0.2}}", "warn must not be above stop"),
    ],
)
def test_invalid_camera_section_is_rejected_at_load(tmp_path, camera, expected_message):
    (config_path := tmp_path / "line.yaml").write_text(f"camera: {{{camera}}}")
    with pytest.raises(ConfigError, match=expected_message):
        Config.load(config_path)
