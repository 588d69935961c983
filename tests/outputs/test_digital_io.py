"""The PASS and READY signals: pulse timing, camera outputs and the remote I/O module."""

import math
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from linesvc.config import Config
from linesvc.ipc_messages import Pulse
from linesvc.outputs import digital_io
from linesvc.outputs.line_state import LineState
from linesvc.reasons import ReasonCode
from linesvc.results import Verdict
from linesvc.simulation.remote_io import (
    READ_COILS,
    WATCHDOG_REGISTER,
    WRITE_COIL,
    WRITE_REGISTER,
    SimulatedIoModule,
)
from tests.outputs.doc_tables import PAGE_PATH
from tests.outputs.fixtures import FakeLine
from tests.support import wait_until

PASS_COIL, READY_COIL, SPARE_COIL = 0, 1, 2


class SchedulerHarness:
    """A `PassPulseScheduler` with a fake clock, fake outputs and a window of 100 to 300 ms."""

    def __init__(self):
        self.now, self.pulse_times, self.sent_messages = -1.0, [], []
        config = Config(outputs={"wire": {"enabled": True, "window_ms": [100, 300], "pulse_ms": 20}})
        self.line_state = LineState(self.sent_messages.append, lambda: self.now)
        self.scheduler = digital_io.PassPulseScheduler(config, self.line_state, self)

    def start_pass_pulse(self, width_s, deadline):
        if self.now <= deadline:
            self.pulse_times.append(self.now)
        return self.now <= deadline

    def update_outputs(self, is_ready):
        return math.inf

    def advance_clock(self, end_time):
        while (next_task_at := self.scheduler.run_due_tasks()) < end_time:
            self.now = next_task_at
        self.now = max(self.now, end_time)

    def send_verdict(self, part_number, opened_at, decided_at, **fields):
        self.advance_clock(decided_at)
        verdict = Verdict(**{"verdict": "pass"} | fields, run="r", part=part_number, opened_at=opened_at)
        self.line_state.handle_message(verdict)


def test_early_pulse_is_delayed_and_late_pulse_is_withheld():
    harness = SchedulerHarness()
    harness.send_verdict(1, opened_at=0, decided_at=0.05)
    harness.send_verdict(2, opened_at=1, decided_at=1.2)
    harness.send_verdict(3, opened_at=2, decided_at=2.29)
    harness.advance_clock(9)
    assert harness.pulse_times == [0.1, 1.2]
    reason = harness.sent_messages[-1].reason
    assert reason.code is ReasonCode.PASS_WITHHELD
    assert "part 3" in reason.message
    assert "290 ms after the trigger (latest start 280 ms)" in reason.message


@pytest.mark.parametrize(
    "fields",
    [{"verdict": "reject"}, {"verdict": "uninspected"}, {"shadow": True}, {"unsure": True, "lane": 3}],
)
def test_unreleasable_part_gets_no_pulse(fields):
    harness = SchedulerHarness()
    harness.send_verdict(1, opened_at=0, decided_at=0.15, **fields)
    harness.advance_clock(9)
    assert harness.pulse_times == []


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 500), st.integers(1, 350), st.booleans()), max_size=8))
@example([(0, 1, True), (0, 101, False)])  # a `next_opened_at` of 0.0 is not None
def test_pulse_overlaps_only_the_window_of_one_good_part(parts):
    harness, trigger_times, decided_at = SchedulerHarness(), [], 0.0
    for gap_ms, *_ in parts:
        trigger_times.append((trigger_times[-1] if trigger_times else 0) + gap_ms / 1000)
    for index, (_, latency_ms, is_good) in enumerate(parts):
        decided_at = max(decided_at, trigger_times[index] + latency_ms / 1000)
        next_opened_at = next((t for t in trigger_times[index + 1 : index + 2] if t <= decided_at), None)
        fields = {"verdict": "pass" if is_good else "reject", "next_opened_at": next_opened_at}
        harness.send_verdict(index + 1, trigger_times[index], decided_at, **fields)
    harness.advance_clock(99)
    for pulse_time in harness.pulse_times:
        (part_index,) = (
            index
            for index, trigger_time in enumerate(trigger_times)
            if trigger_time + 0.1 + 1e-9 < pulse_time + 0.02 and pulse_time + 1e-9 < trigger_time + 0.3
        )
        assert parts[part_index][2]
        assert trigger_times[part_index] + 0.1 <= pulse_time <= trigger_times[part_index] + 0.28 + 1e-9


