"""The shipped PLC programs: parsed by blark, and executed against the real handshake."""

import csv
import re
import textwrap

import pytest

from linesvc.ipc_messages import Heartbeat, SetLot, Trigger
from linesvc.outputs import register_map
from linesvc.outputs.handshake import Handshake
from linesvc.outputs.line_state import LineState
from linesvc.results import Verdict
from tests.outputs.plc_sources import INPUTS, LOGIX_PREFIX, OUTPUTS, SOURCE_DIRECTORY, SOURCES, STATE

SCAN_MS = 10
PYTHON_REPLACEMENTS = [
    (r"(?s)\(\*.*?\*\)|END_IF;|END_FOR;|DINT_TO_INT|;", ""),
    (r"\n +AND", " AND"),
    (r"FOR (\w+) := 0 TO (\d+) DO", r"for \1 in range(\2 + 1):"),
    *{" = ": " == ", ":=": "=", "<>": "!=", " / ": " // ", " THEN": ":"}.items(),
    *{"ELSIF": "elif", "ELSE": "else:", "MOD": "%", "TRUE": "True", "FALSE": "False"}.items(),
    (r"\b(IF|AND|NOT)\b", lambda match: match[1].lower()),
]


def extract_logic(file_name):
    """Return the statements of a program, with the variable names of the IEC version."""
    source = (SOURCE_DIRECTORY / file_name).read_text()
    logic = textwrap.dedent(re.split(r"END_VAR\n(?:BEGIN\n)?", source)[-1].replace("END_FUNCTION_BLOCK", ""))
    members = re.findall(r"(\w+) : INT;  // DBW", source)
    for array in "Tx", "Rx":
        for index, member in enumerate(member for member in members if member.startswith(array)):
            logic = re.sub(rf'"Linesvc"\.{member}\b', f"{array}[{index}]", logic)
    return logic.replace(LOGIX_PREFIX, "")


