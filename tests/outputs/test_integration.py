"""All outputs together, with the real daemon."""

import time

from asyncua import ua
from asyncua.sync import Client

from linesvc.reasons import get_reason_number
from linesvc.simulation.plc import SimulatedPlc
from linesvc.simulation.remote_io import WATCHDOG_REGISTER, SimulatedIoModule
from tests.outputs.fixtures import TIMEOUT_S, open_connection
from tests.support import wait_until


def test_outputs_report_identical_verdicts_when_plc_misses_trigger_edge(start_line):
    with SimulatedIoModule() as module:
        module_settings = {"host": "127.0.0.1", "port": module.port}
        module_settings |= {"pass_coil": 0, "ready_coil": 1, "spare_coil": 2}
        module_settings |= {"watchdog_ms": 500, "reply_ms": 300, "setup": [(WATCHDOG_REGISTER, 500)]}
        wire_settings = {
            "enabled": True,
            "through": "module",
            "module": module_settings,
            "window_ms": [0, 950],
        }
        daemon, conveyor = start_line(
            plc_count={"enabled": True, "window_ms": 450},
            outputs={"lines": {"enabled": True}, "opcua": {"enabled": True}, "wire": wire_settings},
        )
        outputs = daemon.config.outputs
        with (
            SimulatedPlc(outputs.modbus.port, gate_delay_s=2, trigger_window_s=1) as plc,
            open_connection(outputs.lines.port) as robot,
        ):
            wait_until(lambda: plc.is_ready and module.high_coils == {1}, TIMEOUT_S)
            for part_number in range(1, 8):  # parts 3 and 6 are defective, and the PLC misses part 3
                conveyor.start(rate=1000, part_count=1)
                if part_number != 3:
                    plc.add_part(part_number)
                daemon.wait_for_verdicts(part_number)
                time.sleep(max(0, daemon.verdicts[-1].opened_at + 1 - time.monotonic()))
            wait_until(lambda: plc.is_idle)
            robot.sendall(b"".join(b"REASON %d\r\n" % part_number for part_number in range(1, 8)))
            rows = (line.split(",") for line in robot.makefile() if line.startswith(("RESULT", "REASON")))
            text_outcomes = [next(rows)[3].lower() for _ in range(7)]
            text_reason_numbers = [int(next(rows)[2]) for _ in range(7)]
        with Client(f"opc.tcp://{outputs.opcua.address}", timeout=TIMEOUT_S) as client:
            last_result_id = client.get_node(ua.NodeId("Result.ResultId", 2)).read_value()

    expected_outcomes = ["uninspected", "pass", "uninspected", "uninspected", "pass", "reject", "pass"]
    assert [verdict.verdict for verdict in daemon.verdicts] == expected_outcomes
    assert [result.verdict for result in plc.observed_results] == text_outcomes == expected_outcomes
    assert text_reason_numbers == [get_reason_number(verdict.reason_code) for verdict in daemon.verdicts]
    assert [number == 0 for number in text_reason_numbers] == [outcome == "pass" for outcome in text_outcomes]
    assert [part.label for part in plc.parts if part.is_released] == [2, 5, 7]
    assert last_result_id == f"{daemon.heartbeat.run}-7"
    pulsed_parts = [
        verdict.part
        for verdict in daemon.verdicts
        for edge_time in module.get_rising_edge_times(0)
        if 0 < edge_time - verdict.opened_at < 0.95
    ]
    assert pulsed_parts == [2, 5, 7]
