"""The table of 16-bit registers that a PLC exchanges with the handshake. It depends on no protocol.

The Modbus server, the S7 and Logix clients, the PLC programs and the tables in docs/plc.md are all derived
from it. A register's address follows from its index in its list, so new registers are appended.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from linesvc.outputs.handshake import MAX_HELD_RESULTS, Handshake, PlcCommands
from linesvc.outputs.sorting_fields import SortingFields
from linesvc.reasons import get_reason_number
from linesvc.results import Verdict

SourceT = TypeVar("SourceT")

VERDICT_NUMBERS = {"pass": 1, "reject": 2, "uninspected": 3}


@dataclass(frozen=True)
class RegisterField(Generic[SourceT]):
    """A register, or one bit of a register. A value is truncated to 16 bits, and None is encoded as 0."""

    name: str
    description: str
    get_value: Callable[[SourceT], int | None]


def _create_bit_packer(bits: Sequence[RegisterField[SourceT]]) -> Callable[[SourceT], int]:
    return lambda source: sum(bool(bit.get_value(source)) << index for index, bit in enumerate(bits))


def _clamp_to_uint16(value: float) -> int:
    return round(min(max(value, 0), 0xFFFF))


def _encode_position(verdict: Verdict) -> tuple[int, int] | None:
    """Return the part's centre in units of 0.1 mm, or None if it is unknown or overflows an int16."""
    pose = verdict.pose
    if pose and pose.x_mm is not None and pose.y_mm is not None:
        x, y = 10 * pose.x_mm, 10 * pose.y_mm
        if abs(x) <= 0x7FFF and abs(y) <= 0x7FFF:
            return round(x), round(y)
    return None


def _has_plc_id(verdict: Verdict) -> bool:
    return verdict.plc_id is not None and verdict.plc_id <= 0xFFFF


def _encode_score(verdict: Verdict) -> int:
    """Return 100 at the threshold. A threshold of 0 or less has no ratio, so the margin is used."""
    score, threshold = verdict.score, verdict.threshold
    if score is None or threshold is None:
        return 0
    return _clamp_to_uint16(100 * (score / threshold if threshold > 0 else 1 + score - threshold))


def _encode_tenths(value: float | None) -> int:
    return _clamp_to_uint16(10 * (value or 0))


def to_signed_word(word: int) -> int:
    return (word ^ 0x8000) - 0x8000


def _create_last_verdict_getter(get_value: Callable[[Verdict], int]) -> Callable[[Handshake], int]:
    return lambda handshake: get_value(verdict) if (verdict := handshake.line_state.last_verdict) else 0


STATUS_BITS: list[RegisterField[Handshake]] = [
    RegisterField(
        "ready", "Parts are being inspected, and the line is sorting", lambda h: h.line_state.is_ready
    ),
    RegisterField(
        "shadow",
        "Shadow mode: not sorting. Bypass the ejector, and ignore the verdicts",
        lambda h: h.line_state.heartbeat.shadow,
    ),
    RegisterField("joined", "The PLC has echoed `session`", lambda h: h.is_joined),
    RegisterField("result_valid", "A result is held", lambda h: bool(h.held_results)),
    RegisterField(
        "overrun", f"A result was lost while {MAX_HELD_RESULTS} were held. Latched", lambda h: h.has_overrun
    ),
    RegisterField("plc_silent", "The PLC's heartbeat has timed out", lambda h: h.has_plc_timed_out),
    RegisterField("recipe_busy", "A recipe change is in progress", lambda h: h.line_state.is_changing_recipe),
    RegisterField(
        "recipe_fault", "The requested recipe cannot run", lambda h: bool(h.line_state.recipe_fault)
    ),
    RegisterField("alarm", "An alarm is active", lambda h: bool(h.line_state.heartbeat.alarms)),
    RegisterField(
        "lot_active", "The line's lot is the one in the command registers", lambda h: h.is_lot_active
    ),
]

STATUS_REGISTERS: list[RegisterField[Handshake]] = [
    RegisterField(
        "heartbeat",
        "Increments ten times a second while the verdict loop runs",
        lambda h: h.line_state.heartbeat.count,
    ),
    RegisterField("status", "The status bits", _create_bit_packer(STATUS_BITS)),
    RegisterField(
        "last_part",
        "The number of the last part with a verdict",
        _create_last_verdict_getter(lambda v: v.part),
    ),
    RegisterField(
        "last_verdict",
        "Its verdict: 0 none yet, 1 pass, 2 reject, 3 uninspected",
        _create_last_verdict_getter(lambda v: VERDICT_NUMBERS[v.verdict]),
    ),
    RegisterField("boot", "The daemon's start count", lambda h: h.line_state.heartbeat.boot),
    RegisterField("session", "Changes whenever the server starts; never 0", lambda h: h.session_id),
    RegisterField("plc_heartbeat", "Echo of the PLC's heartbeat", lambda h: h.commands.heartbeat),
    RegisterField("trigger_ack", "The id of the last accepted trigger", lambda h: h.accepted_trigger_id),
    RegisterField("recipe", "The active recipe; 0 while none can run", lambda h: h.line_state.active_recipe),
    RegisterField("wanted_recipe", "The last requested recipe", lambda h: h.line_state.requested_recipe),
    RegisterField("version", "The active recipe's model version", lambda h: h.line_state.heartbeat.version),
    RegisterField(
        "deadline_ms",
        "The maximum time from trigger to verdict",
        lambda h: _clamp_to_uint16(h.line_state.heartbeat.deadline_ms),
    ),
    RegisterField(
        "held", "The number of held results, including the current one", lambda h: len(h.held_results)
    ),
    RegisterField(
        "result_number",
        "The held result's sequence number, wrapping from 65535 to 1; 0 for none",
        lambda h: h.held_results[0].number if h.held_results else 0,
    ),
    RegisterField(
        "not_ready_code",
        "The reason code of the not-ready state; 0 while `ready` is set",
        lambda h: get_reason_number(h.line_state.not_ready_code),
    ),
    RegisterField(
        "alarm_code",
        "The reason code of the first active alarm; 0 for none",
        lambda h: get_reason_number(h.line_state.first_alarm_code),
    ),
]

