"""Output latency: the time from the verdict in the line process until a client has received its bytes.

The real daemon inspects a simulated conveyor, with one protocol at a time. Each listener is measured when
idle, and again under stress: another process sends it random bytes, partial requests and a request flood.
Run it from the repository's root, as `python -m benchmarks.outputs`.
"""

import argparse
import asyncio
import bisect
import json
import logging
import multiprocessing
import os
import random
import socket
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import zmq
import zmq.auth

from benchmarks.plc_peers import AcknowledgingBuffer, run_logix_responder
from linesvc.outputs.register_map import STATUS_BITS, decode_bits
from linesvc.simulation.conveyor import Conveyor, ConveyorCamera
from linesvc.simulation.daemon import DaemonProcess, find_free_ports
from linesvc.simulation.harness import create_isolated_config, merge_settings
from linesvc.simulation.remote_io import WATCHDOG_REGISTER, SimulatedIoModule
from tests.outputs.broker import Broker, Subscriber
from tests.outputs.controllers import S7Controller

PARTS_PER_SECOND = 50
WARM_UP_PART_COUNT = 20
HOST = "127.0.0.1"
READ_FOUR_REGISTERS_REQUEST = bytes.fromhex("0001 0000 0006 01 04 0000 0004")
READ_ALL_REGISTERS_REQUEST = bytes.fromhex("0001 0000 0006 01 04 0000 007d")
SPAWN_CONTEXT = multiprocessing.get_context("spawn")
WIRE_SETTINGS = {"enabled": True, "window_ms": [0, 18], "pulse_ms": 1}


class BenchmarkLine:
    def __init__(self, work_directory, model_path, image_directory, part_count, is_stressed):
        self.work_directory, self._model_path, self.is_stressed = work_directory, model_path, is_stressed
        self.part_count = part_count + WARM_UP_PART_COUNT
        self.conveyor = Conveyor(image_directory, work_directory)

    @contextmanager
    def run_daemon(self, output_name, settings, flood_server=None, camera_spec=None):
        config = create_isolated_config(
            self.work_directory / "data",
            workers=1,
            recipes=[{"number": 1, "model": self._model_path}],
            camera={"optics": {"enabled": False}},
            web={"enabled": False},
            recording={"enabled": False},
            outputs=merge_settings(
                {"modbus": {"enabled": False}}, {output_name: {"enabled": True} | settings}
            ),
        )
        self.port = getattr(getattr(config.outputs, output_name), "port", None)
        self._flood_server = flood_server
        daemon = DaemonProcess(config, camera_spec or self.conveyor.camera_spec, log_level=logging.ERROR)
        with daemon as self.daemon, ExitStack() as self._exit_stack:
            if "curve" not in settings:
                self.daemon.wait_until_ready()
            yield

    def start_conveyor(self):
        if self.is_stressed:
            self._exit_stack.enter_context(run_in_process(stress_server, self.port, self._flood_server))
        self.conveyor.start(PARTS_PER_SECOND, self.part_count)

    def wait_for_verdict_times(self):
        verdicts = self.daemon.wait_for_verdicts(self.part_count)
        return [verdict.opened_at + verdict.latency_ms / 1000 for verdict in verdicts]

    def compute_latencies(self, receive_times):
        return np.subtract(receive_times, self.wait_for_verdict_times())

    def compute_pulse_latencies(self, edge_times):
        """A withheld pulse has infinite latency."""
        verdict_times = self.wait_for_verdict_times()
        latencies = np.full(self.part_count, np.inf)
        for edge_time in edge_times:
            index = bisect.bisect(verdict_times, edge_time) - 1
            latencies[index] = edge_time - verdict_times[index]
        return latencies


def measure_zeromq(line, is_encrypted=False):
    from linesvc.outputs.curve_keys import create_key_pair

    server_keys, client_keys = (create_key_pair(line.work_directory / name) for name in ("line", "client"))
    curve = {"secret_key": server_keys.secret, "clients": [client_keys.public]}
    settings = {"curve": curve} if is_encrypted else {}
    with line.run_daemon("zeromq", settings, flood_zeromq), zmq.Context().socket(zmq.SUB) as subscriber:
        if is_encrypted:
            subscriber.curve_serverkey = zmq.auth.load_certificate(server_keys.public)[0]
            subscriber.curve_publickey, subscriber.curve_secretkey = zmq.auth.load_certificate(
                client_keys.secret
            )
        subscriber.subscribe("")
        subscriber.connect(f"tcp://{HOST}:{line.port}")
        while not json.loads(subscriber.recv_multipart()[1])["ready"]:
            pass
        line.start_conveyor()
        latencies = []
        while len(latencies) < line.part_count:
            (topic, body), now = subscriber.recv_multipart(), time.monotonic()
            if topic != b"heartbeat":
                verdict = json.loads(body)
                latencies.append(now - verdict["opened_at"] - verdict["latency_ms"] / 1000)
        return latencies


