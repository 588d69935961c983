"""The handshake and the register table on a fake clock, without any protocol."""

import subprocess
import sys

import pytest

from linesvc.config.outputs import EXTRA_MODULES, OutputsConfig
from linesvc.errors import ConfigError
from linesvc.ipc_messages import Alarm, Heartbeat, SelectRecipe
from linesvc.outputs import register_map
from linesvc.outputs.handshake import MAX_HELD_RESULTS, Handshake, PlcCommands
from linesvc.outputs.line_state import LineState
from linesvc.outputs.sorting_fields import BUILTIN_DEFECT_KIND_NUMBERS, extract_sorting_fields
from linesvc.postprocessing.defect_classifier import DefectKind
from linesvc.reasons import ReasonCode
from linesvc.results import Defect, Verdict

SESSION_ID = 5


class HandshakeHarness:
    def __init__(self):
        self.now, self.sent_messages = 0.0, []
        self.line_state = LineState(self.sent_messages.append, lambda: self.now)
        self.handshake = Handshake(self.line_state, SESSION_ID, plc_timeout_s=2)

    def receive_heartbeat(self, **fields):
        self.line_state.handle_message(Heartbeat(run="r", boot=1, count=1, **{"ready": True} | fields))

    def get_alarm_codes(self):
        reasons = {
            message.name: message.reason for message in self.sent_messages if isinstance(message, Alarm)
        }
        return {name: reason.code for name, reason in reasons.items() if reason}

    def read_not_ready_code(self):
        return register_map.read_registers(self.handshake, 14, 1)[0]


@pytest.fixture
def harness():
    return HandshakeHarness()


def test_handshake_and_register_map_import_no_protocol_module():
    script = "import sys, linesvc.outputs.register_map; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "linesvc.outputs.handshake" in modules
    assert not modules & {"pymodbus", "linesvc.outputs.modbus", "linesvc.outputs.tcp_server"}


def test_not_ready_code_is_zero_only_while_ready(harness):
    assert harness.read_not_ready_code() == ReasonCode.NO_HEARTBEAT.number
    for fields, expected_number in [
        ({"ready": False, "reason_code": ReasonCode.NO_WORKER}, ReasonCode.NO_WORKER.number),
        ({"ready": False}, ReasonCode.STARTING.number),
        ({"shadow": True}, ReasonCode.SHADOW_MODE.number),
        ({}, 0),
    ]:
        harness.receive_heartbeat(**fields)
        assert harness.read_not_ready_code() == expected_number
    harness.now += 1
    assert harness.read_not_ready_code() == ReasonCode.NO_HEARTBEAT.number
    harness.line_state.mark_stopped()
    assert harness.read_not_ready_code() == ReasonCode.STOPPED.number


def test_overrun_alarm_is_latched_until_cleared(harness):
    harness.handshake.apply_commands(PlcCommands(SESSION_ID, hold=True))
    for part_number in range(1, MAX_HELD_RESULTS + 2):
        assert harness.get_alarm_codes() == {}
        harness.line_state.handle_message(Verdict(run="r", part=part_number, verdict="pass"))
    harness.handshake.apply_commands(PlcCommands(SESSION_ID, hold=True, acknowledge=1))
    harness.receive_heartbeat()
    assert harness.get_alarm_codes() == {"PLC overrun": ReasonCode.PLC_OVERRUN}
    harness.handshake.apply_commands(PlcCommands(SESSION_ID, hold=True, clear_overrun=True))
    harness.receive_heartbeat()
    assert harness.get_alarm_codes() == {}


def test_plc_heartbeat_timeout_raises_alarm(harness):
    harness.handshake.apply_commands(PlcCommands(heartbeat=1))
    harness.now += 2.1
    harness.receive_heartbeat()
    assert harness.get_alarm_codes() == {"PLC silent": ReasonCode.PLC_SILENT}
    assert "2000 ms" in harness.sent_messages[-1].reason.message
    harness.handshake.apply_commands(PlcCommands(heartbeat=2))
    harness.receive_heartbeat()
    assert harness.get_alarm_codes() == {}


def test_recipe_is_selected_only_when_written(harness):
    harness.receive_heartbeat(recipe=1)
    harness.sent_messages.clear()
    harness.handshake.apply_commands(PlcCommands(recipe=2), is_recipe_written=False)
    assert harness.sent_messages == []
    harness.handshake.apply_commands(PlcCommands(recipe=2))
    assert harness.sent_messages == [SelectRecipe(number=2)]


@pytest.mark.parametrize(
    ("score", "threshold", "expected"),
    [(3, 2, 150), (0.4, 0, 140), (-0.25, 0, 75), (-3, 0, 0), (-1, -1, 100), (1, None, 0), (1e9, 1, 65535)],
)
def test_score_register_is_100_at_any_threshold(harness, score, threshold, expected):
    harness.line_state.handle_message(
        Verdict(verdict="pass", run="r", part=1, score=score, threshold=threshold)
    )
    assert register_map.read_last_part_image(harness.handshake)[25] == expected


@pytest.mark.parametrize(("kind", "expected"), [("chip", 4), ("pinhole", 120), ("glaze drop", 99)])
def test_defect_kind_number_is_builtin_configured_or_other(kind, expected):
    defect = Defect(box=(0, 0, 1, 1), area_px=1, zone="face", kind=kind, strength=1)
    verdict = Verdict(verdict="reject", run="r", part=1, defects=[defect])
    assert extract_sorting_fields(verdict, {"pinhole": 120}).defect_kind_number == expected


def test_every_builtin_defect_kind_has_a_number():
    assert BUILTIN_DEFECT_KIND_NUMBERS.keys() >= set(DefectKind)


@pytest.mark.parametrize("name", EXTRA_MODULES)
def test_extra_is_required_at_start_but_not_at_load(monkeypatch, name):
    monkeypatch.setitem(EXTRA_MODULES, name, "absent_module")
    OutputsConfig().check_extras()
    config = OutputsConfig(**{name: {"enabled": True, "host": "127.0.0.1"}})
    with pytest.raises(ConfigError, match=f"outputs.{name} needs an extra"):
        config.check_extras()