FLAG_BITS: list[RegisterField[Verdict]] = [
    RegisterField("has_id", "`plc_id` is valid. Otherwise the result belongs to no trigger", _has_plc_id),
    RegisterField("shadow", "Inspected in shadow mode", lambda v: v.shadow),
    RegisterField("unsure", "The grade has low confidence", lambda v: v.unsure),
    RegisterField("has_place", "`x`, `y` and `angle` are valid", lambda v: _encode_position(v) is not None),
]

RESULT_ADDRESS = 16
RESULT_REGISTERS: list[RegisterField[Verdict]] = [
    RegisterField("part", "The part's number, from 1 within a run", lambda v: v.part),
    RegisterField("plc_id", "The id of its trigger", lambda v: v.plc_id if _has_plc_id(v) else 0),
    RegisterField("verdict", "0 none, 1 pass, 2 reject, 3 uninspected", lambda v: VERDICT_NUMBERS[v.verdict]),
    RegisterField("flags", "The result's flag bits", _create_bit_packer(FLAG_BITS)),
    RegisterField("lane", "The lane that the recipe assigns", lambda v: v.lane),
    RegisterField("recipe", "The recipe that it was inspected with", lambda v: v.recipe),
    RegisterField("grade", "From 1; 0 for none or low confidence", lambda v: v.grade_number),
    RegisterField("shade", "From 1; 0 for none", lambda v: v.shade),
    RegisterField("defects", "The number of defects", lambda v: _clamp_to_uint16(len(v.defects))),
    RegisterField("score", "The anomaly score, in percent of the threshold", _encode_score),
    RegisterField("x", "The centre, in 0.1 mm, signed", lambda v: (_encode_position(v) or (0, 0))[0]),
    RegisterField("y", "The centre, in 0.1 mm, signed", lambda v: (_encode_position(v) or (0, 0))[1]),
    RegisterField(
        "angle", "In 0.01°, clockwise, signed", lambda v: round(100 * v.pose.angle) if v.pose else 0
    ),
    RegisterField("latency_ms", "The time from trigger to verdict", lambda v: _clamp_to_uint16(v.latency_ms)),
    RegisterField(
        "reason_code", "The result's reason code; 0 for none", lambda v: get_reason_number(v.reason_code)
    ),
]

SORTING_REGISTERS: list[RegisterField[SortingFields]] = [
    RegisterField("quality", "The quality class, from 1; 0 for none", lambda s: s.quality_number),
    RegisterField("calibre", "The calibre class, from 1; 0 for none", lambda s: s.calibre),
    RegisterField(
        "length", "The longer side, in 0.1 mm; 0 if not measured", lambda s: _encode_tenths(s.length_mm)
    ),
    RegisterField(
        "width", "The shorter side, in 0.1 mm; 0 if not measured", lambda s: _encode_tenths(s.width_mm)
    ),
    RegisterField("face", "The printed face, from 1; 0 for none", lambda s: s.face),
    RegisterField(
        "defect_kind", "The number of the worst defect's kind; 0 for none", lambda s: s.defect_kind_number
    ),
    RegisterField(
        "defect_area", "Its area, in 0.1 mm²; 0 without a scale", lambda s: _encode_tenths(s.defect_area_mm2)
    ),
    RegisterField(
        "defect_length",
        "Its length, in 0.1 mm; 0 without a scale",
        lambda s: _encode_tenths(s.defect_length_mm),
    ),
    RegisterField("defect_pixels", "Its area, in pixels", lambda s: _clamp_to_uint16(s.defect_area_px)),
]

LAST_RESULT_ADDRESS = 31
LAST_RESULT_REGISTERS: list[RegisterField[Verdict]] = [
    RegisterField(
        "last_reason_code",
        "The reason code of `last_part`; 0 for none",
        lambda v: get_reason_number(v.reason_code),
    ),
]

