"""A fake line process that runs one output over a real IPC channel, and socket utilities."""

import queue
import socket
import threading
import time
from contextlib import suppress
from itertools import count

import zmq

from linesvc.config import Config
from linesvc.ipc import IpcChannel, decode_message, encode_message, get_endpoint
from linesvc.ipc_messages import Alarm, Alive, Heartbeat, Stop
from linesvc.reasons import ReasonCode
from linesvc.results import Defect, Dimensions, Verdict
from linesvc.simulation.daemon import find_free_ports
from tests.support import wait_until

TIMEOUT_S = 30
HEARTBEAT_INTERVAL_S = 0.05

# Heartbeat fields: the line is not ready, and two alarms are active.
CAMERA_FAULT_FIELDS = {
    "ready": False,
    "reason": "camera: disconnected",
    "reason_code": ReasonCode.CAMERA_FAULT,
    "alarms": {"disk_full": "The disk is full.", "PLC silent": "No PLC heartbeat."},
    "alarm_codes": {"disk_full": ReasonCode.DISK_FULL, "PLC silent": ReasonCode.PLC_SILENT},
}

# Verdict fields: a second-choice tile. The second defect is the worst.
SORTING_FIELDS = {
    "quality": "second",
    "quality_number": 2,
    "calibre": 3,
    "face": 5,
    "dimensions": Dimensions(length_mm=3300.44, width_mm=299.96),
    "defects": [
        Defect(box=(0, 0, 9, 9), area_px=81, zone="face", kind="spot", strength=2),
        Defect(
            box=(0, 0, 6, 2), area_px=12, zone="edge", kind="chip", strength=5, area_mm2=2.5, length_mm=3.2
        ),
    ],
}
SORTING_WORDS = [2, 3, 33004, 3000, 5, 4, 25, 32, 12]


def find_free_port():
    return find_free_ports(1)[0]


def open_connection(port, source_address="127.0.0.1"):
    return socket.create_connection(("127.0.0.1", port), TIMEOUT_S, source_address=(source_address, 0))


def is_closed_by_server(client):
    """Read until end of stream. Raise `TimeoutError` if the server keeps the connection open."""
    with suppress(ConnectionError):
        while client.recv(65536):
            pass
    return True


class FakeLine:
    """Runs the output `run_process` in a thread, sends it heartbeats, and records its messages."""

    def __init__(self, data_directory, run_process, output_name, defect_kinds=(), **settings):
        self.config = Config(
            data_dir=data_directory,
            outputs={output_name: {"enabled": True} | settings, "defect_kinds": dict(defect_kinds)},
        )
        self.port = settings.get("port")
        self.heartbeat_fields = {"ready": True, "recipe": 1, "wanted_recipe": 1, "deadline_ms": 10_000}
        self.heartbeat_fields["model"] = "m"
        self.is_heartbeat_enabled = True
        self.received_messages = []
        self.alarms = {}  # name to `Reason`, or to None once cleared
        self._run_process = run_process
        self._part_numbers, self._heartbeat_counts = count(1), count(1)
        self._send_queue = queue.SimpleQueue()
        self._is_running = True
        self._routing_id, self._server_ready = b"", threading.Event()
        self._router = zmq.Context.instance().socket(zmq.ROUTER)
        self._router.bind(get_endpoint(data_directory))
        self._loop_thread = threading.Thread(target=self._run_message_loop, daemon=True)
        self._loop_thread.start()
        self.start_server()

    def start_server(self):
        self._server_ready.clear()
        self._routing_id = f"server {time.monotonic()}".encode()
        self._server_thread = threading.Thread(
            target=lambda: self._run_process(IpcChannel(self.config, self._routing_id.decode())), daemon=True
        )
        self._server_thread.start()
        wait_until(lambda: self._server_ready.is_set() or not self._server_thread.is_alive(), TIMEOUT_S)
        assert self._server_thread.is_alive()

    def stop_server(self):
        self.send_message(Stop())
        self._server_thread.join(TIMEOUT_S)
        assert not self._server_thread.is_alive()

    def send_message(self, message):
        self._send_queue.put(message)

    def send_verdict(self, outcome="pass", **fields):
        fields = {"run": "r", "part": next(self._part_numbers), "opened_at": time.monotonic()} | fields
        self.send_message(verdict := Verdict(verdict=outcome, **fields))
        return verdict

    def get_messages(self, message_type):
        return [message for message in self.received_messages if isinstance(message, message_type)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop_server()
        self._is_running = False
        self._loop_thread.join()
        self._router.close(0)

    def _send_heartbeat(self):
        heartbeat = Heartbeat(run="r", boot=7, count=next(self._heartbeat_counts), **self.heartbeat_fields)
        self._router.send_multipart([self._routing_id, encode_message(heartbeat)])

    def _run_message_loop(self):
        next_heartbeat_at = 0.0
        while self._is_running:
            if self.is_heartbeat_enabled and time.monotonic() >= next_heartbeat_at:
                next_heartbeat_at = time.monotonic() + HEARTBEAT_INTERVAL_S
                self._send_heartbeat()
            while not self._send_queue.empty():
                self._router.send_multipart([self._routing_id, encode_message(self._send_queue.get())])
            if self._router.poll(5):
                routing_id, body = self._router.recv_multipart()
                message = decode_message(body)
                if isinstance(message, Alarm):
                    self.alarms[message.name] = message.reason
                elif not isinstance(message, Alive):
                    self.received_messages.append(message)
                elif routing_id == self._routing_id and not self._server_ready.is_set():
                    self._send_heartbeat()
                    self._server_ready.set()
