"""The text protocol, through a TCP socket."""

import socket
from contextlib import contextmanager

import pytest

from linesvc.ipc_messages import SelectRecipe, SetLot, Trigger
from linesvc.outputs import ascii_tcp
from linesvc.reasons import ReasonCode
from linesvc.results import Pose
from tests.outputs.fixtures import (
    CAMERA_FAULT_FIELDS,
    SORTING_FIELDS,
    FakeLine,
    find_free_port,
    is_closed_by_server,
    open_connection,
)
from tests.support import wait_until

POSE = Pose(x=1, y=1, width=1, height=1, angle=-0.001, x_mm=301.256, y_mm=-2)


class RobotClient:
    def __init__(self, client_socket):
        self.socket, self._reader = client_socket, client_socket.makefile("rb")

    def read_line(self):
        line = self._reader.readline()
        assert line.endswith(b"\r\n")
        return line.decode("ascii").strip()

    def read_non_status_line(self):
        return next(line for line in iter(self.read_line, None) if not line.startswith("STATUS"))

    def send_command(self, command):
        self.socket.sendall(command.encode() + b"\r\n")
        return self.read_line()

    def wait_for_next_result(self):
        return wait_until(lambda: (response := self.send_command("NEXT")) != "NONE" and response)


@contextmanager
def open_session(data_directory, stream):
    settings = {
        "port": find_free_port(),
        "stream": stream,
        "allow": ["127.0.0.1"],
        "defect_kinds": {"chip": 120},
    }
    with (
        FakeLine(data_directory, ascii_tcp.run_process, "lines", **settings) as line,
        open_connection(line.port) as client_socket,
    ):
        robot = RobotClient(client_socket)
        wait_until(lambda: robot.send_command("STATUS").startswith("STATUS,READY"))
        yield line, robot


@pytest.fixture
def polling_session(tmp_path):
    with open_session(tmp_path, stream=False) as session:
        yield session


def test_results_and_heartbeats_are_streamed(tmp_path):
    with open_session(tmp_path, stream=True) as (line, robot):
        robot.socket.sendall(b"TRIGGER 41\r\n")
        assert robot.read_non_status_line() == "OK,TRIGGER,41"
        line.send_verdict("pass", plc_id=41, lane=1, pose=POSE, grade_number=2, shade=3, recipe=4)
        line.send_verdict("uninspected", lane=3, reason_code=ReasonCode.LOST_FRAME)
        line.send_verdict("pass", shadow=True)
        assert [robot.read_non_status_line() for _ in range(3)] == [
            "RESULT,1,41,PASS,1,301.26,-2.00,0.00,2,3,4",
            "RESULT,2,,UNINSPECTED,3,,,,0,0,",
            "SHADOW,3,,PASS,0,,,,0,0,",
        ]
        line.heartbeat_fields |= CAMERA_FAULT_FIELDS | {"part": 3}
        assert wait_until(lambda: "NOT_READY" in (status := robot.read_line()) and status).endswith(",7,3,1")


def test_pipelined_triggers_each_return_their_own_result(polling_session):
    line, robot = polling_session
    line.send_verdict("pass", plc_id=7)
    assert robot.wait_for_next_result().startswith("RESULT,1,7,PASS")
    robot.socket.sendall(b"RECIPE 2\nTRIGGER 7\nTRIGGER 8\n")
    robot.socket.shutdown(socket.SHUT_WR)
    wait_until(lambda: len(line.get_messages(Trigger)) == 2)
    for plc_id in 99, 7, 8:
        line.send_verdict("reject", plc_id=plc_id)
    assert robot.read_non_status_line().startswith("RESULT,3,7,REJECT")
    assert robot.read_non_status_line().startswith("RESULT,4,8,REJECT")


def test_next_command_returns_each_result_once(polling_session):
    line, robot = polling_session
    line.send_verdict()
    line.send_verdict()
    assert [robot.wait_for_next_result()[:9] for _ in range(2)] == ["RESULT,1,", "RESULT,2,"]
    assert robot.send_command("NEXT") == "NONE"


def test_reason_command_returns_reason_code_of_part(polling_session):
    line, robot = polling_session
    line.send_verdict("reject", reason_code=ReasonCode.DEFECT)
    line.send_verdict("pass")
    for _ in range(2):
        robot.wait_for_next_result()
    assert robot.send_command("REASON 1") == "REASON,1,1001"
    assert robot.send_command("reason,+2.000") == "REASON,2,0"
    assert robot.send_command("REASON 3") == "ERROR,REASON 3,part 3 is not among the last 256 results"