def test_camera_outputs_use_only_timed_pulses(tmp_path):
    with FakeLine(tmp_path, digital_io.run_process, "wire", window_ms=[0, 500]) as line:
        wait_until(lambda: len(line.get_messages(Pulse)) > 6)
        assert {(pulse.output, pulse.width_ms) for pulse in line.get_messages(Pulse)} == {("ready", 50)}
        verdict = line.send_verdict()
        (pulse,) = wait_until(lambda: [pulse for pulse in line.get_messages(Pulse) if pulse.output == "pass"])
        assert (pulse.width_ms, pulse.deadline) == (20, pytest.approx(verdict.opened_at + 0.48, abs=1e-6))
        line.is_heartbeat_enabled = False
        wait_until(lambda: time.monotonic() - line.get_messages(Pulse)[-1].deadline > 0.5)


@contextmanager
def run_line_with_module(
    data_directory, run_process=digital_io.run_process, watchdog_ms=400, module=None, overrides=(), **timing
):
    with module or SimulatedIoModule() as module:
        module_settings = {"host": "127.0.0.1", "port": module.port, "watchdog_ms": 400, "reply_ms": 400}
        module_settings |= {"pass_coil": PASS_COIL, "ready_coil": READY_COIL, "spare_coil": SPARE_COIL}
        module_settings["setup"] = [(WATCHDOG_REGISTER, watchdog_ms)]
        module_settings.update(overrides)
        wire_settings = {"through": "module", "module": module_settings, "window_ms": [0, 1000]} | timing
        with FakeLine(data_directory, run_process, "wire", **wire_settings) as line:
            yield line, module


def send_verdicts_until_pulse(line, module):
    """Retry, because a window can be missed under CPU load."""
    initial_count = len(module.get_rising_edge_times(PASS_COIL))

    def has_pulsed():
        return len(module.get_rising_edge_times(PASS_COIL)) > initial_count

    while not has_pulsed():
        window_end = line.send_verdict().opened_at + line.config.outputs.wire.window_ms[1] / 1000
        wait_until(lambda: has_pulsed() or time.monotonic() > window_end)  # noqa: B023


def test_module_signals_ready_and_pass_and_is_cleared_on_shutdown(tmp_path):
    with run_line_with_module(tmp_path) as (line, module):
        wait_until(lambda: module.high_coils == {READY_COIL})
        send_verdicts_until_pulse(line, module)
        wait_until(lambda: module.high_coils == {READY_COIL})
        rise_time, fall_time = (edge.timestamp for edge in module.edges if edge.coil == PASS_COIL)
        assert fall_time > rise_time
        line.heartbeat_fields |= {"shadow": True}
        wait_until(lambda: not module.high_coils)
        line.heartbeat_fields |= {"shadow": False}
        wait_until(lambda: module.high_coils)
    assert not module.high_coils


def test_module_with_disabled_watchdog_is_not_used(tmp_path):
    with run_line_with_module(tmp_path, watchdog_ms=0) as (line, module):
        reason = wait_until(lambda: line.alarms.get("I/O module"))
        assert reason.code is ReasonCode.IO_MODULE_FAULT
        assert "enable the module's watchdog" in reason.message
        line.send_verdict()
        assert wait_until(lambda: line.alarms.get("PASS withheld")).code is ReasonCode.PASS_WITHHELD
        assert {edge.coil for edge in module.edges} == {SPARE_COIL}


def test_watchdog_is_verified_again_after_response_timeout(tmp_path):
    with run_line_with_module(tmp_path) as (line, module):
        wait_until(lambda: READY_COIL in module.high_coils)
        module.is_responding = False
        assert "timed out" in wait_until(lambda: line.alarms.get("I/O module")).message
        wait_until(lambda: not module.high_coils)
        module.is_responding = True
        wait_until(lambda: READY_COIL in module.high_coils and not line.alarms["I/O module"])
        assert len(module.get_rising_edge_times(SPARE_COIL)) >= 2


class DisconnectOnlyModule(SimulatedIoModule):
    """Clears its coils when a connection closes, but has no watchdog."""

    def _handle_watchdog_expiry(self):
        pass

    def _handle_disconnection(self):
        self._clear_coils()


