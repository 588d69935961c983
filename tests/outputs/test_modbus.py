"""The Modbus server, through a client library that is independent of pymodbus."""

import struct
import threading
import time

import pytest
from pyModbusTCP.client import ModbusClient

from linesvc.errors import StartupError
from linesvc.ipc import IpcChannel
from linesvc.ipc_messages import SelectRecipe, SetLot, Stop, Trigger
from linesvc.outputs import modbus
from linesvc.outputs.handshake import MAX_HELD_RESULTS
from linesvc.outputs.register_map import (
    RESULT_REGISTERS,
    STATUS_BITS,
    STATUS_REGISTERS,
    decode_bits,
    decode_registers,
)
from linesvc.outputs.tcp_server import MAX_CONNECTIONS_PER_PEER
from linesvc.reasons import ReasonCode
from linesvc.results import Defect, Pose
from tests.outputs.fixtures import (
    CAMERA_FAULT_FIELDS,
    SORTING_FIELDS,
    SORTING_WORDS,
    TIMEOUT_S,
    FakeLine,
    find_free_port,
    is_closed_by_server,
    open_connection,
)
from tests.support import wait_until

READ_FOUR_REGISTERS_REQUEST = bytes.fromhex("0001 0000 0006 01 04 0000 0004")


class PlcClient(ModbusClient):
    def read_status(self):
        return decode_registers(STATUS_REGISTERS, self.read_input_registers(0, len(STATUS_REGISTERS)))

    def read_status_bits(self):
        return decode_bits(STATUS_BITS, self.read_status()["status"])

    def read_held_result(self):
        return decode_registers(RESULT_REGISTERS, self.read_input_registers(16, len(RESULT_REGISTERS)))

    def join_session(self, hold=True):
        assert self.write_multiple_registers(200, [self.read_status()["session"], int(hold)])


@pytest.fixture
def line(tmp_path):
    with FakeLine(tmp_path, modbus.run_process, "modbus", port=find_free_port(), allow=["127.0.0.1"]) as line:
        yield line


@pytest.fixture
def plc(line):
    plc = PlcClient("127.0.0.1", line.port, timeout=TIMEOUT_S)
    wait_until(lambda: "ready" in plc.read_status_bits())
    yield plc
    plc.close()


def test_first_four_registers_report_heartbeat_status_and_last_verdict(line, plc):
    heartbeat_count, *other_words = plc.read_input_registers(0, 4)
    assert other_words == [1, 0, 0]
    for part_number, outcome, expected in [(1, "pass", 1), (2, "reject", 2), (65536 + 3, "uninspected", 3)]:
        line.send_verdict(outcome, part=part_number)
        wait_until(lambda: plc.read_input_registers(2, 2) == [expected, expected])  # noqa: B023
    wait_until(lambda: plc.read_input_registers(0, 1) != [heartbeat_count])
    assert plc.read_holding_registers(1, 3) == [1, 3, 3]


def test_read_only_client_causes_no_overrun_or_alarm(line, plc):
    for _ in range(3 * MAX_HELD_RESULTS):
        line.send_verdict()
    wait_until(lambda: plc.read_status()["last_part"] == 3 * MAX_HELD_RESULTS)
    assert plc.read_status_bits() == {"ready"}
    assert not any(line.alarms.values())


def test_ring_buffer_lists_results_newest_first(line, plc):
    for part in range(1, 21):
        line.send_verdict("reject" if part % 2 else "pass", plc_id=100 + part, lane=part % 3, recipe=4)
    wait_until(lambda: plc.read_status()["last_part"] == 20)
    expected = [[part, 100 + part, 1 + part % 2, 1, part % 3, 4] for part in range(20, 5, -1)]
    assert plc.read_input_registers(0, 125)[32:122] == [word for entry in expected for word in entry]
    assert plc.read_input_registers(39, 3) == expected[1][1:4]


def test_result_is_held_until_acknowledged(line, plc):
    plc.join_session()
    plc.write_single_register(204, 41)
    assert plc.read_status()["trigger_ack"] == 41
    assert wait_until(lambda: line.get_messages(Trigger))[0].plc_id == 41
    pose = Pose(x=1, y=1, width=1, height=1, angle=-1.25, x_mm=301.26, y_mm=-2)
    defect = Defect(box=(0, 0, 1, 1), area_px=1, zone="face", kind="dot", strength=3)
    fields = {"lane": 2, "recipe": 5, "grade_number": 3, "shade": 4, "score": 3, "threshold": 2}
    line.send_verdict("reject", plc_id=41, pose=pose, defects=[defect], latency_ms=17.2, **fields)
    line.send_verdict("pass")
    wait_until(lambda: plc.read_status()["held"] == 2)
    assert plc.read_input_registers(16, 14) == [1, 41, 2, 0b1001, 2, 5, 3, 4, 1, 150, 3013, 65516, 65411, 17]
    words = plc.write_read_multiple_registers(205, [1], 0, 30)
    assert (words[13], words[16:20]) == (2, [2, 0, 1, 0])
    plc.write_single_register(205, 2)
    assert not any(plc.read_held_result().values())
    assert "result_valid" not in plc.read_status_bits()


