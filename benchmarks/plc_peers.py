"""The PLC's side of the latency benchmark of S7 and Logix."""

import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress

from linesvc.outputs.handshake import PlcCommands
from linesvc.outputs.register_map import (
    COMMAND_REGISTERS,
    PROCESS_IMAGE_NAMES,
    S7_IMAGE_OFFSET,
    encode_commands,
)
from linesvc.simulation.plc_links import PlcMemory

SEND_RR_DATA, SEND_UNIT_DATA = 0x6F, 0x70
READ_TAG, INT_TYPE = 0x4C, b"\xc3\0"


class AcknowledgingBuffer(bytearray):
    """A PLC's memory that joins, and records and acknowledges each result, as soon as it is written."""

    def __init__(self):
        super().__init__(PlcMemory.SIZE)
        self.receive_times, self.image = [], {}
        self._memory, self._commands = PlcMemory(self), PlcCommands(hold=True)

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        if key.start == S7_IMAGE_OFFSET:
            now = time.monotonic()
            self.image = dict(zip(PROCESS_IMAGE_NAMES, self._memory.exchange_registers([]), strict=True))
            if (number := self.image["result_number"]) not in (0, self._commands.acknowledge):
                self.receive_times.append(now)
                self._commands = self._commands._replace(acknowledge=number)
            self._commands = self._commands._replace(
                session=self.image["session"], heartbeat=self.image["heartbeat"]
            )
            self._memory.exchange_registers(encode_commands(self._commands))


@contextmanager
def run_logix_responder(buffer):
    """Yield the port of a minimal tag server. cpppo's own time per request would dominate the result."""

    def serve_client():
        with suppress(OSError, struct.error), server.accept()[0] as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while request := client.recv(4096):
                command, body = int.from_bytes(request[:2], "little"), request[24:]
                if command == SEND_RR_DATA:  # Forward Open or Close; all zeros mean success
                    body = bytes(46)
                elif command == SEND_UNIT_DATA:
                    body = body[:22] + bytes([body[22] | 0x80, 0, 0, 0]) + execute_service(buffer, body[22:])
                client.sendall(request[:2] + struct.pack("<H", len(body)) + request[4:24] + body)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve_client, daemon=True).start()
        yield server.getsockname()[1]


def execute_service(buffer, request):
    path_end = 2 + 2 * request[1]
    if request[0] == READ_TAG:
        (count,) = struct.unpack_from("<H", request, path_end)
        words = struct.unpack_from(
            f">{count}H", buffer, 2 if count == len(COMMAND_REGISTERS) else S7_IMAGE_OFFSET
        )
        return INT_TYPE + struct.pack(f"<{count}H", *words)
    _, count = struct.unpack_from("<HH", request, path_end)
    offset = S7_IMAGE_OFFSET + 2 * request[path_end - 1]  # the path ends with the element's index
    words = struct.unpack_from(f"<{count}H", request, path_end + 4)
    buffer[offset : offset + 2 * count] = struct.pack(f">{count}H", *words)
    return b""
