"""How a simulated PLC exchanges registers with the daemon: as a Modbus client, or through its own memory."""

import mmap
import socket
import struct
from collections.abc import Sequence
from typing import Protocol

from linesvc.outputs.register_map import (
    COMMAND_ADDRESS,
    PROCESS_IMAGE_NAMES,
    READ_ONLY_REGISTER_COUNT,
    S7_IMAGE_OFFSET,
    S7_SIGNATURE,
)

RESPONSE_TIMEOUT_S = 1.0
READ_INPUT_REGISTERS, READ_WRITE_REGISTERS = 4, 23


class PlcLink(Protocol):
    has_ring_buffer: bool

    def exchange_registers(self, command_words: Sequence[int]) -> Sequence[int]:
        """Write `command_words`, if any. Return the status registers and those after them."""

    def close(self) -> None: ...


class ModbusLink:
    """The framing is independent of the server's pymodbus."""

    has_ring_buffer = True

    def __init__(self, port: int) -> None:
        self._port = port
        self._socket: socket.socket | None = None

    def exchange_registers(self, command_words: Sequence[int]) -> Sequence[int]:
        if count := len(command_words):
            header = (READ_WRITE_REGISTERS, 0, READ_ONLY_REGISTER_COUNT, COMMAND_ADDRESS, count, 2 * count)
            pdu = struct.pack(f">B4HB{count}H", *header, *command_words)
        else:
            pdu = struct.pack(">BHH", READ_INPUT_REGISTERS, 0, READ_ONLY_REGISTER_COUNT)
        if not self._socket:
            self._socket = socket.create_connection(("127.0.0.1", self._port), RESPONSE_TIMEOUT_S)
        self._socket.sendall(struct.pack(">HHHB", 1, 0, len(pdu) + 1, 1) + pdu)
        response = b""
        while len(response) < 9 + 2 * READ_ONLY_REGISTER_COUNT:
            response += (chunk := self._socket.recv(512))
            if not chunk or response[7:8] not in (b"", pdu[:1]):
                raise ConnectionError(f"function {pdu[0]}: connection closed, or Modbus exception returned")
        return struct.unpack_from(f">{READ_ONLY_REGISTER_COUNT}H", response, 9)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None


class PlcMemory:
    """The memory that an S7 or Logix server exposes to the daemon, in the S7 data block's layout."""

    SIZE = S7_IMAGE_OFFSET + 2 * len(PROCESS_IMAGE_NAMES)
    has_ring_buffer = False

    def __init__(self, buffer: bytearray | mmap.mmap) -> None:
        self.buffer = buffer
        struct.pack_into(">H", buffer, 0, S7_SIGNATURE)

    def exchange_registers(self, command_words: Sequence[int]) -> Sequence[int]:
        # Not `pack_into`, which zeroes its range first: a server in another process could read that.
        self.buffer[2 : 2 + 2 * len(command_words)] = struct.pack(f">{len(command_words)}H", *command_words)
        return struct.unpack_from(f">{len(PROCESS_IMAGE_NAMES)}H", self.buffer, S7_IMAGE_OFFSET)

    def close(self) -> None:
        pass