RING_ENTRY_REGISTERS = RESULT_REGISTERS[:6]
# The start address of each of the 15 entries, newest first.
RING_ADDRESSES = range(32, 32 + 15 * len(RING_ENTRY_REGISTERS), len(RING_ENTRY_REGISTERS))
READ_ONLY_REGISTER_COUNT = 125

# The process image is the status and the whole held result, as one block for every protocol.
PROCESS_IMAGE_ADDRESS = 300
PROCESS_IMAGE_NAMES = [
    *(field.name for field in STATUS_REGISTERS),
    *(f"result_{field.name}" for field in RESULT_REGISTERS),
    *(f"result_{field.name}" for field in SORTING_REGISTERS),
]
LAST_PART_IMAGE_ADDRESS = 400  # the same layout, with the last part's result instead of the held one

COMMAND_ADDRESS = 200
CONTROL_BITS = {
    "hold": "Hold each result until it is acknowledged",
    "clear_overrun": "A rising edge clears `overrun`",
}
COMMAND_REGISTERS = {
    "session": "Echo `session` to join. Any other value leaves the session and discards the held results",
    "control": "The control bits",
    "heartbeat": "Any value that keeps changing",
    "recipe": "The recipe to run; 0 leaves the selection to the operator",
    "trigger": "The id of the part at the camera. Each change is one trigger",
    "acknowledge": "The `result_number` that the PLC has read",
    "lot_high": "The lot number's upper 16 bits",
    "lot_low": "Its lower 16 bits. A lot number of 0 leaves the lot to the operator",
}

# An S7 data block holds this word, then the command registers, then the process image.
S7_SIGNATURE = int.from_bytes(b"LS")
S7_IMAGE_OFFSET = 2 + 2 * len(COMMAND_REGISTERS)  # in bytes


def read_process_image(handshake: Handshake) -> list[int]:
    return _encode_image(handshake, handshake.held_results[0].verdict if handshake.held_results else None)


def read_last_part_image(handshake: Handshake) -> list[int]:
    return _encode_image(handshake, handshake.line_state.last_verdict)


def _encode_image(handshake: Handshake, verdict: Verdict | None) -> list[int]:
    words = _encode_fields(STATUS_REGISTERS, handshake)
    if verdict:
        words += _encode_fields(RESULT_REGISTERS, verdict)
        words += _encode_fields(SORTING_REGISTERS, handshake.line_state.get_sorting_fields(verdict))
    return words + [0] * (len(PROCESS_IMAGE_NAMES) - len(words))


def _encode_fields(fields: Sequence[RegisterField[SourceT]], source: SourceT) -> list[int]:
    return [(field.get_value(source) or 0) & 0xFFFF for field in fields]


def read_registers(handshake: Handshake, start_address: int, count: int) -> list[int]:
    """Return a consistent snapshot of `count` read-only registers. Only those are evaluated."""
    words = [0] * READ_ONLY_REGISTER_COUNT
    end_address = start_address + count

    def fill_block(block_address: int, fields: Sequence[RegisterField[SourceT]], source: SourceT) -> None:
        for address in range(
            max(block_address, start_address), min(block_address + len(fields), end_address)
        ):
            words[address] = (fields[address - block_address].get_value(source) or 0) & 0xFFFF

    fill_block(0, STATUS_REGISTERS, handshake)
    if handshake.held_results:
        fill_block(RESULT_ADDRESS, RESULT_REGISTERS, handshake.held_results[0].verdict)
    if last_verdict := handshake.line_state.last_verdict:
        fill_block(LAST_RESULT_ADDRESS, LAST_RESULT_REGISTERS, last_verdict)
    for entry_address, verdict in zip(RING_ADDRESSES, handshake.line_state.recent_verdicts, strict=False):
        fill_block(entry_address, RING_ENTRY_REGISTERS, verdict)
    return words[start_address:end_address]


def decode_commands(words: Sequence[int]) -> PlcCommands:
    values = dict(zip(COMMAND_REGISTERS, words, strict=True))
    values["lot"] = values.pop("lot_high") << 16 | values.pop("lot_low")
    control_word = values.pop("control")
    control_bits = {name: bool(control_word >> index & 1) for index, name in enumerate(CONTROL_BITS)}
    return PlcCommands(**values, **control_bits)  # type: ignore[arg-type]


def encode_commands(commands: PlcCommands) -> list[int]:
    values = commands._asdict()
    values["control"] = sum(values[name] << index for index, name in enumerate(CONTROL_BITS))
    values["lot_high"], values["lot_low"] = divmod(commands.lot, 1 << 16)
    return [values[name] for name in COMMAND_REGISTERS]


def decode_registers(
    fields: Sequence[RegisterField[SourceT]], words: Sequence[int], address: int = 0
) -> dict[str, int]:
    """Map the names of `fields` to their values, in the block that starts at `words[address]`."""
    return {field.name: words[address + offset] for offset, field in enumerate(fields)}


def decode_bits(bits: Sequence[RegisterField[SourceT]], word: int) -> set[str]:
    """Return the names of the `bits` that are set in `word`."""
    return {bit.name for index, bit in enumerate(bits) if word >> index & 1}