def measure_modbus(line):
    """Poll as soon as ZeroMQ announces a verdict, so that the latency excludes a PLC's poll interval."""
    with line.run_daemon("modbus", {}, flood_modbus), socket.create_connection((HOST, line.port)) as client:

        def read_last_part():
            client.sendall(READ_FOUR_REGISTERS_REQUEST)
            return int.from_bytes(client.recv(64)[13:15])

        read_last_part()
        line.start_conveyor()
        receive_times = []
        for part_number in range(1, line.part_count + 1):
            line.daemon.wait_for_verdicts(part_number)
            while read_last_part() < part_number:
                pass
            receive_times.append(time.monotonic())
        return line.compute_latencies(receive_times)


def measure_ascii_tcp(line):
    with line.run_daemon("lines", {}, flood_ascii_tcp), socket.create_connection((HOST, line.port)) as client:
        client.sendall(b"STATUS\n")
        receive_times = (time.monotonic() for text in client.makefile("rb") if text.startswith(b"RESULT"))
        line.start_conveyor()
        return line.compute_latencies([next(receive_times) for _ in range(line.part_count)])


def measure_opcua(line, is_encrypted=False):
    """Measure until the event's bytes arrive, which excludes the client's decoding time."""
    from asyncua import Client, ua
    from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256

    from linesvc.outputs.opcua.certificates import create_certificate

    server_keys, client_keys = (
        create_certificate(line.work_directory / name, [HOST], f"urn:{name}", 1) for name in ("line", "mes")
    )
    security = {
        "certificate": server_keys.public,
        "private_key": server_keys.secret,
        "clients": [client_keys.public],
    }
    receive_times, last_data_at = [], 0.0

    class EventHandler:
        def event_notification(self, _):
            receive_times.append(last_data_at)

    async def receive_events():
        client = Client(f"opc.tcp://{HOST}:{line.port}")
        client.application_uri = "urn:mes"
        if is_encrypted:
            await client.set_security(SecurityPolicyBasic256Sha256, *map(str, client_keys))
        async with client:
            protocol = client.uaclient.protocol
            handle_data = protocol.data_received

            def record_receive_time(data):
                nonlocal last_data_at
                last_data_at = time.monotonic()
                handle_data(data)

            protocol.data_received = record_receive_time
            subscription = await client.create_subscription(0, EventHandler())
            await subscription.subscribe_events(ua.NodeId("Line", 2), [ua.NodeId("ResultReadyEventType", 2)])
            await asyncio.to_thread(line.start_conveyor)
            while len(receive_times) < line.part_count:
                await asyncio.sleep(0.5)

    with line.run_daemon("opcua", {"security": security} if is_encrypted else {}, flood_opcua):
        asyncio.run(receive_events())
        return line.compute_latencies(receive_times)


def measure_plc_client(line, output_name, port, buffer):
    """Measure until the PLC has received the result and then the status that announces it."""
    with line.run_daemon(output_name, {"host": HOST, "port": port}):
        line.daemon.wait_until(lambda: "joined" in decode_bits(STATUS_BITS, buffer.image.get("status", 0)))
        line.start_conveyor()
        sleep_until_received(line, buffer.receive_times)
        return line.compute_latencies(buffer.receive_times)


def sleep_until_received(line, receive_times):
    """Sleep instead of receiving verdicts, which would take the GIL from the peer's thread."""
    deadline = time.monotonic() + 10 + 2 * line.part_count / PARTS_PER_SECOND
    while len(receive_times) < line.part_count and time.monotonic() < deadline:
        time.sleep(0.5)
    assert len(receive_times) == line.part_count, "results were lost to an overrun: the machine is too busy"


def measure_s7(line):
    with S7Controller(line.work_directory, buffer := AcknowledgingBuffer()) as controller:
        return measure_plc_client(line, "s7", controller.port, buffer)


def measure_logix(line):
    with run_logix_responder(buffer := AcknowledgingBuffer()) as port:
        return measure_plc_client(line, "logix", port, buffer)


