"""Each injector causes one fault in a running line, and returns once the line is able to recover."""

import os
import signal
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from tempfile import TemporaryFile
from typing import NamedTuple

import httpx
import psutil
import zmq

from linesvc.errors import LinesvcError
from linesvc.parallel import ignore_progress
from linesvc.services.backup import restore_backup
from linesvc.services.context import UserContext
from linesvc.simulation.conveyor import CAMERA_FAULTS
from linesvc.simulation.daemon import DaemonProcess
from linesvc.simulation.harness import create_isolated_config
from linesvc.storage.backup import open_backup
from tests.faults.scenes import NORMAL_SCENE

ROLES = ("worker", "camera", "modbus", "recorder", "web")
SCENES = ("defocus", "dim light", "wrong product", "allowed speck")
IDLE_CONNECTION_COUNT = 300


class WeightedFault(NamedTuple):
    weight: float
    inject: Callable


def _choose_process(environment, role):
    environment.daemon.heartbeat = None
    heartbeat = environment.wait_until(lambda: environment.daemon.heartbeat)
    line_process = psutil.Process(environment.daemon.process.pid)
    pids = [pid for name, pid in heartbeat.processes.items() if name.startswith(role)]
    candidates = (
        [line_process]
        if role == "line"
        else [child for child in line_process.children() if child.pid in pids]
    )
    return environment.rng.choice(candidates) if candidates else _choose_process(environment, role)


def _send_signal(process, signal_number):
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal_number)


def kill_process(role, environment):
    _send_signal(_choose_process(environment, role), signal.SIGKILL)


def suspend_process(role, environment):
    _send_signal(_choose_process(environment, role), signal.SIGSTOP)


def suspend_and_resume_process(role, environment):
    """The process resumes with stale work."""
    _send_signal(process := _choose_process(environment, role), signal.SIGSTOP)
    environment.run_for(environment.rng.choice((0.05, 0.05, 0.15, 0.3, 0.6, 1.2)))
    _send_signal(process, signal.SIGCONT)


def stall_all_processes(environment):
    line_process = psutil.Process(environment.daemon.process.pid)
    processes = [line_process, *line_process.children()]
    for process in processes:
        _send_signal(process, signal.SIGSTOP)
    environment.run_for(environment.rng.uniform(0.16, 0.24))
    for process in processes:
        _send_signal(process, signal.SIGCONT)


def inject_camera_fault(fault, environment):
    environment.conveyor.inject_fault(fault)
    environment.wait_until(lambda: not environment.conveyor.has_pending_fault)


def freeze_camera(result_count, environment):
    """The camera repeats its last frame, which mostly shows a good part, while defective parts go by."""
    environment.conveyor.set_frozen(True)
    environment.scene = "allowed speck"
    environment.wait_for_results(result_count)
    environment.conveyor.set_frozen(False)
    environment.scene = NORMAL_SCENE


def show_scene(scene, environment):
    environment.scene = scene
    environment.wait_for_results(2)
    environment.scene = NORMAL_SCENE


def restore_foreign_backup(environment):
    context = UserContext(environment.data_directory, "campaign", "engineer")
    with open_backup(environment.foreign_backup_path) as archive, suppress(LinesvcError):
        restore_backup(context, archive, ignore_progress)


def open_idle_http_connections(environment):
    environment.wait_until(lambda: environment.send_request("GET", "/status"))
    address = "127.0.0.1", environment.config.web.port
    with ExitStack() as stack:
        for _ in range(IDLE_CONNECTION_COUNT):
            stack.enter_context(socket.create_connection(address))
        response = httpx.get(f"http://127.0.0.1:{address[1]}/metrics", timeout=60, trust_env=False)
        assert response.is_success, f"idle connections lock out /metrics: status {response.status_code}"


def _kill_daemon_during(environment, action):
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(action)
        time.sleep(environment.rng.uniform(0, 0.06))
        environment.daemon.kill_and_restart()
        future.result()


def kill_daemon_with_unstored_verdicts(environment):
    suspend_process("recorder", environment)
    environment.wait_for_results(3)
    environment.daemon.kill_and_restart()


def kill_daemon_during_labelling(environment):
    first_capture, *other_captures = environment.wait_until(environment.list_unlabelled_captures)[:4]
    environment.set_label(*first_capture)
    _kill_daemon_during(environment, lambda: [environment.set_label(*capture) for capture in other_captures])


def kill_daemon_during_promotion(environment):
    environment.wait_until(lambda: environment.send_request("GET", "/status"))
    versions = environment.rng.sample(sorted(environment.model_ids), 2) * 3
    environment.promote_version(versions.pop())
    _kill_daemon_during(environment, lambda: [environment.promote_version(version) for version in versions])


def kill_daemon_during_retraining(environment):
    environment.wait_until(lambda: environment.send_request("POST", "/retraining", recipe=1))
    kill_time = time.monotonic() + environment.rng.expovariate(1 / 4)
    while time.monotonic() < kill_time and not environment.is_retraining_finished():
        environment.run_for(0.1)
    environment.daemon.kill_and_restart()


