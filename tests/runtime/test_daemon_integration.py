"""The complete daemon, in its own processes, observed through its real sockets."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
import zmq

from linesvc.ipc_messages import SelectRecipe
from linesvc.reasons import ReasonCode
from linesvc.simulation.harness import create_isolated_config
from linesvc.storage.audit_log import AuditLog
from linesvc.storage.disk import Disk
from linesvc.storage.recipes import RecipeStore
from tests.runtime.driver import send_message
from tests.support import wait_until

OUTCOME_CYCLE = ["pass", "pass", "reject"]


def get_expected_outcome(conveyor, part_number):
    return "reject" if conveyor.get_image_path(part_number).stem.endswith("bad") else "pass"


def get_outcomes(verdicts):
    return [verdict.verdict for verdict in verdicts]


def inspect_parts(daemon, conveyor, part_count, rate=50):
    """Feed `part_count` more parts, and return their verdicts."""
    start_index = len(daemon.verdicts)
    conveyor.start(rate, part_count)
    return daemon.wait_for_verdicts(start_index + part_count)[start_index:]


def assert_verdicts_valid(verdicts, conveyor):
    assert [verdict.part for verdict in verdicts] == list(range(1, len(verdicts) + 1))
    for verdict in verdicts:
        assert verdict.verdict in (get_expected_outcome(conveyor, verdict.part), "uninspected")
        assert verdict.verdict == "pass" or (verdict.reason and verdict.reason_code)


def select_recipe(daemon, number):
    send_message(daemon, SelectRecipe(number=number))
    daemon.wait_until(lambda: number == (daemon.heartbeat.recipe or daemon.heartbeat.wanted_recipe))


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_part_gets_a_verdict_and_lane_and_a_faulty_frame_never_passes(start_line):
    daemon, conveyor = start_line()
    verdicts = inspect_parts(daemon, conveyor, 12)
    assert get_outcomes(verdicts) == OUTCOME_CYCLE * 4
    assert [verdict.lane for verdict in verdicts] == [1, 1, 2] * 4
    assert {(verdict.recipe, verdict.version) for verdict in verdicts} == {(1, 1)}

    for fault, expected_code in ("lost", ReasonCode.LOST_FRAME), ("incomplete", ReasonCode.INCOMPLETE_FRAME):
        conveyor.inject_fault(fault)
        faulty, *following = inspect_parts(daemon, conveyor, 3)
        assert (faulty.verdict, faulty.lane, faulty.reason_code) == ("uninspected", 3, expected_code)
        assert faulty.reason.startswith(f"{fault} frame")
        assert get_outcomes(following) == ["pass", "reject"]
    assert_verdicts_valid(daemon.verdicts, conveyor)


def test_killed_and_suspended_workers_are_restarted_and_no_part_is_missed(start_line):
    daemon, conveyor = start_line(recipe_defaults={"deadline_ms": 1000})
    conveyor.start(30)
    daemon.wait_for_verdicts(10)
    killed_pid, suspended_pid = (worker.pid for worker in daemon.heartbeat.workers)
    os.kill(killed_pid, signal.SIGKILL)
    os.kill(suspended_pid, signal.SIGSTOP)

    def count_new_workers():
        return sum(
            worker.ready and worker.pid not in (killed_pid, suspended_pid)
            for worker in daemon.heartbeat.workers
        )

    daemon.wait_until(lambda: count_new_workers() == 2)
    recovery_index = conveyor.part_count
    daemon.wait_until(lambda: "reject" in get_outcomes(daemon.verdicts[recovery_index:]))
    assert daemon.stop() == 0
    assert len(daemon.verdicts) == conveyor.part_count
    assert "uninspected" in get_outcomes(daemon.verdicts)
    assert_verdicts_valid(daemon.verdicts, conveyor)
    assert not psutil.pid_exists(suspended_pid)


def test_camera_failure_clears_ready_until_the_camera_recovers(start_line):
    daemon, conveyor = start_line()
    for fault in ("unplugged", "hang", "crash"):
        conveyor.inject_fault(fault)
        conveyor.start(50, 3)
        daemon.wait_until(lambda: not daemon.heartbeat.ready)
        assert daemon.heartbeat.reason.startswith("camera")
        assert daemon.heartbeat.reason_code == ReasonCode.CAMERA_FAULT
        daemon.wait_for_verdicts(len(daemon.verdicts) + 3)
        daemon.wait_until_ready()
    assert get_outcomes(daemon.verdicts) == OUTCOME_CYCLE * 3


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_signal_leaves_no_process_or_shared_memory(start_line, signal_number):
    daemon, conveyor = start_line(recording={"enabled": True}, web={"enabled": True})
    conveyor.start(30)
    daemon.wait_for_verdicts(6)
    children = psutil.Process(daemon.process.pid).children(recursive=True)
    assert len(children) >= 6
    mapped_paths = {region.path for child in children for region in child.memory_maps()}
    assert any(
        path.startswith("/memfd:linesvc-frames") for path in mapped_paths
    )  # freed with its last process
    assert not any(path.startswith("/dev/shm") for path in mapped_paths)
    os.killpg(daemon.process.pid, signal_number)
    return_code = daemon.process.wait(60)
    daemon.stop()

    wait_until(lambda: all(map(has_exited, children)), timeout_s=30)
    if signal_number != signal.SIGKILL:
        assert return_code == 0
        expected = [get_expected_outcome(conveyor, number) for number in range(1, conveyor.part_count + 1)]
        assert get_outcomes(daemon.verdicts) == expected
        assert (daemon.heartbeat.ready, daemon.heartbeat.reason_code) == (False, ReasonCode.STOPPING)


def test_recipes_and_versions_switch_between_two_parts(start_line, model_path, permissive_model_path):
    daemon, conveyor = start_line(
        recipes=[{"number": 1, "model": model_path}, {"number": 2, "model": permissive_model_path}]
    )
    recipe_store = RecipeStore(daemon.config.data_dir)

    def wait_for_version(recipe_number, version_number):
        expected = [(recipe_number, version_number)] * 6
        daemon.wait_until(
            lambda: [(verdict.recipe, verdict.version) for verdict in daemon.verdicts[-6:]] == expected
        )

    conveyor.start(20)
    wait_for_version(1, 1)
    select_recipe(daemon, 2)
    wait_for_version(2, 1)
    recipe_store.promote_version(2, recipe_store.add_version(2, model_path, author="test").number)
    wait_for_version(2, 2)
    recipe_store.roll_back_version(2)
    wait_for_version(2, 1)
    daemon.stop()

    assert len(daemon.verdicts) == conveyor.part_count
    for verdict in daemon.verdicts:
        is_permissive = (verdict.recipe, verdict.version) == (2, 1)
        assert verdict.verdict == ("pass" if is_permissive else get_expected_outcome(conveyor, verdict.part))
    conveyor.stop()
    daemon.start()
    assert (daemon.wait_until_ready().recipe, daemon.heartbeat.boot) == (2, 2)


def test_corrupt_version_is_not_activated_and_unknown_recipe_passes_no_part(
    start_line, permissive_model_path
):
    daemon, conveyor = start_line()
    recipe_store = RecipeStore(daemon.config.data_dir)
    version = recipe_store.add_version(1, permissive_model_path, author="test")
    recipe_store.get_model_path(1, version).write_bytes(permissive_model_path.read_bytes()[:5000])
    recipe_store.promote_version(1, version.number)
    daemon.wait_until(
        lambda: "model" in daemon.heartbeat.alarms and recipe_store.get_recipe(1).active_version.number == 1
    )
    assert daemon.heartbeat.alarm_codes["model"] == ReasonCode.MODEL_ACTIVATION_FAILED
    assert get_outcomes(inspect_parts(daemon, conveyor, 3)) == OUTCOME_CYCLE

    select_recipe(daemon, 9)
    assert (daemon.heartbeat.recipe, daemon.heartbeat.model) == (None, None)
    assert (daemon.heartbeat.ready, daemon.heartbeat.reason_code) == (False, ReasonCode.RECIPE_UNAVAILABLE)
    assert {(verdict.reason, verdict.reason_code) for verdict in inspect_parts(daemon, conveyor, 3)} == {
        ("no model: there is no recipe 9", ReasonCode.RECIPE_UNAVAILABLE)
    }
    select_recipe(daemon, 1)
    daemon.wait_until_ready()
    assert get_outcomes(inspect_parts(daemon, conveyor, 3)) == OUTCOME_CYCLE
    daemon.stop()
    entries = reversed(list(AuditLog(Disk(daemon.config.data_dir)).read_entries(0, time.time())))
    assert [(entry.author, entry.action, entry.recipe) for entry in entries if entry.author != "config"] == [
        ("line", "refusal", 1),
        ("PLC", "changeover", 9),
        ("line", "refusal", 9),
        ("PLC", "changeover", 1),
    ]


def test_shadow_mode_inspects_but_is_never_ready(start_line):
    daemon, conveyor = start_line(shadow=True, ready=False, workers=1)
    verdicts = inspect_parts(daemon, conveyor, 3)
    assert get_outcomes(verdicts) == OUTCOME_CYCLE
    assert all(verdict.shadow for verdict in verdicts)
    assert daemon.heartbeat.shadow and not daemon.heartbeat.ready
    assert daemon.heartbeat.reason_code == ReasonCode.SHADOW_MODE


def test_consecutive_rejects_raise_an_alarm(start_line):
    daemon, conveyor = start_line(recipe_defaults={"rejects_in_a_row": 4}, workers=1)
    conveyor.select_image(2)
    inspect_parts(daemon, conveyor, 4)
    daemon.wait_until(lambda: "4 rejects in a row" in daemon.heartbeat.alarms.get("reject_run", ""))
    assert daemon.heartbeat.alarm_codes == {"reject_run": ReasonCode.CONSECUTIVE_REJECTS}
    conveyor.select_image(0)
    inspect_parts(daemon, conveyor, 1)
    daemon.wait_until(lambda: not daemon.heartbeat.alarms)


def test_run_notifies_systemd_passes_no_part_without_a_model_and_rejects_a_second_daemon(
    tmp_path, image_directory
):
    config = create_isolated_config(
        tmp_path / "data", workers=1, camera={"replay": {"folder": image_directory}}
    )
    config_path = tmp_path / "line.yaml"
    config_path.write_text(config.model_dump_json(by_alias=True, exclude_defaults=True))
    command = [sys.executable, "-m", "linesvc", "run", config_path]
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket,
        zmq.Context.instance().socket(zmq.SUB) as subscriber,
    ):
        notify_socket.bind(f"\0linesvc-test-{os.getpid()}")
        notify_socket.settimeout(120)
        subscriber.subscribe(b"reject")
        subscriber.connect(f"tcp://127.0.0.1:{config.outputs.zeromq.port}")
        daemon = subprocess.Popen(command, env=os.environ | {"NOTIFY_SOCKET": f"@linesvc-test-{os.getpid()}"})
        try:
            while notify_socket.recv(1024) != b"READY=1":
                pass
            assert notify_socket.recv(1024).startswith(b"WATCHDOG=1\nSTATUS=no model")

            second_run = subprocess.run(command, capture_output=True, text=True)
            assert second_run.returncode == 2
            assert "another linesvc is running" in second_run.stderr
            assert subscriber.poll(60_000)
            verdict = json.loads(subscriber.recv_multipart()[1])
            assert (verdict["type"], verdict["part"], verdict["verdict"]) == ("Verdict", 1, "uninspected")
            assert verdict["reason_code"] == "no_recipe_selected"
        finally:
            daemon.terminate()
            assert daemon.wait(60) == 0
