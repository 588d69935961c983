"""A simulated Modbus remote I/O module with latching coils and a communication watchdog."""

import math
import select
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import NamedTuple, Self

# Not imported from the client, so that tests detect a wrong function code there.
READ_COILS, WRITE_COIL, WRITE_REGISTER = 1, 5, 6
WATCHDOG_REGISTER = 4096  # the watchdog timeout in milliseconds; 0 disables it
ILLEGAL_ADDRESS = 2


class CoilEdge(NamedTuple):
    timestamp: float
    coil: int
    is_rising: bool


class SimulatedIoModule:
    """Clears every coil when no request has arrived within the watchdog timeout."""

    def __init__(self) -> None:
        self.edges: list[CoilEdge] = []
        self.high_coils: set[int] = set()
        self.is_responding = True
        self._watchdog_timeout_s, self._last_request_at = math.inf, 0.0
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._server.getsockname()[1]
        self._is_running = True
        self._thread = threading.Thread(target=self._run_server, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_running = False
        self._thread.join()

    def get_rising_edge_times(self, coil: int) -> list[float]:
        return [edge.timestamp for edge in self.edges if edge.coil == coil and edge.is_rising]

    def _run_server(self) -> None:
        sockets = [self._server]
        while self._is_running:
            readable_sockets = select.select(sockets, [], [], 0.01)[0]
            if time.monotonic() - self._last_request_at > self._watchdog_timeout_s:
                self._handle_watchdog_expiry()
            for readable in readable_sockets:
                if readable is self._server:
                    sockets.append(readable.accept()[0])
                elif not self._handle_request(readable):
                    sockets.remove(readable)
                    readable.close()
                    self._handle_disconnection()
        for open_socket in sockets:
            open_socket.close()

    def _handle_watchdog_expiry(self) -> None:
        self._clear_coils()

    def _handle_disconnection(self) -> None:
        """Keep the coils, as a real module may."""

    def _clear_coils(self) -> None:
        for coil in tuple(self.high_coils):
            self._set_coil(coil, False)

    def _handle_request(self, client: socket.socket) -> bool:
        """Serve one request. Return False if the connection has closed."""
        with suppress(OSError, struct.error):
            request = client.recv(12, socket.MSG_WAITALL)
            function_code, address, value = struct.unpack(">BHH", request[7:])
            if self.is_responding:
                self._last_request_at = time.monotonic()
                response = request[6:7] + self._execute_function(function_code, address, value)
                client.sendall(request[:4] + struct.pack(">H", len(response)) + response)
            return True
        return False

    def _execute_function(self, function_code: int, address: int, value: int) -> bytes:
        """Return the response PDU."""
        if function_code == READ_COILS:
            return bytes([function_code, 1, address in self.high_coils])
        if function_code == WRITE_COIL:
            self._set_coil(address, value == 0xFF00)
        elif function_code == WRITE_REGISTER and address == WATCHDOG_REGISTER:
            self._watchdog_timeout_s = value / 1000 or math.inf
        else:
            return bytes([function_code | 0x80, ILLEGAL_ADDRESS])
        return struct.pack(">BHH", function_code, address, value)

    def _set_coil(self, coil: int, is_high: bool) -> None:
        if is_high != (coil in self.high_coils):
            self.edges.append(CoilEdge(time.monotonic(), coil, is_high))
            self.high_coils ^= {coil}