def fill_disk(environment):
    captures = environment.list_unlabelled_captures()[:1]
    filler_path = environment.mount_point / "filler"
    with filler_path.open("wb", buffering=0) as file:
        for _ in range(3):  # also fill the space that pruning frees
            with suppress(OSError):
                stats = os.statvfs(filler_path)
                os.posix_fallocate(file.fileno(), file.seek(0, os.SEEK_END), stats.f_bavail * stats.f_frsize)
            environment.wait_for_pass()
        for capture in captures:
            environment.set_label(*capture)
    filler_path.unlink()


def corrupt_active_model(environment):
    """Corrupt the file, force a worker to load it, and then restore it."""
    recipe_store, rng = environment.data_directory.recipes, environment.rng
    version = recipe_store.get_recipe(1).active_version
    environment.wait_until(lambda: environment.daemon.heartbeat.version == version.number)
    model_path = recipe_store.get_model_path(1, version)
    original = model_path.read_bytes()
    offset = rng.randrange(len(original) // 2)
    truncated, overwritten = (
        original[:offset],
        original[:offset] + rng.randbytes(999) + original[offset + 999 :],
    )
    model_path.write_bytes(rng.choice((truncated, overwritten)))
    kill_process("worker", environment)
    environment.wait_until(lambda: "model" in environment.daemon.heartbeat.alarms)
    model_path.write_bytes(original)
    environment.wait_until(lambda: "model" not in environment.daemon.heartbeat.alarms)


def corrupt_database(environment):
    rng = environment.rng
    path = environment.data_directory.database.path.with_suffix(rng.choice((".db", ".db", ".db-wal")))
    with suppress(FileNotFoundError), path.open("r+b") as file:
        file.seek(rng.choice((0, rng.randrange(1 + file.seek(0, os.SEEK_END)))))
        file.write(rng.randbytes(8192))
    environment.first_audited_index = len(environment.plc.parts)


def stall_clients(environment):
    """A ZeroMQ subscriber stops reading, and a Modbus client stops in the middle of a request."""
    outputs = environment.config.outputs
    with zmq.Context.instance().socket(zmq.SUB) as subscriber, socket.socket() as modbus_client:
        subscriber.rcvhwm, subscriber.rcvbuf = 1, 1
        subscriber.subscribe(b"")
        subscriber.connect(f"tcp://127.0.0.1:{outputs.zeromq.port}")
        with suppress(OSError):
            modbus_client.connect(("127.0.0.1", outputs.modbus.port))
            modbus_client.send(b"\0\1\0\0\0\6\1")
        environment.run_for(0.2)
        environment.wait_for_pass()


def step_wall_clock(environment):
    offset_s = environment.rng.choice((-1, 1)) * environment.rng.choice((2, 3600, 86_400, 400 * 86_400))
    environment.clock_offset[0] = offset_s
    environment.wait_until(
        lambda: any(
            abs(verdict.time - time.time() - offset_s) < 1 for verdict in environment.daemon.verdicts[-1:]
        )
    )


def start_second_daemon(environment):
    config = create_isolated_config(environment.config.data_dir)
    with TemporaryFile() as log_file, DaemonProcess(config, log_file=log_file) as second_daemon:
        assert second_daemon.process.wait(120) == 2, "a second daemon ran on the same data directory"


# Faults with a long recovery have a lower weight.
FAULT_TABLE = {
    **{f"kill {role}": WeightedFault(3, partial(kill_process, role)) for role in ROLES},
    **{f"suspend {role}": WeightedFault(0.5, partial(suspend_process, role)) for role in ROLES},
    **{
        f"suspend and resume {role}": WeightedFault(14, partial(suspend_and_resume_process, role))
        for role in (*ROLES, "line")
    },
    **{
        f"camera {fault}": WeightedFault(
            15 if fault in ("lost", "incomplete") else 1, partial(inject_camera_fault, fault)
        )
        for fault in CAMERA_FAULTS
    },
    "camera frozen briefly": WeightedFault(10, partial(freeze_camera, 1)),
    "camera frozen across a reopening": WeightedFault(1, partial(freeze_camera, 8)),
    **{scene: WeightedFault(30, partial(show_scene, scene)) for scene in SCENES},
    **{
        injector.__name__.replace("_", " "): WeightedFault(weight, injector)
        for injector, weight in {
            kill_daemon_with_unstored_verdicts: 1.5,
            kill_daemon_during_labelling: 1,
            kill_daemon_during_promotion: 1,
            kill_daemon_during_retraining: 0.7,
            stall_all_processes: 30,
            restore_foreign_backup: 15,
            open_idle_http_connections: 8,
            fill_disk: 10,
            corrupt_active_model: 1,
            corrupt_database: 10,
            stall_clients: 15,
            step_wall_clock: 30,
            start_second_daemon: 2,
        }.items()
    },
}