def test_registers_30_and_31_report_reason_codes_of_held_and_last_result(line, plc):
    assert plc.read_input_registers(30, 2) == [0, 0]
    plc.join_session()
    line.send_verdict("reject", reason_code=ReasonCode.DEFECT)
    line.send_verdict("uninspected", reason_code=ReasonCode.LOST_FRAME)
    wait_until(lambda: plc.read_input_registers(30, 2) == [1001, 4001])
    plc.write_single_register(205, 1)
    line.send_verdict("pass")
    wait_until(lambda: plc.read_input_registers(30, 2) == [4001, 0])


def test_registers_14_and_15_report_not_ready_code_and_first_alarm_code(line, plc):
    assert plc.read_input_registers(14, 2) == [0, 0]
    line.heartbeat_fields |= CAMERA_FAULT_FIELDS
    wait_until(lambda: plc.read_input_registers(14, 2) == [6202, 7402])


def test_register_reads_are_atomic(line, plc):
    outcomes = ["pass", "reject", "uninspected"]

    def send_verdicts():
        for part in range(1, 301):
            line.send_verdict(outcomes[part % 3], plc_id=part, lane=part)
            time.sleep(0.001)

    threading.Thread(target=send_verdicts).start()
    part = 0
    while part < 300:
        words = plc.read_input_registers(0, 40)
        if part := words[2]:
            assert [words[3], *words[32:37]] == [1 + part % 3, part, part, 1 + part % 3, 1, part]


def test_heartbeat_timeout_clears_ready_and_freezes_heartbeat_register(line, plc):
    line.is_heartbeat_enabled = False
    wait_until(lambda: "ready" not in plc.read_status_bits())
    heartbeat_count = plc.read_status()["heartbeat"]
    time.sleep(0.3)
    assert plc.read_status()["heartbeat"] == heartbeat_count
    line.is_heartbeat_enabled = True
    wait_until(lambda: "ready" in plc.read_status_bits())


def test_shadow_mode_sets_status_bit_and_result_flag(line, plc):
    line.heartbeat_fields |= {"shadow": True}
    wait_until(lambda: plc.read_status_bits() == {"shadow"})
    line.send_verdict("reject", shadow=True)
    wait_until(lambda: plc.read_input_registers(34, 2) == [2, 0b10])


def test_recipe_change_sets_busy_and_fault_bits(line, plc):
    plc.write_single_register(203, 2)
    assert wait_until(lambda: line.get_messages(SelectRecipe)) == [SelectRecipe(number=2)]
    line.heartbeat_fields |= {"wanted_recipe": 2}
    wait_until(lambda: "recipe_busy" in plc.read_status_bits())
    line.heartbeat_fields |= {"recipe": 2}
    wait_until(lambda: plc.read_status_bits() == {"ready"} and plc.read_status()["recipe"] == 2)
    line.heartbeat_fields |= {
        "recipe": 9,
        "wanted_recipe": 9,
        "model": None,
        "ready": False,
        "recipe_fault": "none",
    }
    wait_until(lambda: plc.read_status_bits() == {"recipe_fault"})
    assert plc.read_input_registers(8, 2) == [0, 9]


def test_process_images_carry_sorting_data_of_held_and_last_result(line, plc):
    plc.join_session()
    line.send_verdict("pass", plc_id=41, **SORTING_FIELDS)
    line.send_verdict("uninspected", reason_code=ReasonCode.LOST_FRAME)
    wait_until(lambda: plc.read_status()["held"] == 2)
    held_image, last_image = plc.read_input_registers(300, 40), plc.read_holding_registers(400, 40)
    assert held_image[1:] == plc.read_input_registers(1, 30) + SORTING_WORDS
    assert (last_image[16], last_image[30:]) == (2, [4001] + [0] * 9)
    assert plc.read_input_registers(300, 41) is None


def test_lot_is_set_once_when_its_low_word_is_written(line, plc):
    plc.write_single_register(206, 1)
    for _ in range(3):
        plc.write_single_register(207, 2)
    line.heartbeat_fields["lot"] = "65538"
    wait_until(lambda: "lot_active" in plc.read_status_bits())
    assert wait_until(lambda: line.get_messages(SetLot)) == [SetLot(name="65538")]