def test_codes_command_returns_not_ready_code_and_first_alarm_code(polling_session):
    line, robot = polling_session
    assert robot.send_command("CODES") == "CODES,0,0"
    line.heartbeat_fields |= CAMERA_FAULT_FIELDS
    wait_until(lambda: robot.send_command("CODES") == "CODES,6202,7402")


def test_recipe_command_returns_ok_when_active_and_error_on_fault(polling_session):
    line, robot = polling_session
    robot.socket.sendall(b"RECIPE 2\r")
    wait_until(lambda: line.get_messages(SelectRecipe))
    line.heartbeat_fields |= {"recipe": 2, "wanted_recipe": 2}
    assert robot.read_line() == "OK,RECIPE,2"
    robot.socket.sendall(b"RECIPE 9\r")
    wait_until(lambda: len(line.get_messages(SelectRecipe)) == 2)
    line.heartbeat_fields |= {"wanted_recipe": 9, "recipe_fault": "no recipe 9,\r\nRESULT é"}
    assert robot.read_line() == "ERROR,RECIPE 9,no recipe 9; RESULT ?"


def test_parser_accepts_syntax_variants_and_fragmented_commands(polling_session):
    line, robot = polling_session
    for fragment in b"trigger,1\r", b"\n Trigger  +2.000 \n", b"TRIG", b"GER 003\0\r\n":
        robot.socket.sendall(fragment)
    wait_until(lambda: len(line.get_messages(Trigger)) == 3)
    assert [trigger.plc_id for trigger in line.get_messages(Trigger)] == [1, 2, 3]


def test_invalid_command_returns_error_without_side_effects(polling_session):
    line, robot = polling_session
    for command, expected_cause in {
        "TRIGGER": "the commands are",
        "TRIGGER 1.5": "not a non-negative integer",
        "TRIGGER -1": "not a non-negative integer",
        "TRIGGER ٣": "not a non-negative integer",
        "TRIGGER 99999999999": "99999999999 is outside the range 0 to",
        "RECIPE 0": "0 is outside the range 1 to",
    }.items():
        fields = robot.send_command(command).split(",")
        assert fields[0] == "ERROR" and expected_cause in fields[2]
    line.is_heartbeat_enabled = False
    wait_until(lambda: "NOT_READY" in robot.send_command("STATUS"))
    assert robot.send_command("TRIGGER 1") == "ERROR,TRIGGER 1,the line is silent: no heartbeat within 1 s"
    assert line.received_messages == []


def test_unlisted_peer_and_malformed_requests_are_disconnected(polling_session, monkeypatch):
    line, robot = polling_session
    monkeypatch.setattr(ascii_tcp, "REQUEST_TIMEOUT_S", 0.1)
    with open_connection(line.port, source_address="127.0.0.2") as unlisted_client:
        assert is_closed_by_server(unlisted_client)
    for request in b"POST / HTTP/1.1\r\n\r\nRECIPE 5\r\n", b"x" * 500 + b"\nRECIPE 5\n", b"RECIPE 5":
        with open_connection(line.port) as client:
            client.sendall(request)
            assert is_closed_by_server(client)
    assert robot.send_command("NEXT") == "NONE"
    assert line.received_messages == []


def test_request_flood_does_not_block_other_clients(polling_session):
    line, robot = polling_session
    with open_connection(line.port) as flooding_client:
        flooding_client.sendall(b"NEXT\n" * 20_000)
        assert flooding_client.recv(1)
        assert robot.send_command("STATUS").startswith("STATUS")
        assert len(flooding_client.recv(1 << 20)) < 15_000 * len("NONE\r\n"), "the flood was served first"


def test_detail_command_reports_sorting_data(polling_session):
    line, robot = polling_session
    line.send_verdict("pass", plc_id=41, **SORTING_FIELDS)
    line.send_verdict("uninspected", reason_code=ReasonCode.LOST_FRAME)
    wait_until(lambda: robot.send_command("DETAIL 2") == "DETAIL,2,,4001,0,0,,,0,0,,,0")
    assert robot.send_command("detail 1") == "DETAIL,1,41,0,2,3,3300.44,299.96,5,120,2.50,3.20,12"


def test_lot_command_preserves_case_and_rejects_invalid_names(polling_session):
    line, robot = polling_session
    for command in "LOT", "LOT a\x07", "LOT \u00fc", "LOT " + 61 * "a":
        assert robot.send_command(command).startswith("ERROR")
    assert robot.send_command("lot,Kiln 2-b") == "OK,LOT,Kiln 2-b"
    assert wait_until(lambda: line.get_messages(SetLot)) == [SetLot(name="Kiln 2-b")]
