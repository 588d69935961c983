"""Drives PASS and READY through a Modbus remote I/O module, after verifying its watchdog.

The module's coils latch, so only its watchdog clears them after a crash. The watchdog test sets a spare
coil, sends nothing for longer than the watchdog timeout, and expects the coil to be low. The connection
stays open meanwhile, because a pulled cable does not close it either.
"""

import math
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from linesvc.config.outputs import RemoteIoConfig
from linesvc.reasons import ReasonCode

READ_COILS, WRITE_COIL, WRITE_REGISTER = 1, 5, 6
REQUEST_FRAME = struct.Struct(">HHHBBHH")  # transaction, protocol, length, unit, function, address, value
RECONNECT_DELAY_S = 1.0
WATCHDOG_TEST_MARGIN = 1.25  # duration of the test, as a multiple of `watchdog_ms`
REFRESHES_PER_WATCHDOG_TIMEOUT = 4


class ModbusExceptionError(ConnectionError):
    """The module is reachable, but refused a request."""


class RemoteIoClient:
    """Implements `digital_io.DigitalOutputs`."""

    def __init__(self, config: RemoteIoConfig, set_alarm: Callable[[ReasonCode, str | None], None]) -> None:
        self._config, self._set_alarm = config, set_alarm
        self._socket: socket.socket | None = None
        self._is_watchdog_verified = False
        self._next_update_at = 0.0
        self._pulse_ends_at = math.inf
        self._is_ready_high = False

    def start_pass_pulse(self, width_s: float, deadline: float) -> bool:
        with self._handle_io_errors():
            self._end_expired_pulse()
            is_idle = self._pulse_ends_at == math.inf
            if self._is_watchdog_verified and is_idle and time.monotonic() <= deadline:
                self._pulse_ends_at = time.monotonic() + width_s
                self._write_coil(self._config.pass_coil, True)
                return True
        return False

    def update_outputs(self, is_ready: bool) -> float:
        with self._handle_io_errors():
            self._end_expired_pulse()
            has_ready_changed = self._is_watchdog_verified and is_ready != self._is_ready_high
            if has_ready_changed or time.monotonic() >= self._next_update_at:
                if not self._socket:
                    self._start_watchdog_test()
                elif not self._is_watchdog_verified:
                    self._finish_watchdog_test()
                else:
                    interval_s = self._config.watchdog_ms / 1000 / REFRESHES_PER_WATCHDOG_TIMEOUT
                    self._is_ready_high, self._next_update_at = is_ready, time.monotonic() + interval_s
                    self._write_verified_coil("ready_coil", is_ready)
        return min(self._next_update_at, self._pulse_ends_at)

    def _end_expired_pulse(self) -> None:
        if time.monotonic() >= self._pulse_ends_at:
            self._pulse_ends_at = math.inf
            self._write_coil(self._config.pass_coil, False)

    def _start_watchdog_test(self) -> None:
        self._open_connection()
        self._initialize_module()
        self._write_verified_coil("spare_coil", True)
        self._next_update_at = time.monotonic() + WATCHDOG_TEST_MARGIN * self._config.watchdog_ms / 1000

    def _read_spare_coil_after_timeout(self) -> bool:
        """An expired watchdog may refuse requests until `setup` resets it, or may close the connection."""
        try:
            return self._read_coil(self._config.spare_coil)
        except ModbusExceptionError:
            pass
        except ConnectionError:
            self._open_connection()
        self._initialize_module()
        return self._read_coil(self._config.spare_coil)

    def _finish_watchdog_test(self) -> None:
        if self._read_spare_coil_after_timeout():
            self._write_coil(self._config.spare_coil, False)
            raise ConnectionError(
                f"`spare_coil` {self._config.spare_coil} was still high after"
                f" {WATCHDOG_TEST_MARGIN * self._config.watchdog_ms:g} ms without a request"
                f" (`watchdog_ms` is {self._config.watchdog_ms:g});"
                " enable the module's watchdog, and stop any other client that polls the module"
            )
        self._initialize_module()
        for is_high in True, False:
            self._write_verified_coil("spare_coil", is_high)
        self._is_watchdog_verified = True
        self._set_alarm(ReasonCode.IO_MODULE_FAULT, None)

    def _open_connection(self) -> None:
        self._close_connection()
        config = self._config
        self._socket = socket.create_connection((str(config.host), config.port), config.reply_ms / 1000)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Discard unsent data on close, so that the kernel never delivers a PASS late.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _initialize_module(self) -> None:
        for register, value in self._config.setup:
            self._send_request(WRITE_REGISTER, register, value)
        self._write_coil(self._config.pass_coil, False)
        self._write_coil(self._config.ready_coil, False)

    def _close_connection(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._is_watchdog_verified, self._pulse_ends_at = None, False, math.inf

    @contextmanager
    def _handle_io_errors(self) -> Iterator[None]:
        """On `OSError`, disconnect, raise the alarm and schedule a reconnection."""
        try:
            yield
        except OSError as error:
            self._close_connection()
            self._next_update_at = time.monotonic() + RECONNECT_DELAY_S
            config = self._config
            cause = error.strerror or str(error)
            if isinstance(error, TimeoutError):
                cause += f" (`reply_ms` is {config.reply_ms:g})"
            self._set_alarm(
                ReasonCode.IO_MODULE_FAULT, f"No PASS or READY through {config.host}:{config.port}: {cause}."
            )

    def _write_coil(self, coil: int, is_high: bool) -> None:
        self._send_request(WRITE_COIL, coil, 0xFF00 * is_high)

    def _write_verified_coil(self, key: str, is_high: bool) -> None:
        """A module in its safe mode may acknowledge a write without switching the output."""
        self._write_coil(coil := getattr(self._config, key), is_high)
        # The module's internal bus may need a cycle to update the output.
        deadline = time.monotonic() + self._config.reply_ms / 1000
        while self._read_coil(coil) != is_high:
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"`{key}` {coil} does not read {is_high:d} after it was written; check `readback_offset`,"
                    " and that `setup` ends the module's safe mode"
                )

    def _read_coil(self, coil: int) -> bool:
        return bool(self._send_request(READ_COILS, coil + self._config.readback_offset, 1)[-1] & 1)

    def _send_request(self, function_code: int, address: int, value: int) -> bytes:
        """Return the response frame.

        This uses a plain socket because a request must be sent immediately or never, and pymodbus's
        client queues requests.
        """
        assert self._socket
        self._socket.sendall(REQUEST_FRAME.pack(1, 0, 6, self._config.unit, function_code, address, value))
        response = b""
        while len(response) < 9 or len(response) < 6 + response[5]:
            response += (chunk := self._socket.recv(256))
            if not chunk:
                raise ConnectionError("the module closed the connection")
        if response[7] != function_code:
            raise ModbusExceptionError(
                f"function {function_code} at address {address} returned Modbus exception {response[8]}"
            )
        return response
