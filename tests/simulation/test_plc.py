"""The simulated PLC against the real Modbus server."""

import pytest

from linesvc.ipc_messages import SelectRecipe, Trigger
from linesvc.outputs import modbus
from linesvc.simulation.plc import SimulatedPlc
from tests.outputs.fixtures import FakeLine, find_free_port
from tests.support import wait_until


@pytest.fixture
def line(tmp_path):
    with FakeLine(tmp_path, modbus.run_process, "modbus", port=find_free_port()) as line:
        yield line


def test_read_only_plc_observes_each_result_once_and_counts_missed_results(line):
    with SimulatedPlc(line.port) as plc:
        results = plc.observed_results
        wait_until(lambda: plc.is_ready)
        for outcome in "pass", "reject", "uninspected":
            line.send_verdict(outcome)
        wait_until(lambda: len(results) == 3)
        expected_results = [(1, "pass"), (2, "reject"), (3, "uninspected")]
        assert [(result.part, result.verdict) for result in results] == expected_results
        for _ in range(200):
            line.send_verdict()
        wait_until(lambda: results[-1].part == 203)
        assert len({result.part for result in results}) == len(results) == 203 - plc.missed_count
        line.is_heartbeat_enabled = False
        wait_until(lambda: not plc.is_ready)


def test_release_requires_pass_with_matching_id_and_recipe_across_id_wraparound(line):
    with SimulatedPlc(line.port, gate_delay_s=2, trigger_window_s=2, first_id=65534) as plc:
        wait_until(lambda: plc.is_ready)
        plc.recipe = 4
        for label in range(5):
            plc.add_part(label)
        wait_until(lambda: len(line.get_messages(Trigger)) == 5)
        assert [trigger.plc_id for trigger in line.get_messages(Trigger)] == [65534, 65535, 0, 1, 2]
        line.send_verdict("pass")
        line.send_verdict("reject", plc_id=65534, recipe=4)
        line.send_verdict("pass", plc_id=0, recipe=4)
        line.send_verdict("pass", plc_id=1, recipe=1)
        line.send_verdict("pass", plc_id=2, recipe=4, shadow=True)
        wait_until(lambda: plc.is_idle)
    assert [part.is_released for part in plc.parts] == [False, False, True, False, False]
    assert line.get_messages(SelectRecipe)[0].number == 4


def test_part_arriving_during_server_downtime_is_not_triggered(line):
    with SimulatedPlc(line.port, gate_delay_s=2, trigger_window_s=0.5) as plc:
        wait_until(lambda: plc.is_ready)
        line.stop_server()
        untriggered_part = plc.add_part()
        wait_until(lambda: plc.is_idle)
        line.start_server()
        wait_until(lambda: plc.is_ready)
        part = plc.add_part()
        assert [trigger.plc_id for trigger in wait_until(lambda: line.get_messages(Trigger))] == [part.id]
    assert untriggered_part.is_released is False