def measure_mqtt(line):
    """Measure until a subscriber has the verdict, which includes mosquitto's time."""
    with (
        Broker(line.work_directory) as broker,
        Subscriber(broker.port) as subscriber,
        line.run_daemon("mqtt", {"port": broker.port}),
    ):
        subscriber.wait_for_latest("status", lambda status: status["ready"])
        line.start_conveyor()
        time.sleep(line.part_count / PARTS_PER_SECOND + 0.5)
        line.daemon.wait_until(lambda: len(subscriber.get_payloads("verdict")) == line.part_count)
        messages = [message for message in subscriber.messages if message.topic.endswith("verdict")]
        return line.compute_latencies([message.timestamp for message in messages])


def measure_remote_io(line):
    with SimulatedIoModule() as module:
        module_settings = {
            "host": HOST,
            "port": module.port,
            "pass_coil": 0,
            "ready_coil": 1,
            "spare_coil": 2,
        }
        module_settings |= {"watchdog_ms": 500, "reply_ms": 8, "setup": [(WATCHDOG_REGISTER, 500)]}
        with line.run_daemon("wire", WIRE_SETTINGS | {"through": "module", "module": module_settings}):
            line.daemon.wait_until(lambda: module.get_rising_edge_times(1))
            line.start_conveyor()
            time.sleep(line.part_count / PARTS_PER_SECOND + 0.2)
            return line.compute_pulse_latencies(module.get_rising_edge_times(0))


def get_pulse_log_path(camera_spec):
    return camera_spec.state_path.with_name("pulses")


class PulseLoggingCamera(ConveyorCamera):
    def __init__(self, config, name, spec):
        super().__init__(config, name, spec)
        self._log_file = get_pulse_log_path(spec).open("w", buffering=1)

    def pulse_output(self, output, width_ms):
        if output == "pass":
            print(time.monotonic(), file=self._log_file)


def measure_camera_outputs(line):
    """Measure until the call that starts the camera's timer, which excludes the camera link's latency."""
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    camera_spec = msgspec.structs.replace(
        line.conveyor.camera_spec, factory="benchmarks.outputs:PulseLoggingCamera"
    )
    with line.run_daemon("wire", WIRE_SETTINGS, camera_spec=camera_spec):
        line.start_conveyor()
        time.sleep(line.part_count / PARTS_PER_SECOND + 0.2)
        return line.compute_pulse_latencies(map(float, get_pulse_log_path(camera_spec).read_text().split()))


def measure_bare_tcp(line):
    """The baseline: one process sends timestamps to another, without a daemon."""
    with socket.create_server((HOST, 0)) as server:
        SPAWN_CONTEXT.Process(target=send_timestamps, args=(server.getsockname()[1], line.part_count)).start()
        with server.accept()[0] as client:
            return [time.monotonic() - float(text) for text in client.makefile("rb")]


def send_timestamps(port, count):
    with socket.create_connection((HOST, port)) as client:
        for _ in range(count):
            time.sleep(1 / PARTS_PER_SECOND)
            client.sendall(b"%f\n" % time.monotonic())


def measure_modbus_poll(line):
    """Measure the round-trip time of a read of all 125 registers."""
    with line.run_daemon("modbus", {}, flood_modbus):
        line.start_conveyor()
        return measure_round_trips(line.port, line.part_count)


def measure_pymodbus_poll(line):
    """Measure the same read against pymodbus's own server, without a daemon."""
    (port,) = find_free_ports(1)
    with ExitStack() as stack:
        stack.enter_context(run_in_process(run_pymodbus_server, port))
        if line.is_stressed:
            stack.enter_context(run_in_process(stress_server, port, flood_modbus))
        return measure_round_trips(port, line.part_count)


def run_pymodbus_server(port, started_event):
    from pymodbus.server import StartTcpServer
    from pymodbus.simulator import DataType, SimData, SimDevice

    logging.disable()
    threading.Timer(1, started_event.set).start()
    StartTcpServer(SimDevice(1, [SimData(0, 125, 0, DataType.REGISTERS)]), address=(HOST, port))


def measure_round_trips(port, count):
    latencies = []
    with socket.create_connection((HOST, port)) as client:
        for _ in range(count):
            time.sleep(1 / PARTS_PER_SECOND)
            start_time = time.monotonic()
            client.sendall(READ_ALL_REGISTERS_REQUEST)
            assert len(client.recv(512)) == 259
            latencies.append(time.monotonic() - start_time)
    return latencies