class SafeModeModule(SimulatedIoModule):
    """After its watchdog expires, it ignores coil writes until `CLEAR_REGISTER` is written."""

    CLEAR_REGISTER = 7
    is_in_safe_mode = False

    def _handle_watchdog_expiry(self):
        self._clear_coils()
        self.is_in_safe_mode = True

    def _execute_function(self, function_code, address, value):
        if (function_code, address) == (WRITE_REGISTER, self.CLEAR_REGISTER):
            self.is_in_safe_mode = False
            return bytes([function_code, 0, address, 0, value])
        return super()._execute_function(
            function_code, address, 0 if function_code == WRITE_COIL and self.is_in_safe_mode else value
        )


class WagoModule(SimulatedIoModule):
    """A 750-series coupler: its watchdog counts in 100 ms and must be started; outputs read back from 512."""

    TIME_REGISTER, STOP_REGISTER, START_REGISTER = 0x1000, 0x1008, 0x100A
    _configured_timeout_s = 0

    def _execute_function(self, function_code, address, value):
        if function_code != WRITE_REGISTER:
            return super()._execute_function(
                function_code, address - 512 * (function_code == READ_COILS), value
            )
        if (address, value) == (self.STOP_REGISTER, 0xAA55):
            self._watchdog_timeout_s = math.inf
        elif (address, value) == (self.START_REGISTER, 1):
            self._watchdog_timeout_s = self._configured_timeout_s
        elif address == self.TIME_REGISTER and self._watchdog_timeout_s == math.inf:
            self._configured_timeout_s = value / 10
        else:
            return bytes([function_code | 0x80, 3])
        return bytes([function_code]) + address.to_bytes(2) + value.to_bytes(2)


@pytest.mark.parametrize(
    ("module_type", "expected_text"),
    [(DisconnectOnlyModule, "enable the module's watchdog"), (SafeModeModule, "safe mode")],
)
def test_module_that_cannot_fail_safe_or_recover_is_not_used(tmp_path, module_type, expected_text):
    with run_line_with_module(tmp_path, module=module_type()) as (line, module):
        assert expected_text in wait_until(lambda: line.alarms.get("I/O module")).message
        assert {edge.coil for edge in module.edges} == {SPARE_COIL}


def test_setup_ends_safe_mode_whenever_the_module_enters_it(tmp_path):
    overrides = {"setup": [(WATCHDOG_REGISTER, 400), (SafeModeModule.CLEAR_REGISTER, 1)]}
    with run_line_with_module(tmp_path, module=SafeModeModule(), overrides=overrides) as (line, module):
        wait_until(lambda: READY_COIL in module.high_coils)
        module.is_in_safe_mode = True
        wait_until(lambda: line.alarms["I/O module"])
        wait_until(lambda: READY_COIL in module.high_coils and not line.alarms["I/O module"])


def test_example_of_the_manual_drives_a_wago_coupler(tmp_path):
    (example,) = re.findall(r"(?s)```yaml\n(outputs:\n  wire:\n    enabled.*?)```", PAGE_PATH.read_text())
    settings = yaml.safe_load(example)["outputs"]["wire"]["module"]
    overrides = {key: settings[key] for key in ("setup", "readback_offset", "watchdog_ms")}
    with run_line_with_module(tmp_path, module=WagoModule(), overrides=overrides) as (line, module):
        wait_until(lambda: READY_COIL in module.high_coils)
        send_verdicts_until_pulse(line, module)


CHILD_SCRIPT = """
import sys
from linesvc.config import Config
from linesvc.ipc import IpcChannel
from linesvc.outputs import digital_io
digital_io.run_process(IpcChannel(Config.model_validate_json(sys.argv[1]), sys.argv[2]))
"""


def test_watchdog_clears_coils_after_crash_during_pulse(tmp_path):
    child_processes = []

    def run_child_process(channel):
        arguments = [channel.config.model_dump_json(), channel._socket.routing_id.decode()]
        channel._socket.close(0)
        child_processes.append(subprocess.Popen([sys.executable, "-c", CHILD_SCRIPT, *arguments]))
        child_processes[0].wait()

    with run_line_with_module(tmp_path, run_child_process, pulse_ms=1000, window_ms=[0, 1600]) as (
        line,
        module,
    ):
        try:
            wait_until(lambda: READY_COIL in module.high_coils)
            send_verdicts_until_pulse(line, module)
            assert PASS_COIL in module.high_coils
        finally:
            child_processes[0].kill()
        wait_until(lambda: not module.high_coils)
