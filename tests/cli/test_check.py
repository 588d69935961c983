import json
import socket
import subprocess
import sys

import pytest
import yaml

from linesvc.simulation.daemon import find_free_ports


def run_linesvc(*arguments):
    command = [sys.executable, "-m", "linesvc", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def run_check(directory, settings):
    config_path = directory / "line.yaml"
    config_path.write_text(yaml.safe_dump(settings))
    return run_linesvc("check", config_path)


def parse_checks(result):
    """Return the status and the message of each check, by name."""
    return {line[7:23].strip(): (line[:7].strip(), line[23:]) for line in result.stdout.splitlines()}


@pytest.fixture
def settings(model_path, image_directory):
    zeromq_port, modbus_port, web_port = find_free_ports(3)
    return {
        "camera": {"replay": {"folder": str(image_directory)}},
        "recipes": [{"number": 1, "model": str(model_path)}],
        "outputs": {"zeromq": {"port": zeromq_port}, "modbus": {"port": modbus_port}},
        "web": {"port": web_port},
    }


def test_valid_setup_passes_and_writes_no_file(tmp_path, settings):
    result = run_check(tmp_path, settings)
    assert result.returncode == 0, result.stdout
    assert {"config", "recipe 1", "disk", "outputs.modbus", "web", "camera"} <= parse_checks(result).keys()
    assert [path.name for path in tmp_path.iterdir()] == ["line.yaml"]


def test_one_run_reports_every_failure(tmp_path, settings, model_path):
    (tmp_path / "truncated.model").write_bytes(model_path.read_bytes()[:-9])
    settings["recipes"] += [
        {"number": 2, "model": "truncated.model"},
        {"number": 3, "model": str(model_path), "lanes": {"table": [{"grade": "A", "lane": 4}]}},
    ]
    settings["camera"]["replay"]["folder"] = "nonexistent"
    settings["data_dir"] = "truncated.model/data"
    with socket.create_server(("127.0.0.1", settings["web"]["port"])):
        result = run_check(tmp_path, settings)
    failures = {
        name: message for name, (status, message) in parse_checks(result).items() if status == "FAILED"
    }
    assert result.returncode == 1
    expected_causes = {
        "recipe 2": "damaged",
        "recipe 3": "'A'",
        "disk": "cannot write",
        "web": "in use",
        "camera": "nonexistent",
    }
    assert failures.keys() == expected_causes.keys()
    assert all(cause in failures[name] for name, cause in expected_causes.items()), failures


def test_unknown_key_fails_before_any_check_runs(tmp_path, settings):
    result = run_check(tmp_path, settings | {"wrokers": 2})
    assert (result.returncode, result.stdout) == (2, "")
    assert "wrokers: unknown key; did you mean workers?" in result.stderr


def test_bench_reports_a_rate_consistent_with_its_timing(model_path):
    result = run_linesvc(
        "bench", model_path, "--json", "--seconds", 0.5, "--deadline-ms", 3000, "--workers", 1
    )
    assert result.returncode == 0, result.stderr
    metrics = json.loads(result.stdout)
    assert result.stderr.splitlines()[-1].endswith(": 0 uninspected")
    assert metrics["parts_per_second"] > 0
    assert metrics["inspection_ms"] < metrics["latency_p99_ms"] <= 3000
