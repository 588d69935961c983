import json
import re
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import zmq
from pyModbusTCP.client import ModbusClient

from linesvc.simulation.daemon import find_free_ports

LINESVC_COMMAND = [sys.executable, "-m", "linesvc"]


@pytest.fixture
def ports():
    return dict(zip(("zeromq", "modbus", "http"), find_free_ports(3), strict=True))


@pytest.fixture
def start_demo(ports):
    processes = []

    def start_process(*arguments):
        port_options = [f"--{name}-port={port}" for name, port in ports.items()]
        command = [*LINESVC_COMMAND, "demo", *port_options, *map(str, arguments)]
        processes.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def subscriber(ports):
    with zmq.Context.instance().socket(zmq.SUB) as subscriber_socket:
        subscriber_socket.subscribe(b"pass")
        subscriber_socket.subscribe(b"reject")
        subscriber_socket.connect(f"tcp://127.0.0.1:{ports['zeromq']}")
        yield subscriber_socket


def parse_final_count(output, row_name):
    return int(re.findall(rf"^{row_name} +(\d+)", output, re.MULTILINE)[-1])


def test_verdicts_match_inspect_command(start_demo, subscriber, ports, model_path, image_directory, tmp_path):
    input_directory = shutil.copytree(image_directory, tmp_path / "images")
    (input_directory / "7-truncated.png").write_bytes(min(image_directory.iterdir()).read_bytes()[:2000])
    inspect_command = [*LINESVC_COMMAND, "inspect", model_path, input_directory, "--json"]
    inspect_output = subprocess.run(inspect_command, capture_output=True).stdout
    expected_results = [json.loads(line) for line in inspect_output.splitlines()] * 2
    assert [result["verdict"] for result in expected_results[4:7]] == ["pass", "reject", "uninspected"]

    demo = start_demo("--model", model_path, "--images", input_directory, "--parts", 14, "--rate", 3)
    client = ModbusClient("127.0.0.1", ports["modbus"], timeout=1)
    messages, modbus_outcomes = [], {}
    while demo.poll() is None or subscriber.poll(0):
        if subscriber.poll(20):
            messages.append(subscriber.recv_multipart())
        if (registers := client.read_input_registers(0, 4)) and registers[2]:
            modbus_outcomes[registers[2]] = ("pass", "reject", "uninspected")[registers[3] - 1]

    assert demo.returncode == 0
    assert parse_final_count(demo.stdout.read(), "Parts") == 14
    for part_number, ((topic, payload), expected) in enumerate(
        zip(messages, expected_results, strict=True), 1
    ):
        verdict = json.loads(payload)
        assert verdict["part"] == part_number
        assert topic == (b"pass" if expected["verdict"] == "pass" else b"reject")
        for key in ("verdict", "score", "defects"):
            assert verdict[key] == expected[key]
    assert 14 in modbus_outcomes
    assert modbus_outcomes == {number: expected_results[number - 1]["verdict"] for number in modbus_outcomes}


def test_demo_trains_model_and_stops_on_sigint(start_demo, subscriber):
    demo = start_demo()
    for _ in range(12):
        assert subscriber.poll(240_000)
        subscriber.recv_multipart()
    child_processes = psutil.Process(demo.pid).children(recursive=True)
    demo.send_signal(signal.SIGINT)
    output, _ = demo.communicate(timeout=60)
    assert demo.returncode == 0
    assert parse_final_count(output, "Parts") == parse_final_count(output, "Read by the PLC") >= 12
    assert parse_final_count(output, "Misses") == 0 < parse_final_count(output, "Passed")
    assert not psutil.wait_procs(child_processes, timeout=10)[1]


def test_error_names_port_in_use(start_demo, ports, model_path, image_directory):
    with socket.create_server(("127.0.0.1", ports["modbus"])):
        demo = start_demo("--model", model_path, "--images", image_directory)
        output, _ = demo.communicate(timeout=120)
    assert demo.returncode == 2
    assert str(ports["modbus"]) in output and "Traceback" not in output


def test_demo_rejects_production_data_directory(start_demo, tmp_path):
    (tmp_path / "recipes").mkdir()
    demo = start_demo("--data-dir", tmp_path)
    assert "a production line's recipes" in demo.communicate(timeout=60)[0]
    assert demo.returncode == 2
    assert [path.name for path in tmp_path.iterdir()] == ["recipes"]