def test_function_23_with_invalid_read_address_writes_nothing(line, plc):
    plc.join_session()
    assert plc.write_read_multiple_registers(204, [41], 124, 2) is None
    assert plc.last_except == 2
    assert (plc.read_status()["trigger_ack"], plc.read_holding_registers(204)) == (0, [0])


def test_restarted_server_ignores_stale_commands_and_old_verdicts(line, plc):
    plc.join_session()
    old_session_id = plc.read_status()["session"]
    old_verdict = line.send_verdict(plc_id=5)
    wait_until(lambda: plc.read_status()["held"])
    line.stop_server()
    line.start_server()
    plc.close()
    line.send_message(old_verdict)
    wait_until(lambda: "ready" in plc.read_status_bits())
    for plc_id in 5, 6:
        assert plc.write_multiple_registers(200, [old_session_id, 1, 0, 0, plc_id, 0])
    line.send_verdict()
    status = wait_until(lambda: (status := plc.read_status())["last_part"] and status)
    assert status["session"] != old_session_id
    assert (status["held"], status["trigger_ack"], line.get_messages(Trigger)) == (0, 0, [])
    assert plc.read_input_registers(32, 12)[::6] == [2, 0]


def test_trigger_on_superseded_connection_is_rejected(line, plc):
    plc.join_session()
    reconnected_plc = PlcClient("127.0.0.1", line.port, timeout=TIMEOUT_S)
    assert reconnected_plc.write_single_register(204, 6)
    assert not plc.write_single_register(204, 5)
    assert reconnected_plc.write_single_register(204, 7)
    wait_until(lambda: len(line.get_messages(Trigger)) == 2)
    assert [trigger.plc_id for trigger in line.get_messages(Trigger)] == [6, 7]


def test_last_verdict_is_readable_during_shutdown(line, plc):
    line.send_verdict("reject", latency_ms=1000)
    line.send_message(Stop())
    wait_until(lambda: plc.read_input_registers(1, 3) == [0, 1, 2])


@pytest.mark.parametrize(
    ("request_hex", "response_hex"),
    [
        ("01 04 007c 0002", "01 84 02"),
        ("01 04 00c8 0001", "01 84 02"),
        ("01 04 0000 0000", "01 84 03"),
        ("01 04 0000", "01 84 03"),
        ("01 06 0003 0001", "01 86 02"),
        ("01 10 00cf 0002 04 0001 0001", "01 90 02"),
        ("01 01 0000 0001", "01 81 01"),
        ("09 04 0000 0001", "09 84 0b"),
        ("ff 04 0004 0001", "ff 04 02 0007"),
    ],
)
def test_responses_conform_to_modbus_specification(line, plc, request_hex, response_hex):
    def build_frame(body_hex):
        body = bytes.fromhex(body_hex)
        return struct.pack(">HHH", 0xFFFF, 0, len(body)) + body

    with open_connection(line.port) as client:
        client.sendall(build_frame(request_hex))
        assert client.recv(300) == build_frame(response_hex)


def test_unlisted_peer_and_http_client_are_disconnected(line, plc):
    with (
        open_connection(line.port, source_address="127.0.0.2") as unlisted_client,
        open_connection(line.port) as http_client,
    ):
        http_client.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert is_closed_by_server(unlisted_client) and is_closed_by_server(http_client)
    assert "ready" in plc.read_status_bits()


def test_partial_requests_and_request_flood_do_not_block_other_clients(line, plc):
    idle_clients = [open_connection(line.port) for _ in range(3 * MAX_CONNECTIONS_PER_PEER)]
    idle_clients[-1].sendall(READ_FOUR_REGISTERS_REQUEST[:9])
    with open_connection(line.port) as flooding_client:
        flooding_client.sendall(READ_FOUR_REGISTERS_REQUEST * 5000)
        assert flooding_client.recv(1)
        line.send_verdict()
        wait_until(lambda: plc.read_status()["last_part"])
        assert PlcClient("127.0.0.1", line.port, timeout=TIMEOUT_S).read_status()["last_part"] == 1
        assert len(flooding_client.recv(1 << 20)) < 4000 * 17, "the flood was served first"
    for client in idle_clients:
        client.close()


def test_port_in_use_raises_startup_error(line):
    with pytest.raises(StartupError, match=f"outputs.modbus cannot listen on 127.0.0.1:{line.port}"):
        modbus.run_process(IpcChannel(line.config, "second"))