class ProgramHarness:
    """Runs a program, translated to Python, with a scan and a poll every `SCAN_MS` of a fake clock."""

    def __init__(self, file_name):
        code = extract_logic(file_name)
        for pattern, replacement in PYTHON_REPLACEMENTS:
            code = re.sub(pattern, replacement, code)
        self._code = compile(code, file_name, "exec")
        self.variables = {name: [0] * length or 0 for name, _, _, length in INPUTS + OUTPUTS + STATE}
        self.variables |= {"Tx": [0] * 8, "Rx": [0] * 40, "ElapsedMs": SCAN_MS, "BeltAdvance": SCAN_MS}
        self.variables |= {"GateDistance": 2000, "TriggerWindowMs": 100}
        self.now, self.sent_messages, self.gate_events = 0.0, [], []
        self.is_polling, self.heartbeat_fields = True, {"ready": True, "recipe": 1, "model": "m"}
        self.line_state = LineState(self.sent_messages.append, lambda: self.now)
        self._handshake = Handshake(self.line_state, session_id=50_000, plc_timeout_s=2)
        self.run_scans(100)

    def run_scans(self, duration_ms):
        variables = self.variables
        for _ in range(duration_ms // SCAN_MS):
            self.now += SCAN_MS / 1000
            exec(self._code, {}, variables)
            variables["PartArrived"] = False
            assert all(-0x8000 <= word <= 0x7FFF for word in variables["Tx"])
            if variables["AtGate"]:
                self.gate_events.append((bool(variables["Release"]), variables["Lane"]))
            count = int(10 * self.now)
            self.line_state.handle_message(Heartbeat(run="r", boot=1, count=count, **self.heartbeat_fields))
            if self.is_polling:
                commands = register_map.decode_commands([word & 0xFFFF for word in variables["Tx"]])
                self._handshake.apply_commands(commands)
                image = register_map.read_process_image(self._handshake)
                variables["Rx"] = list(map(register_map.to_signed_word, image))

    def send_part(self, ack_delay_ms=0, **fields):
        """Trigger a part and deliver its verdict. Return the id of the trigger."""
        self.variables["PartArrived"], self.is_polling = True, False
        self.run_scans(ack_delay_ms)
        self.is_polling = True
        self.run_scans(30)
        plc_id = [message for message in self.sent_messages if isinstance(message, Trigger)][-1].plc_id
        fields = {"verdict": "pass", "plc_id": plc_id, "recipe": 1, "lane": 11} | fields
        self.line_state.handle_message(Verdict(run="r", part=1, opened_at=self.now, **fields))
        self.run_scans(30)
        return plc_id

    def wait_for_gate(self):
        self.run_scans(2000)
        return self.gate_events


@pytest.fixture(params=["modbus.st", "s7.scl", "logix.st"])
def program(request):
    return ProgramHarness(request.param)


@pytest.mark.parametrize("file_name", SOURCES)
def test_shipped_source_is_up_to_date(file_name):
    content = (SOURCE_DIRECTORY / file_name).read_bytes()
    assert content == SOURCES[file_name].encode(), "run `python -m tests.outputs.doc_tables`"


def test_blark_parses_every_program():
    """blark has no grammar for SCL's data block, so the vendors' logic gets the IEC declarations."""
    from blark.parse import parse_source_code
    from lark import LarkError

    source = (SOURCE_DIRECTORY / "modbus.st").read_text()
    declarations = source.replace(extract_logic("modbus.st"), "{}")
    assert extract_logic("s7.scl").strip() == extract_logic("modbus.st").strip()
    for program in source, declarations.format(extract_logic("logix.st")):
        assert parse_source_code(program).exception is None
    assert isinstance(parse_source_code("PROGRAM P IF x THEN END_PROGRAM").exception, LarkError)


def test_logix_tags_declare_every_operand_of_the_routine():
    rows = csv.reader((SOURCE_DIRECTORY / "logix-tags.csv").read_text().splitlines())
    data_types = {row[2]: row[4] for row in rows if row[0] == "TAG"}
    assert data_types.keys() == set(re.findall(r"Linesvc_\w+", (SOURCE_DIRECTORY / "logix.st").read_text()))
    assert (data_types["Linesvc_Tx"], data_types["Linesvc_Rx"]) == ("INT[8]", "INT[40]")


def test_only_a_timely_pass_with_its_own_id_and_recipe_is_released(program):
    program.send_part()
    program.send_part(verdict="reject", lane=2)
    program.send_part(verdict="uninspected", lane=3)
    program.send_part(plc_id=999)
    program.send_part(plc_id=None)
    program.send_part(shadow=True)
    program.send_part(recipe=2)
    program.send_part(ack_delay_ms=150)
    program.send_part(lane=12)
    assert program.wait_for_gate() == [(True, 11), (False, 2), (False, 3), *[(False, 0)] * 5, (True, 12)]


def test_part_inspected_with_previous_recipe_during_changeover_is_diverted(program):
    program.variables["Recipe"] = 2
    program.send_part(recipe=1)
    program.send_part(recipe=2)
    assert program.wait_for_gate() == [(False, 0), (True, 11)]


@pytest.mark.parametrize("fault", ["not ready", "no poll"])
def test_passed_part_is_diverted_without_ready(program, fault):
    program.send_part()
    program.heartbeat_fields["ready"], program.is_polling = fault != "not ready", fault != "no poll"
    assert program.wait_for_gate() == [(False, 0)]


@pytest.mark.parametrize("inputs", [{"TriggerWindowMs": 400}, {"HardwareTrigger": True}])
def test_slow_poller_releases_parts(program, inputs):
    program.variables |= inputs
    program.send_part(ack_delay_ms=300)
    assert program.wait_for_gate() == [(True, 11)]


@pytest.mark.parametrize(("last_id", "expected_ids"), [(32766, [32767, 32768]), (-2, [65535, 0])])
def test_ids_wrap_as_unsigned_words(program, last_id, expected_ids):
    program.variables["Tx"][4] = last_id
    assert [program.send_part(), program.send_part()] == expected_ids
    assert program.wait_for_gate() == [(True, 11)] * 2


def test_lot_number_has_31_bits(program):
    program.variables["Lot"] = 2**31 - 2
    program.run_scans(50)
    assert [message for message in program.sent_messages if isinstance(message, SetLot)] == [
        SetLot(name="2147483646")
    ]
