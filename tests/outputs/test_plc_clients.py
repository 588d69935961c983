"""The S7 and Logix clients, against snap7's server and cpppo's simulator."""

import socket
from contextlib import contextmanager

import pytest

from linesvc.config.outputs import S7Config
from linesvc.ipc_messages import Heartbeat, SelectRecipe, SetLot, Trigger
from linesvc.outputs import logix, s7
from linesvc.outputs.handshake import Handshake, PlcCommands
from linesvc.outputs.line_state import LineState
from linesvc.outputs.plc_client import PlcClient
from linesvc.outputs.register_map import PROCESS_IMAGE_NAMES, encode_commands
from linesvc.reasons import ReasonCode
from linesvc.results import Verdict
from linesvc.simulation.plc import SimulatedPlc
from tests.outputs.controllers import CONTROLLERS, HOST, LogixController, S7Controller
from tests.outputs.fixtures import SORTING_FIELDS, SORTING_WORDS, FakeLine
from tests.support import wait_until

ENTRY_POINTS = {"s7": s7.run_process, "logix": logix.run_process}
UNREACHABLE_ALARM = ReasonCode.PLC_UNREACHABLE.label


@contextmanager
def run_client(data_directory, output_name, **settings):
    with FakeLine(data_directory, ENTRY_POINTS[output_name], output_name, poll_ms=30, **settings) as line:
        yield line


@pytest.fixture(params=CONTROLLERS)
def controller(request, tmp_path):
    with CONTROLLERS[request.param](tmp_path) as controller:
        yield controller


@pytest.fixture
def line(controller, tmp_path):
    with run_client(tmp_path, controller.output_name, **controller.settings) as line:
        yield line


def test_handshake_transfers_trigger_result_recipe_lot_and_heartbeats(controller, line):
    with SimulatedPlc(controller.memory, gate_delay_s=3, trigger_window_s=3, first_id=65535) as plc:
        wait_until(lambda: plc.is_ready and plc.status["plc_heartbeat"])
        parts = [plc.add_part(), plc.add_part()]
        wait_until(lambda: len(line.get_messages(Trigger)) == 2)
        assert [trigger.plc_id for trigger in line.get_messages(Trigger)] == [65535, 0]
        line.send_verdict("reject", plc_id=65535, recipe=1, lane=2)
        line.send_verdict("pass", plc_id=0, recipe=1, lane=12, **SORTING_FIELDS)
        wait_until(lambda: plc.is_idle and not plc.status["held"])
        assert [(part.is_released, part.result.lane) for part in parts] == [(False, 2), (True, 12)]
        assert list(controller.memory.exchange_registers([])[-len(SORTING_WORDS) :]) == SORTING_WORDS
        plc.recipe, plc.lot = 40_000, 20270108
        assert wait_until(lambda: line.get_messages(SelectRecipe))[0].number == 40_000
        assert wait_until(lambda: line.get_messages(SetLot))[0].name == "20270108"
        line.heartbeat_fields["lot"] = "20270108"
        wait_until(lambda: "lot_active" in plc.status_bits)
    assert wait_until(lambda: line.alarms.get(ReasonCode.PLC_SILENT.label))


def test_client_reconnects_and_ignores_trigger_from_outage(controller, line):
    with SimulatedPlc(controller.memory, gate_delay_s=1, trigger_window_s=1) as plc:
        wait_until(lambda: plc.is_ready)
        old_session_id = plc.status["session"]
        controller.stop()
        assert str(controller.port) in wait_until(lambda: line.alarms.get(UNREACHABLE_ALARM)).message
        missed_part = plc.add_part()
        wait_until(lambda: plc.is_idle and not plc.is_ready)
        controller.start()
        wait_until(lambda: plc.is_ready and not line.alarms[UNREACHABLE_ALARM])
        part = plc.add_part()
        assert [trigger.plc_id for trigger in wait_until(lambda: line.get_messages(Trigger))] == [part.id]
        assert plc.status["session"] != old_session_id
        assert missed_part.is_released is False


@pytest.mark.parametrize("output_name", ENTRY_POINTS)
def test_unresponsive_plc_raises_alarm_and_does_not_delay_shutdown(tmp_path, output_name):
    with (
        socket.create_server((HOST, 0)) as server,
        run_client(tmp_path, output_name, host=HOST, port=server.getsockname()[1]) as line,
    ):
        assert wait_until(lambda: line.alarms.get(UNREACHABLE_ALARM)).code is ReasonCode.PLC_UNREACHABLE


@pytest.mark.parametrize(("db", "expected_message"), [(100, "expected the signature 19539"), (7, "PUT/GET")])
def test_foreign_or_missing_data_block_is_never_written(tmp_path, db, expected_message):
    with S7Controller(tmp_path) as controller:
        controller.memory.buffer[:] = original = b"\1" * controller.memory.SIZE
        with run_client(tmp_path, "s7", db=db, **controller.settings) as line:
            assert expected_message in wait_until(lambda: line.alarms.get(UNREACHABLE_ALARM)).message
        assert controller.memory.buffer == original
        assert not line.received_messages


def test_missing_logix_tag_is_reported(tmp_path):
    with (
        LogixController(tmp_path) as controller,
        run_client(tmp_path, "logix", status_tag="Absent", **controller.settings) as line,
    ):
        assert "tag Absent" in wait_until(lambda: line.alarms.get(UNREACHABLE_ALARM)).message


class InterleavingConnection:
    """A PLC whose scan runs after every written word, and which writes each request in `direction`."""

    def __init__(self, direction):
        self.commands, self.read_results = PlcCommands(hold=True), []
        self._direction, self._image = direction, [0] * len(PROCESS_IMAGE_NAMES)

    def read_commands(self):
        return encode_commands(self.commands)

    def write_image(self, offset, words):
        for index, word in list(enumerate(words, offset))[:: self._direction]:
            self._image[index] = word
            image = dict(zip(PROCESS_IMAGE_NAMES, self._image, strict=True))
            self.commands = self.commands._replace(session=image["session"])
            if image["result_number"] not in (0, self.commands.acknowledge):
                self.read_results.append((image["result_part"], image["result_lane"], image["result_face"]))
                self.commands = self.commands._replace(acknowledge=image["result_number"])


@pytest.mark.parametrize("direction", [1, -1])
def test_result_is_never_torn_by_a_scan_during_a_write(direction):
    line_state, connection = LineState(lambda _: None), InterleavingConnection(direction)
    handshake = Handshake(line_state, 1, plc_timeout_s=60)
    client = PlcClient(S7Config(poll_ms=1), handshake, lambda: connection)
    line_state.handle_message(Heartbeat(run="r", boot=1, count=1, ready=True))
    wait_until(lambda: client.run_cycle() or handshake.is_joined)
    for part in range(1, 21):
        verdict = Verdict(
            verdict="pass", run="r", part=part, lane=part, face=part, opened_at=line_state.clock()
        )
        line_state.handle_message(verdict)
    wait_until(lambda: client.run_cycle() or not handshake.held_results)
    assert connection.read_results == [(part, part, part) for part in range(1, 21)]
