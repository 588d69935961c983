"""Any file gives a config or a `ConfigError` that names the file."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linesvc.config import Config
from linesvc.config.yaml_loader import MAX_FILE_BYTES
from linesvc.errors import ConfigError

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
VALUES = [
    *(
        "2026-13-45",
        "2026-01-01 25:00:00",
        "2026-01-01",
        "9" * 60,
        "9" * 5000,
        "0x" + "f" * 5000,
        "-0b",
        "1e999",
    ),
    *(
        ".nan",
        "-1",
        "0",
        "~",
        "~nobody-1/x",
        "[]",
        "{}",
        "[1]",
        "[[1], {}]",
        "{1: 2}",
        "{[1]: 2}",
        "=",
        "<<",
        "*a",
    ),
    *(
        "&a [*a]",
        '"\\0"',
        '"\\ud800"',
        '"\\UFFFFFFFF"',
        "'²'",
        "!!int x",
        "!!int []",
        "!!float ''",
        "!!bool x",
    ),
    *("!!binary é", "!!binary AA==", "!!set {a}", "!!set [a]", "!!map x", "!!timestamp x", "!!python/name:x"),
]
TEMPLATES = [
    "data_dir: {}",
    "workers: {}",
    "camera: {{profile: {}}}",
    "camera: {{settings: {}}}",
    "cameras: {{top: {}}}",
    "web: {{host: {}}}",
    "outputs: {{modbus: {{allow: {}}}}}",
    "recipe_defaults: {}\nrecipes: [{{number: 1}}]",
    "recipes: [{{number: {}}}]",
    "recipes: [{{number: 1, name: {}}}]",
    "recipes: [{{number: 1, shade: {{reference: {}}}}}]",
    "recipes: [{{number: 1, deadline_ms: {}}}]",
    "{}: 1",
]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            "\nrecipes: [{number: 1, name: 2026-13-45}]",
            "line 2: '2026-13-45' is not a valid timestamp.*quotes",
        ),
        ("workers: " + "9" * 100_000, "line 1: .*100000 characters, limit 64"),
        ("recipes: " + "[" * 100_000, "deeper than the limit of 32"),
        ("".join(" " * depth + "a:\n" for depth in range(1000)), "line 32: nested deeper"),
        (ALIAS_BOMB, "limit of 50,000 values"),
        (MERGE_BOMB, "limit of 50,000 values"),
        ("recipes: &a [*a]", "inside its own anchor"),
        ("#" * (MAX_FILE_BYTES + 1), "larger than the limit"),
        ("".join(f"key{number}: 1\n" for number in range(500)), "and 480 more errors"),
    ],
    ids=lambda value: value[:20],
)
def test_input_beyond_a_limit_is_rejected(tmp_path, text, expected_message):
    (path := tmp_path / "line.yaml").write_text(text)
    with pytest.raises(ConfigError, match=expected_message) as error_info:
        Config.load(path)
    assert len(str(error_info.value)) < 5000


def test_aliases_within_the_limit_are_expanded(tmp_path):
    (path := tmp_path / "line.yaml").write_text("recipes: [&a {number: 1, name: x}, {<<: *a, number: 2}]")
    assert [(recipe.number, recipe.name) for recipe in Config.load(path).recipes] == [(1, "x"), (2, "x")]


def check_load(path, content):
    path.write_bytes(content)
    try:
        Config.load(path)
    except ConfigError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize("template", TEMPLATES)
def test_unusual_value_is_accepted_or_refused(tmp_path, template):
    for value in VALUES:
        check_load(tmp_path / "line.yaml", template.format(value).encode())


def test_mutated_config_is_accepted_or_refused(tmp_path):
    content = (Path(__file__).parents[2] / "deploy/linesvc.yaml").read_bytes()
    content = b"\n".join(filter(bytes.strip, (line.partition(b"#")[0] for line in content.splitlines())))
    insertions = st.binary(max_size=4) | st.sampled_from(VALUES).map(str.encode)

    @settings(max_examples=80, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, len(content)), st.integers(0, 12), insertions)
    def check_mutation(start, length, insertion):
        check_load(tmp_path / "line.yaml", content[:start] + insertion + content[start + length :])

    check_mutation()


@pytest.mark.parametrize("value", ["*s3cr3t", "!s3cr3t", "!!int s3cr3t", "[s3cr3t]", "!!set {s3cr3t}"])
def test_error_does_not_repeat_a_password(tmp_path, value):
    (path := tmp_path / "line.yaml").write_text(f"outputs:\n  mqtt:\n    password: {value}\n")
    with pytest.raises(ConfigError, match=r"line 3: .*password") as error_info:
        Config.load(path)
    assert "s3cr3t" not in str(error_info.value).removeprefix(str(path))
