"""Access to the fixtures that release b00ea5f wrote. Never regenerate them with a later release."""

import json
from pathlib import Path

import pytest

FIXTURES_DIRECTORY = Path(__file__).parent / "fixtures"
MODELS_DIRECTORY = FIXTURES_DIRECTORY / "models"
LINE_DIRECTORY = FIXTURES_DIRECTORY / "line"


def read_json(path):
    return json.loads(path.read_bytes())


def assert_json_contains(actual, expected, *, ignored_keys=(), tolerance=0.0, location="$"):
    """Assert that `actual` has every key and value of `expected`. The values of `ignored_keys` may differ."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict), location
        assert expected.keys() <= actual.keys(), location
        keys = [key for key in expected if key not in ignored_keys]
    elif isinstance(expected, list):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected), location
        keys = range(len(expected))
    else:
        is_float = isinstance(expected, float)
        assert actual == (pytest.approx(expected, rel=0, abs=tolerance) if is_float else expected), location
        return
    for key in keys:
        assert_json_contains(
            actual[key],
            expected[key],
            ignored_keys=ignored_keys,
            tolerance=tolerance,
            location=f"{location}.{key}",
        )
