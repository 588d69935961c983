import pytest

from linesvc.config import Config
from linesvc.errors import ConfigError
from linesvc.results import InspectionResult

VALID_CONFIG = """\
data_dir: données
recipe_defaults:
  deadline_ms: 500
  rejects_in_a_row: 5
recipes:
  - number: 7
    name: Carrara 60 cm
    model: models/carrara.model
    gate: {distance_mm: 600, belt_mm_per_s: 1000}
    camera:
      ExposureAuto: Off
      ExposureTime: 800.0
    lanes:
      table:
        - {grade: A, shade: 1, lane: 11}
        - {grade: A, lane: 12}
  - number: 8
"""


@pytest.fixture
def load_config(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        (tmp_path / "line.yaml").write_bytes(text.encode(encoding))
        return Config.load(tmp_path / "line.yaml")

    return write_and_load


def test_load_resolves_values_paths_and_defaults(load_config, tmp_path):
    config = load_config(VALID_CONFIG)
    assert config.data_dir == tmp_path / "données"
    assert config.recipes[0].model == tmp_path / "models/carrara.model"
    assert config.recipes[0].camera_settings == [("ExposureAuto", "Off"), ("ExposureTime", 800.0)]
    assert [config.get_recipe_settings(number).deadline_s for number in (7, 8, 9)] == pytest.approx(
        [0.5, 0.5, 0.5]
    )
    assert config.get_recipe_settings(7).rejects_in_a_row == 5
    assert load_config("# nothing set").get_recipe_settings(1).deadline_s == 0.3


def test_listeners_bind_loopback_by_default(load_config):
    listeners = load_config("{}").get_enabled_listeners()
    assert {name: listener.port for name, listener in listeners.items()} == {
        "outputs.zeromq": 5556,
        "outputs.modbus": 5020,
        "web": 8080,
    }
    assert all(listener.host.is_loopback for listener in listeners.values())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(load_config, encoding):
    assert load_config(VALID_CONFIG.replace("\n", "\r\n"), encoding) == load_config(VALID_CONFIG)


def test_config_persists_across_json_round_trip(load_config):
    config = load_config(VALID_CONFIG)
    assert Config.model_validate(config.model_dump(mode="json", by_alias=True)) == config


def test_zero_padded_number_is_decimal(load_config):
    assert load_config("recipes: [{number: 010}]").recipes[0].number == 10
    assert load_config('web: {port: "08081"}').web.port == 8081


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("workers: 2\nworkrs: 2", "line 2: workrs: unknown key; did you mean workers"),
        ("outputs:\n  modbus:\n    port: 70000", "line 3: outputs.modbus.port: .*65535"),
        ("workers: 2\nworkers: 3", "line 2: workers is given twice"),
        ("\n", "is empty"),
        ("workers: true", "workers: .*integer"),
        ("recipes:\n  - number: 1\n    deadline_ms: 0,5", "line 3: recipes.0.deadline_ms: .*'0,5'"),
        ("recipes: [{number: 1, deadline_ms: .nan}]", "deadline_ms"),
        ("recipes: [{number: 1}, {number: 1}]", "number 1 is used 2 times"),
        ("recipes: [{number: 1, gate: {distance_mm: 50, belt_mm_per_s: 1000}}]", "deadline of -50 ms"),
        ("recipes: [{number: 1, lanes: {passed: 2}}]", "lane 2 would hold passed parts"),
        ("web: {port: 5020}", "outputs.modbus and web both use port 5020"),
        ("outputs:\n\tmodbus: {}", "line 2: .*\\\\t"),
        ("- a list", "expected keys and values"),
        ("data_dir: !!python/object/apply:os.getcwd []", "line 1"),
        pytest.param("#" * 2_000_000, "larger than the limit", id="huge"),
    ],
)
def test_error_names_line_and_key(load_config, text, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        load_config(text)


def test_ambiguous_encoding_is_rejected(load_config):
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load_config(VALID_CONFIG, "cp1252")


@pytest.mark.parametrize(
    ("recipe", "result_fields", "expected_lane"),
    [
        (7, {"verdict": "pass", "grade": "A", "shade": 1}, 11),
        (7, {"verdict": "pass", "grade": "A", "shade": 2}, 12),
        (7, {"verdict": "pass", "grade": "B"}, 3),
        (7, {"verdict": "pass", "grade": "A", "unsure": True}, 3),
        (7, {"verdict": "reject", "grade": "A", "shade": 1}, 2),
        (8, {"verdict": "pass"}, 1),
        (8, {"verdict": "uninspected"}, 3),
    ],
)
def test_select_lane(load_config, recipe, result_fields, expected_lane):
    assert (
        load_config(VALID_CONFIG)
        .get_recipe_settings(recipe)
        .lanes.select_lane(InspectionResult(**result_fields))
        == expected_lane
    )
