"""PASS and READY as digital signals, on the camera's outputs or on a remote I/O module."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

from linesvc.config import Config
from linesvc.ipc import IpcChannel
from linesvc.ipc_messages import Heartbeat, Message, Pulse, Stop
from linesvc.outputs.line_state import LineEvent, LineState
from linesvc.outputs.remote_io_client import RemoteIoClient
from linesvc.reasons import ReasonCode
from linesvc.results import Verdict

READY_PULSE_INTERVAL_S = 0.1
READY_PULSE_WIDTH_MS = 50.0
SHUTDOWN_TIMEOUT_S = 3.0  # for the pulses that are still scheduled when the daemon stops


class DigitalOutputs(Protocol):
    def start_pass_pulse(self, width_s: float, deadline: float) -> bool:
        """Set PASS high for `width_s`, unless `deadline` has passed. Return whether the pulse started."""

    def update_outputs(self, is_ready: bool) -> float:
        """Refresh READY and end an expired pulse. Return the time at which to call this again."""


def run_process(channel: IpcChannel) -> None:
    line_state, module_config = LineState(channel.send), channel.config.outputs.wire.module
    outputs = (
        RemoteIoClient(module_config, line_state.set_alarm) if module_config else CameraOutputs(channel.send)
    )
    scheduler = PassPulseScheduler(channel.config, line_state, outputs)
    shutdown_deadline = math.inf
    while time.monotonic() < shutdown_deadline and (shutdown_deadline == math.inf or scheduler.is_busy):
        match channel.receive(max(0, scheduler.run_due_tasks() - time.monotonic())):
            case Stop():
                line_state.mark_stopped()
                shutdown_deadline = time.monotonic() + SHUTDOWN_TIMEOUT_S
            case Verdict() | Heartbeat() as event:
                line_state.handle_message(event)
    scheduler.run_due_tasks()


class ScheduledPulse(NamedTuple):
    part_number: int
    opened_at: float  # the origin of the part's window
    earliest_start: float
    latest_start: float


class PassPulseScheduler:
    """Schedules the PASS pulses. A digital signal carries no id, so only its timing identifies the part.

    A pulse is withheld unless it lies entirely inside its part's window and outside the adjacent parts'.
    """

    def __init__(self, config: Config, line_state: LineState, outputs: DigitalOutputs) -> None:
        wire_config = config.outputs.wire
        assert wire_config.window_ms
        self._config, self._line_state, self._outputs = config, line_state, outputs
        self._window_start_s, self._window_end_s = (ms / 1000 for ms in wire_config.window_ms)
        self._pulse_width_s = wire_config.pulse_ms / 1000
        module_latency_s = wire_config.module.reply_ms / 1000 if wire_config.module else 0
        self._max_pulse_duration_s = self._pulse_width_s + module_latency_s
        self._scheduled_pulses: deque[ScheduledPulse] = deque()
        self._last_opened_at = line_state.clock()  # a part may have arrived just before this process started
        self._pulse_ends_at = -math.inf
        line_state.observers.append(self._handle_event)

    @property
    def is_busy(self) -> bool:
        return bool(self._scheduled_pulses) or self._line_state.clock() < self._pulse_ends_at

    def run_due_tasks(self) -> float:
        """Start the pulses that are due, and update READY. Return the time at which to call this again."""
        pulses, clock = self._scheduled_pulses, self._line_state.clock
        while pulses and pulses[0].earliest_start <= clock():
            pulse = pulses.popleft()
            if self._outputs.start_pass_pulse(self._pulse_width_s, pulse.latest_start):
                self._pulse_ends_at = clock() + self._pulse_width_s
                self._line_state.set_alarm(ReasonCode.PASS_WITHHELD, None)
            else:
                self._report_withheld_pulse(
                    pulse.part_number,
                    f"it could not be sent {1000 * (clock() - pulse.opened_at):.0f} ms after the trigger"
                    f" (latest start {1000 * (pulse.latest_start - pulse.opened_at):.0f} ms)",
                )
        next_update_at = self._outputs.update_outputs(self._line_state.is_ready)
        return min(next_update_at, pulses[0].earliest_start if pulses else math.inf)

    def _handle_event(self, event: LineEvent) -> None:
        if not isinstance(event, Verdict):
            return
        previous_opened_at = self._last_opened_at
        self._last_opened_at = max(previous_opened_at, event.opened_at)
        pulses = self._scheduled_pulses
        if pulses and (last_pulse := pulses[-1]).part_number == event.part - 1:
            latest_start = min(last_pulse.latest_start, self._compute_latest_start_before(event.opened_at))
            pulses[-1] = last_pulse._replace(latest_start=latest_start)
        if self._is_releasable(event):
            self._schedule_pulse(event, previous_opened_at)

    def _schedule_pulse(self, verdict: Verdict, previous_opened_at: float) -> None:
        opened_at = verdict.opened_at
        next_opened_at = math.inf if verdict.next_opened_at is None else verdict.next_opened_at
        earliest_start = max(self._line_state.clock(), opened_at + self._window_start_s)
        own_window_limit = opened_at + self._window_end_s - self._max_pulse_duration_s
        next_window_limit = self._compute_latest_start_before(next_opened_at)
        if earliest_start < previous_opened_at + self._window_end_s:
            cause = (
                f"it overlaps the window of the part {1000 * (opened_at - previous_opened_at):.0f} ms earlier"
            )
            self._report_withheld_pulse(verdict.part, cause)
        elif earliest_start > next_window_limit:
            cause = f"it overlaps the window of the part {1000 * (next_opened_at - opened_at):.0f} ms later"
            self._report_withheld_pulse(verdict.part, cause)
        else:
            latest_start = min(own_window_limit, next_window_limit)
            self._scheduled_pulses.append(
                ScheduledPulse(verdict.part, opened_at, earliest_start, latest_start)
            )

    def _compute_latest_start_before(self, next_opened_at: float) -> float:
        """Return the latest start of a pulse that ends before the next part's window begins."""
        return next_opened_at + self._window_start_s - self._max_pulse_duration_s

    def _is_releasable(self, verdict: Verdict) -> bool:
        """One bit cannot encode a lane, so a part that is assigned to the recheck lane gets no pulse."""
        recheck_lane = self._config.get_recipe_settings(verdict.recipe).lanes.recheck
        return verdict.verdict == "pass" and verdict.lane != recheck_lane and not verdict.shadow

    def _report_withheld_pulse(self, part_number: int, cause: str) -> None:
        self._line_state.set_alarm(
            ReasonCode.PASS_WITHHELD,
            f"Good part {part_number} got no PASS pulse: {cause}."
            f" `window_ms` is [{1000 * self._window_start_s:g}, {1000 * self._window_end_s:g}].",
        )


class CameraOutputs:
    """The camera's timer ends each pulse. READY is a pulse train, because a level would survive a crash."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self._send = send
        self._next_ready_pulse_at = 0.0

    def start_pass_pulse(self, width_s: float, deadline: float) -> bool:
        if is_on_time := time.monotonic() <= deadline:
            self._send(Pulse(output="pass", width_ms=1000 * width_s, deadline=deadline))
        return is_on_time

    def update_outputs(self, is_ready: bool) -> float:
        if (now := time.monotonic()) >= self._next_ready_pulse_at:
            self._next_ready_pulse_at = deadline = now + READY_PULSE_INTERVAL_S
            if is_ready:
                self._send(Pulse(output="ready", width_ms=READY_PULSE_WIDTH_MS, deadline=deadline))
        return self._next_ready_pulse_at
