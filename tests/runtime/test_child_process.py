"""Child processes receive their spec, and exit with their owner."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from linesvc.child_process import describe_exit, start_child_process
from linesvc.config import Config
from linesvc.runtime.process_table import OUTPUT_MODULES
from linesvc.runtime.specs import LineSpec, SimulatedCameraSpec

CHILD_SOURCE = """
import os, time
from linesvc.child_process import read_spec
from linesvc.runtime.specs import LineSpec

spec = read_spec(LineSpec)
print(spec.config.workers, spec.simulated_camera.state_path.name, os.environ["NUMBA_NUM_THREADS"], flush=True)
time.sleep(120)
"""


@pytest.fixture
def start_child(tmp_path, monkeypatch):
    (tmp_path / "example_child.py").write_text(CHILD_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    spec = LineSpec(Config(data_dir=tmp_path, workers=3), SimulatedCameraSpec("", tmp_path, Path("state")))

    def start_and_check_spec(**options):
        process = start_child_process(
            "example_child", spec, single_threaded=True, stdout=subprocess.PIPE, **options
        )
        with process.stdout:
            assert process.stdout.readline() == b"3 state 1\n"
        return process

    return start_and_check_spec


def test_child_is_killed_when_its_owner_thread_exits(start_child):
    with ThreadPoolExecutor(1) as executor:
        process = executor.submit(start_child).result()
    assert describe_exit(process.wait(60)) == "was ended by SIGKILL"


def test_child_persists_across_the_calling_thread_with_outlive_thread(start_child):
    with ThreadPoolExecutor(1) as executor:
        process = executor.submit(start_child, outlive_thread=True).result()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM


def test_child_is_killed_if_on_start_raises(start_child):
    pids = []

    def record_pid_and_raise(pid):
        pids.append(pid)
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        start_child(on_start=record_pid_and_raise)
    assert not psutil.pid_exists(pids[0])


def test_process_table_lists_every_output():
    assert {*OUTPUT_MODULES, "zeromq"} == {
        name for name, value in Config().outputs if hasattr(value, "enabled")
    }