@contextmanager
def run_in_process(target, *arguments):
    """Run `target(*arguments, started_event)` in a child process, and wait until it sets the event."""
    started_event = SPAWN_CONTEXT.Event()
    process = SPAWN_CONTEXT.Process(target=target, args=(*arguments, started_event))
    process.start()
    try:
        started_event.wait()
        yield
    finally:
        process.kill()


def stress_server(port, flood_server, started_event):
    """Run at idle priority, to simulate a remote host that takes no CPU time from the line."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    logging.disable()

    def repeat_action(action):
        while True:
            with suppress(Exception):
                action(port)
            time.sleep(0.001)

    for action in send_random_bytes, send_partial_requests, flood_server:
        threading.Thread(target=repeat_action, args=(action,)).start()
    time.sleep(1)
    started_event.set()


def send_random_bytes(port):
    with socket.create_connection((HOST, port), 1) as client:
        client.sendall(random.randbytes(4096))


def send_partial_requests(port):
    with ExitStack() as stack:
        for prefix in (READ_ALL_REGISTERS_REQUEST[:9], b"TRIG", b"HELF\x40\0\0\0", b"\xff\0\0") * 2:
            stack.enter_context(socket.create_connection((HOST, port), 1)).sendall(prefix)
        time.sleep(1)


def repeat_request(port, request):
    with socket.create_connection((HOST, port)) as client:
        while True:
            client.sendall(request * 100)
            client.recv(1 << 20)


def flood_modbus(port):
    repeat_request(port, READ_ALL_REGISTERS_REQUEST)


def flood_ascii_tcp(port):
    repeat_request(port, b"NEXT\nSTATUS\n")


def flood_zeromq(port):
    with zmq.Context.instance().socket(zmq.XSUB) as client:
        client.connect(f"tcp://{HOST}:{port}")
        while True:
            topic = random.randbytes(20)
            client.send(b"\1" + topic)
            client.send(b"\0" + topic)


def flood_opcua(port):
    from asyncua import Client, ua

    async def repeat_reads():
        async with Client(f"opc.tcp://{HOST}:{port}") as client:
            ready_node = client.get_node(ua.NodeId("Status.Ready", 2))
            while True:
                await asyncio.gather(*(ready_node.read_value() for _ in range(20)))

    asyncio.run(repeat_reads())


LISTENER_CASES = {
    "zeromq": measure_zeromq,
    "zeromq-curve": partial(measure_zeromq, is_encrypted=True),
    "modbus": measure_modbus,
    "modbus-poll": measure_modbus_poll,
    "pymodbus-poll": measure_pymodbus_poll,
    "lines": measure_ascii_tcp,
    "opcua": measure_opcua,
    "opcua-encrypted": partial(measure_opcua, is_encrypted=True),
}
CASES = {
    "bare-tcp": measure_bare_tcp,
    **LISTENER_CASES,
    "s7": measure_s7,
    "logix": measure_logix,
    "mqtt": measure_mqtt,
    "wire-module": measure_remote_io,
    "wire-camera": measure_camera_outputs,
}


def main():
    from linesvc.simulation.tiles import Product
    from linesvc.training.dataset import read_dataset
    from linesvc.training.trainer import train_inspector

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--parts", type=int, default=1000, help="the number of parts per case")
    arguments = parser.parse_args()
    logging.getLogger("asyncua").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as directory:
        product = Product(160, 120, vein_strength=0.5)
        image_directory = product.write_dataset(Path(directory, "images"), good_count=16)
        inspector = train_inspector(read_dataset(image_directory), "linesvc").inspector
        inspector.with_threshold(1e9).save(model_path := Path(directory, "model"))
        print(f"{'ms':26}{'median':>8}{'p99':>8}{'max':>8}")
        for name in arguments.cases or CASES:
            for is_stressed in (False, True) if name in LISTENER_CASES else (False,):
                work_directory = Path(tempfile.mkdtemp(dir=directory))
                line = BenchmarkLine(
                    work_directory, model_path, image_directory, arguments.parts, is_stressed
                )
                latencies_ms = 1000 * np.asarray(CASES[name](line)[WARM_UP_PART_COUNT:])
                percentiles = np.percentile(latencies_ms, (50, 99, 100), method="higher")
                columns = "".join(f"{value:8.2f}" for value in percentiles)
                print(f"{name + ', stressed' * is_stressed:26}{columns}", flush=True)


if __name__ == "__main__":
    main()
