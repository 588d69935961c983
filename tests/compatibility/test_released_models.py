import json
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from linesvc.config.rules import Rules
from linesvc.inspection.inspector import Inspector
from tests.compatibility.released import MODELS_DIRECTORY, assert_json_contains

MODEL_NAMES = ["good-only", "labelled-belt", "printed-faces", "grades", "deep", "tile-paper", "marble-paper"]
SCORE_TOLERANCE = 0.01  # for rounding differences between processors
IGNORED_KEYS = ("reason", "ms", "defects")


def read_expected_results(directory):
    return [json.loads(line) for line in (directory / "expected.jsonl").read_text().splitlines()]


def assert_matches_released_result(actual, expected):
    """As the changelog says, an unsure grade no longer passes, and defects are measured more exactly."""
    if expected["unsure"] and expected["verdict"] == "pass":
        expected = expected | {"verdict": "uninspected"}
    assert_json_contains(actual, expected, ignored_keys=IGNORED_KEYS, tolerance=SCORE_TOLERANCE)
    assert bool(actual["defects"]) == bool(expected["defects"])
    for defect, released in zip(actual["defects"][:1], expected["defects"], strict=False):
        assert defect.keys() >= released.keys()
        assert defect["strength"] == pytest.approx(released["strength"], abs=SCORE_TOLERANCE)
        a, b = defect["box"], released["box"]
        assert a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


@pytest.mark.parametrize("is_resaved", [False, True])
@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_released_model_returns_released_results(model_name, is_resaved, tmp_path):
    directory = MODELS_DIRECTORY / model_name
    inspector = Inspector.load(directory / "released.model").verify_reference_sample()
    if is_resaved:
        inspector.save(tmp_path / "resaved.model")
        inspector = Inspector.load(tmp_path / "resaved.model")
    for expected in read_expected_results(directory):
        result, _ = inspector.inspect_file(directory / expected.pop("path"), Rules())
        model_id = expected.pop("model")
        assert is_resaved or inspector.id == model_id
        actual = msgspec.to_builtins(result)
        assert_matches_released_result(actual, expected)
        assert (result.reason_code is None) == (expected["reason"] is None)


def test_inspect_command_prints_released_json():
    directory = MODELS_DIRECTORY / "labelled-belt"
    arguments = ["inspect", directory / "released.model", directory, "--json", "--jobs", "1"]
    output = subprocess.check_output([sys.executable, "-m", "linesvc", *arguments])
    results = [json.loads(line) for line in output.splitlines()]
    results = [result | {"path": Path(result["path"]).name} for result in results]
    for actual, expected in zip(results, read_expected_results(directory), strict=True):
        assert_matches_released_result(actual, expected)
