"""Integration tests of the recorder, the web server and the CLI with a running daemon."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from linesvc.errors import StartupError
from linesvc.storage.data_directory import DataDirectory
from linesvc.web.listener import MAX_CONNECTION_COUNT
from linesvc.web.urls import get_page_url
from tests.support import wait_until


def fetch_path(daemon, path, **options):
    """Return the response, or None if the server is not listening yet."""
    with suppress(httpx.TransportError):
        return httpx.get(get_page_url(daemon.config) + path, trust_env=False, timeout=60, **options)


def list_stored_part_numbers(daemon, table="verdicts"):
    with DataDirectory(daemon.config).database.open_connection() as connection:
        return [part for (part,) in connection.execute(f"SELECT part FROM {table} ORDER BY part")]


def test_status_and_metrics_are_served_over_tls(start_web_line, tmp_path):
    certificate_path, key_path = tmp_path / "page.crt", tmp_path / "page.key"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=line -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-out", certificate_path, "-keyout", key_path], check=True, capture_output=True
    )
    daemon, conveyor = start_web_line(web={"tls": {"certificate": certificate_path, "private_key": key_path}})
    ssl_context = ssl.create_default_context(cafile=certificate_path)
    conveyor.start(20, 6)

    def get_final_status():
        response = fetch_path(daemon, "api/status", verify=ssl_context)
        return response and response.json()["part"] == 6 and response.json()

    status = wait_until(get_final_status)
    assert status["ready"]
    assert [worker["pid"] for worker in status["workers"]] == [daemon.heartbeat.workers[0].pid]
    families = text_string_to_metric_families(fetch_path(daemon, "metrics", verify=ssl_context).text)
    metrics = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert (metrics["linesvc_ready",], metrics["linesvc_parts_total", "reject"]) == (1, 2)


def test_idle_connections_do_not_lock_out_other_clients(start_web_line):
    daemon, _ = start_web_line()
    wait_until(lambda: fetch_path(daemon, "api/status"))
    headers = b"POST /api/session HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\n"
    with ExitStack() as stack:
        for request_start in (b"", headers[:20], headers + b"{"):
            connections = [
                stack.enter_context(socket.create_connection(("127.0.0.1", daemon.config.web.port), 60))
                for _ in range(MAX_CONNECTION_COUNT + 44)
            ]
            for connection in connections:
                connection.sendall(request_start)
            assert [fetch_path(daemon, path).status_code for path in ("", "metrics")] == [200, 200]
            with suppress(ConnectionResetError):
                assert connections[0].recv(1) == b""
            stack.close()


def test_rules_edited_over_http_sort_the_next_parts_as_previewed(start_web_line):
    daemon, conveyor = start_web_line()
    accounts = DataDirectory(daemon.config).accounts
    token = accounts.open_session(accounts.add_account("Ann", "engineer").name)
    headers, base_url = {"authorization": f"Bearer {token}"}, f"{get_page_url(daemon.config)}api/"
    rules = {
        "quality": [
            {"name": "first", "lane": 11},
            {"name": "second", "lane": 12, "allow": [{"max_area_px": 5000}]},
        ]
    }
    conveyor.start(5, 3)
    wait_until(lambda: 3 in list_stored_part_numbers(daemon, "images") and fetch_path(daemon, "api/status"))
    with httpx.Client(base_url=base_url, headers=headers, trust_env=False, timeout=120) as client:
        preview = client.post("recipes/1/rules/preview", json={"rules": rules}).json()
        assert preview["after"]["lanes"] == [["11", 2], ["12", 1]]
        client.put("recipes/1/rules", json={"rules": rules, "version": 0}).raise_for_status()
        wait_until(lambda: client.get("recipes/1").json()["activation"]["state"] == "running")
        conveyor.start(5, 3)
        assert [verdict.lane for verdict in daemon.wait_for_verdicts(6)] == [1, 1, 2, 11, 11, 12]
    assert daemon.heartbeat.restarts == 0


def test_port_in_use_aborts_startup(start_web_line):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(StartupError, match="exited with 2"),
    ):
        daemon, _ = start_web_line(web={"port": listener.getsockname()[1]})
        daemon.wait_until(lambda: False)


def test_disk_stall_and_recorder_crash_lose_no_verdict(start_web_line):
    daemon, conveyor = start_web_line(web={"enabled": False})
    conveyor.start(20, 1)
    wait_until(lambda: list_stored_part_numbers(daemon))
    fifo_path = DataDirectory(daemon.config).captures.get_path(daemon.heartbeat.run, 3)  # Part 3 is a reject.
    fifo_path.parent.mkdir(parents=True, exist_ok=True)
    os.mkfifo(fifo_path)  # Opening it blocks, like a write to a hung disk.
    conveyor.start(30, 80)
    daemon.wait_until(lambda: "disk_slow" in daemon.heartbeat.alarms)
    os.kill(daemon.heartbeat.processes["recorder"], signal.SIGKILL)
    fifo_path.unlink()
    verdicts = daemon.wait_for_verdicts(81)
    wait_until(lambda: list_stored_part_numbers(daemon) == list(range(1, 82)))
    assert "uninspected" not in {verdict.verdict for verdict in verdicts}
    daemon.wait_until(lambda: not daemon.heartbeat.alarms)


@pytest.mark.timeout(900)
def test_operator_workflow_through_the_cli(start_web_line, tmp_path):
    daemon, conveyor = start_web_line(web={"enabled": False})
    config_path = tmp_path / "line.yaml"
    config_path.write_text(yaml.safe_dump(daemon.config.model_dump(mode="json", by_alias=True)))

    def run_cli(command, *arguments, expected_exit_code=0, stdin_text=""):
        argv = [sys.executable, "-m", "linesvc", *command.split(), config_path, *map(str, arguments)]
        process = subprocess.run(argv, input=stdin_text, capture_output=True, text=True)
        assert process.returncode == expected_exit_code, process.stderr
        return process.stdout + process.stderr

    run_cli("shift lot", "L1")
    conveyor.start(10, 3)
    wait_until(lambda: 3 in list_stored_part_numbers(daemon, "images"))
    defective_key, good_key, _ = (
        capture["key"] for capture in json.loads(run_cli("captures find", "--json"))
    )
    assert "passed" in run_cli("shift check", "--good", good_key, "--bad", defective_key)
    assert "dot, 1 boxed" in run_cli("captures label", defective_key, "dot", "--box", "1,2,30,40")
    assert "Too few locked" in run_cli("recipes compare", 1, 1, "--threshold", "1e9")
    assert "blocked" in run_cli("recipes promote", 1, 2, expected_exit_code=2)
    run_cli("recipes promote", 1, 2, "--override", "a trial")
    daemon.wait_until(lambda: daemon.heartbeat.version == 2)
    run_cli("backup", tmp_path / "line.zip")
    run_cli("recipes rollback", 1)
    daemon.wait_until(lambda: daemon.heartbeat.version == 1)
    (daemon.config.data_dir / "labels" / f"{defective_key}.json").unlink()
    assert run_cli("restore", tmp_path / "line.zip") == "Restored: labels 1\n"
    run_cli("recipes export", 1, tmp_path / "tile.recipe")
    assert "recipe 3, Copy: versions 2, labels 1" in run_cli(
        "recipes import", tmp_path / "tile.recipe", "--number", 3, "--name", "Copy"
    )
    run_cli("recipes new", 2, "Other")
    run_cli("recipes select", 2)
    daemon.wait_until(lambda: daemon.heartbeat.recipe == 2)
    run_cli("users add", "day", stdin_text="long enough\r\n")
    assert DataDirectory(daemon.config).accounts.authenticate("day", "long enough")
    report = run_cli("report")
    assert sum(map(sum, json.loads(run_cli("report", "--json"))["map"])) >= 1
    assert "66.7%" in report and "L1" in report and "Reason: a trial" in report
