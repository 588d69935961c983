"""A simulated PLC with the logic of the programs in examples/plc."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from linesvc.outputs.handshake import PlcCommands
from linesvc.outputs.register_map import (
    FLAG_BITS,
    RESULT_ADDRESS,
    RING_ADDRESSES,
    RING_ENTRY_REGISTERS,
    STATUS_BITS,
    STATUS_REGISTERS,
    VERDICT_NUMBERS,
    decode_bits,
    decode_registers,
    encode_commands,
)
from linesvc.simulation.plc_links import ModbusLink, PlcLink

HEARTBEAT_TIMEOUT_S = 1.0
VERDICTS_BY_NUMBER = {number: verdict for verdict, number in VERDICT_NUMBERS.items()}


class RegisterResult(NamedTuple):
    """A verdict as decoded from the registers. `part` is truncated to 16 bits."""

    boot: int
    part: int
    plc_id: int | None
    verdict: str
    lane: int
    recipe: int
    is_shadow: bool

    @classmethod
    def from_registers(cls, words: Sequence[int], address: int) -> Self:
        entry = decode_registers(RING_ENTRY_REGISTERS, words, address)
        flags = decode_bits(FLAG_BITS, entry["flags"])
        return cls(
            boot=decode_registers(STATUS_REGISTERS, words)["boot"],
            part=entry["part"],
            plc_id=entry["plc_id"] if "has_id" in flags else None,
            verdict=VERDICTS_BY_NUMBER.get(entry["verdict"], ""),
            lane=entry["lane"],
            recipe=entry["recipe"],
            is_shadow="shadow" in flags,
        )


@dataclass(eq=False)
class TrackedPart:
    id: int
    label: object
    arrived_at: float
    recipe: int = 0  # the one that was requested when the part arrived
    is_triggered: bool = False  # the trigger was acknowledged while the part was still at the camera
    result: RegisterResult | None = None  # None unless it arrived before the part reached the gate
    is_released: bool | None = None  # None until the part reaches the gate


class SimulatedPlc:
    """A context manager that polls in a background thread and reconnects automatically.

    `link` is the daemon's Modbus port, or the memory of an S7 or Logix server.
    With `gate_delay_s=None` it only reads. Otherwise it joins the handshake, triggers each added part, and
    releases or diverts it `gate_delay_s` later. A part stays at the camera for `trigger_window_s`.
    One poll transfers at most one trigger and one result.
    """

    def __init__(
        self,
        link: int | PlcLink,
        poll_interval_s: float = 0.02,
        gate_delay_s: float | None = None,
        trigger_window_s: float = 0.1,
        first_id: int = 1,
    ) -> None:
        self.recipe = 0  # the recipe to request; 0 leaves the selection to the operator
        self.lot = 0  # likewise
        self.status: dict[str, int] = {}  # the status registers by name; empty while disconnected
        self.observed_results: list[RegisterResult] = []  # from the ring buffer, each once and in order
        self.missed_count = 0  # results that left the ring buffer between two polls
        self.parts: list[TrackedPart] = []
        self._link = ModbusLink(link) if isinstance(link, int) else link
        self._first_id = first_id
        self._poll_interval_s = poll_interval_s
        self._gate_delay_s = gate_delay_s
        self._trigger_window_s = trigger_window_s
        self._commands = PlcCommands(hold=True, trigger=(first_id - 1) & 0xFFFF)
        self._untriggered_parts: deque[TrackedPart] = deque()
        self._parts_before_gate: deque[TrackedPart] = deque()
        self._unacknowledged_part: TrackedPart | None = None  # its id is in the `trigger` register
        self._heartbeat_count, self._heartbeat_changed_at = 0, -HEARTBEAT_TIMEOUT_S
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_poll_loop, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()
        self._close_connection()

    @property
    def status_bits(self) -> set[str]:
        return decode_bits(STATUS_BITS, self.status.get("status", 0))

    @property
    def is_ready(self) -> bool:
        required_bits = {"ready"} if self._gate_delay_s is None else {"ready", "joined"}
        heartbeat_age_s = time.monotonic() - self._heartbeat_changed_at
        return required_bits <= self.status_bits and heartbeat_age_s < HEARTBEAT_TIMEOUT_S

    @property
    def is_idle(self) -> bool:
        """Whether every part has reached the gate."""
        return not self._parts_before_gate

    def add_part(self, label: object = None) -> TrackedPart:
        """Simulate a part's arrival at the photoelectric sensor."""
        if self._gate_delay_s is None:
            raise ValueError("add_part requires gate_delay_s: with None, the PLC is read-only")
        recipe = self.recipe or self.status.get("wanted_recipe", 0)
        part = TrackedPart((self._first_id + len(self.parts)) & 0xFFFF, label, time.monotonic(), recipe)
        self.parts.append(part)
        self._parts_before_gate.append(part)
        self._untriggered_parts.append(part)
        return part

    def _run_poll_loop(self) -> None:
        next_poll_at = time.monotonic()
        while not self._stop_event.wait(max(0, next_poll_at - time.monotonic())):
            next_poll_at = max(next_poll_at + self._poll_interval_s, time.monotonic())
            try:
                is_read_only = self._gate_delay_s is None
                self._update_status(
                    self._link.exchange_registers([]) if is_read_only else self._run_handshake_cycle()
                )
            except OSError:
                self._close_connection()
            self._update_gate()

    def _run_handshake_cycle(self) -> Sequence[int]:
        untriggered, part = self._untriggered_parts, self._unacknowledged_part
        while untriggered and not self._is_in_trigger_window(untriggered[0]):
            untriggered.popleft()
        if not part or not self._is_in_trigger_window(part):
            part = untriggered.popleft() if untriggered and "joined" in self.status_bits else None
        self._commands = self._commands._replace(
            heartbeat=(self._commands.heartbeat + 1) & 0xFFFF,
            recipe=self.recipe,
            lot=self.lot,
            trigger=part.id if part else self._commands.trigger,
        )
        words = self._link.exchange_registers(encode_commands(self._commands))
        status = decode_registers(STATUS_REGISTERS, words)
        if status["session"] != self._commands.session:
            part = None
        elif part and status["trigger_ack"] == part.id:
            part.is_triggered, part = self._is_in_trigger_window(part), None
        self._unacknowledged_part = part
        self._commands = self._commands._replace(session=status["session"])
        if status["result_number"] not in (0, self._commands.acknowledge):
            self._assign_result(RegisterResult.from_registers(words, RESULT_ADDRESS))
            self._commands = self._commands._replace(acknowledge=status["result_number"])
        return words

    def _is_in_trigger_window(self, part: TrackedPart) -> bool:
        return time.monotonic() - part.arrived_at <= self._trigger_window_s

    def _assign_result(self, result: RegisterResult) -> None:
        self._update_gate()
        for part in tuple(self._parts_before_gate):
            if part.is_triggered and part.id == result.plc_id and part.result is None:
                part.result = result

    def _update_gate(self) -> None:
        """Release or divert the parts that have reached the gate."""
        parts = self._parts_before_gate
        while parts and time.monotonic() - parts[0].arrived_at >= (self._gate_delay_s or 0):
            result = parts[0].result
            is_passed = result is not None and result.verdict == "pass" and not result.is_shadow
            is_expected_recipe = result is not None and result.recipe == parts[0].recipe
            parts[0].is_released = is_passed and is_expected_recipe and self.is_ready
            parts.popleft()

    def _update_status(self, words: Sequence[int]) -> None:
        status = decode_registers(STATUS_REGISTERS, words)
        if status["heartbeat"] != self._heartbeat_count:
            self._heartbeat_count, self._heartbeat_changed_at = status["heartbeat"], time.monotonic()
        observed = self.observed_results
        last_part = observed[-1].part if observed and observed[-1].boot == status["boot"] else 0
        if self._link.has_ring_buffer and status["boot"] and status["last_verdict"]:
            new_count = (status["last_part"] - last_part) & 0xFFFF
            entries = (
                RegisterResult.from_registers(words, address) for address in RING_ADDRESSES[:new_count]
            )
            new_results = [result for result in entries if result.verdict]
            self.missed_count += new_count - len(new_results)
            observed.extend(reversed(new_results))
        self.status = status

    def _close_connection(self) -> None:
        """Also leave the session, so that an undelivered trigger is not executed after reconnecting."""
        self._link.close()
        self.status, self._unacknowledged_part = {}, None
        self._commands = self._commands._replace(session=0)
