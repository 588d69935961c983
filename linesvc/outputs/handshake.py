"""The handshake state machine for a cyclically polling PLC. It does no I/O and depends on no protocol.

Commands are numbers instead of bits, which makes them idempotent, so a PLC can write all of them in every
cycle. An acknowledgement carries its result's number, so the PLC cannot fall one part behind. Commands
carry the session id, so a restarted process ignores stale ones.
"""

import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from linesvc.outputs.line_state import LineEvent, LineState, RequestRejectedError
from linesvc.reasons import ReasonCode
from linesvc.results import Verdict

MAX_HELD_RESULTS = 32
# How long after the last verdict a stopping output keeps serving the PLC.
FINAL_READ_TIMEOUT_S = 0.5
FINAL_ACKNOWLEDGEMENT_TIMEOUT_S = 1.0


class PlcCommands(NamedTuple):
    """What the PLC writes. The fields have the documented names of the command registers and bits."""

    session: int = 0
    hold: bool = False
    clear_overrun: bool = False
    heartbeat: int = 0
    recipe: int = 0
    trigger: int = 0
    acknowledge: int = 0
    lot: int = 0  # 32 bits, in two registers


class HeldResult(NamedTuple):
    number: int
    verdict: Verdict


def increment_sequence_number(number: int) -> int:
    """Return the successor of `number` in 1 to 65535, wrapping around. 0 is reserved for none."""
    return number % 0xFFFF + 1


def create_session_id() -> int:
    """Derive an id from the clock, so that it is unique within four hours without any stored state."""
    return increment_sequence_number(int(4 * time.time()))


class Handshake:
    def __init__(self, line_state: LineState, session_id: int, plc_timeout_s: float) -> None:
        self.line_state = line_state
        self.session_id = session_id
        self.held_results: deque[HeldResult] = deque()  # oldest first
        self.has_overrun = False
        self.accepted_trigger_id = 0
        self.commands = PlcCommands()
        self._plc_timeout_s = plc_timeout_s
        self._last_result_number = 0
        self._joined_at = 0.0
        self._plc_heartbeat_changed_at: float | None = None
        line_state.observers.append(self._handle_event)

    @property
    def is_joined(self) -> bool:
        return self.commands.session == self.session_id

    @property
    def has_plc_timed_out(self) -> bool:
        """Monitoring starts with the first change of the PLC's heartbeat."""
        changed_at = self._plc_heartbeat_changed_at
        return changed_at is not None and self.line_state.clock() - changed_at > self._plc_timeout_s

    @property
    def is_draining(self) -> bool:
        """Whether the PLC may still need to read the last verdict. A stopping output waits while it is."""
        verdict = self.line_state.last_verdict
        if verdict is None:
            return False
        decided_at = verdict.opened_at + verdict.latency_ms / 1000
        timeout_s = FINAL_ACKNOWLEDGEMENT_TIMEOUT_S if self.held_results else FINAL_READ_TIMEOUT_S
        return self.line_state.clock() - decided_at < timeout_s

    @property
    def is_lot_active(self) -> bool:
        return bool(self.commands.lot) and self.line_state.heartbeat.lot == str(self.commands.lot)

    def start_session(self, session_id: int) -> None:
        """Discard the held results, and ignore triggers until the PLC has echoed `session_id`."""
        self.session_id, self.commands = session_id, self.commands._replace(session=0)
        self._reset_session()

    def monitor_plc_heartbeat(self) -> None:
        """Start the monitoring now, so that a PLC whose program never runs times out too."""
        if self._plc_heartbeat_changed_at is None:
            self._plc_heartbeat_changed_at = self.line_state.clock()

    def apply_commands(
        self, commands: PlcCommands, *, is_recipe_written: bool = True, is_lot_written: bool = True
    ) -> None:
        """Process one write by the PLC.

        For a partial write without `recipe` or `lot`, pass False for that flag, so that an old value does
        not override the operator's selection.
        """
        if is_lot_written and commands.lot:
            with suppress(RequestRejectedError):  # the `lot_active` bit shows whether it was accepted
                self.line_state.set_lot(str(commands.lot))
        if is_recipe_written and commands.recipe:
            with suppress(RequestRejectedError):  # the `wanted_recipe` register shows whether it was accepted
                self.line_state.select_recipe(commands.recipe)
        previous, was_joined, self.commands = self.commands, self.is_joined, commands
        if commands.heartbeat != previous.heartbeat:
            self._plc_heartbeat_changed_at = self.line_state.clock()
        if self.is_joined != was_joined:
            self._reset_session()
        elif self.is_joined:
            if commands.clear_overrun and not previous.clear_overrun:
                self.has_overrun = False
            if not commands.hold:
                self.held_results.clear()
            if self.held_results and self.held_results[0].number == commands.acknowledge:
                self.held_results.popleft()
            if commands.trigger != previous.trigger:
                # A rejected trigger is not retried, because the part has left the camera by then.
                with suppress(RequestRejectedError):
                    self.line_state.send_trigger(commands.trigger)
                    self.accepted_trigger_id = commands.trigger

    def _reset_session(self) -> None:
        self.held_results.clear()
        self.has_overrun = False
        self.accepted_trigger_id = self.commands.trigger if self.is_joined else 0
        self._last_result_number = self.commands.acknowledge  # so the stale value acknowledges no new result
        self._joined_at = self.line_state.clock()

    def _handle_event(self, event: LineEvent) -> None:
        is_holding = self.is_joined and self.commands.hold
        if is_holding and isinstance(event, Verdict) and event.opened_at >= self._joined_at:
            if len(self.held_results) < MAX_HELD_RESULTS:
                self._last_result_number = increment_sequence_number(self._last_result_number)
                self.held_results.append(HeldResult(self._last_result_number, event))
            else:
                self.has_overrun = True
        self._update_alarms()

    def _update_alarms(self) -> None:
        overrun_message = timeout_message = None
        if self.has_overrun:
            overrun_message = (
                f"Results were lost because the PLC left the maximum of {MAX_HELD_RESULTS} unacknowledged."
                " Check its program and poll interval."
            )
        if self.has_plc_timed_out:
            timeout_message = (
                f"The PLC's heartbeat has stayed at {self.commands.heartbeat} for longer than"
                f" `plc_timeout_ms` ({1000 * self._plc_timeout_s:g} ms). Check the PLC and its cable."
            )
        self.line_state.set_alarm(ReasonCode.PLC_OVERRUN, overrun_message)
        self.line_state.set_alarm(ReasonCode.PLC_SILENT, timeout_message)
