"""Runs the handshake as a client that polls a PLC's memory. A `PlcConnection` supplies the protocol."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from linesvc.config.outputs import PlcClientConfig
from linesvc.ipc import IpcChannel
from linesvc.ipc_messages import Heartbeat, Stop
from linesvc.outputs.handshake import Handshake, HeldResult, create_session_id
from linesvc.outputs.line_state import LineState
from linesvc.outputs.register_map import RESULT_ADDRESS, decode_commands, read_process_image
from linesvc.reasons import ReasonCode
from linesvc.results import Verdict

RECONNECT_DELAY_S = 0.5
MIN_WAIT_S = 0.001  # ZeroMQ's resolution; a shorter wait would spin


class PlcConnection(Protocol):
    """Each read or write is one request. A failure raises `OSError`. Words are unsigned."""

    def read_commands(self) -> Sequence[int]: ...

    def write_image(self, offset: int, words: Sequence[int]) -> None:
        """Write `words` to the process image, from word `offset`."""

    def close(self) -> None: ...


def run_plc_client(
    channel: IpcChannel, config: PlcClientConfig, connect: Callable[[], PlcConnection]
) -> None:
    line_state = LineState.from_channel(channel)
    handshake = Handshake(line_state, create_session_id(), config.plc_timeout_ms / 1000)
    client = PlcClient(config, handshake, connect)
    is_stopping = False
    while not is_stopping or (client.is_connected and handshake.is_draining):
        message = channel.receive(max(MIN_WAIT_S, client.next_poll_at - time.monotonic()))
        while message:
            if isinstance(message, Verdict | Heartbeat):
                line_state.handle_message(message)
            elif isinstance(message, Stop):
                line_state.mark_stopped()
                is_stopping = True
            message = channel.receive(0)
        client.run_cycle()
    client.close()


class PlcClient:
    """Connecting and closing run in a thread, because they can outlast the supervisor's timeout."""

    def __init__(
        self, config: PlcClientConfig, handshake: Handshake, connect: Callable[[], PlcConnection]
    ) -> None:
        self.next_poll_at = -math.inf
        self._config, self._handshake, self._connect = config, handshake, connect
        self._executor = ThreadPoolExecutor(1)
        self._connection: PlcConnection | None = None
        self._pending_connection: Future[PlcConnection] | None = None
        self._written_status: list[int] = []
        self._written_result: HeldResult | None = None

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def run_cycle(self) -> None:
        """Write what has changed. If a poll is due, read the commands and write their effect."""
        try:
            self._write_changes()
            if (now := time.monotonic()) >= self.next_poll_at:
                self.next_poll_at = now + self._config.poll_ms / 1000
                self._advance_connection_attempt()
                self._poll_commands()
                self._write_changes()
        except OSError as error:
            self._disconnect()
            self.next_poll_at = time.monotonic() + RECONNECT_DELAY_S
            self._handshake.line_state.set_alarm(
                ReasonCode.PLC_UNREACHABLE,
                f"No handshake with the PLC at {self._config.host}:{self._config.port}: {error}.",
            )

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._executor.shutdown(wait=False)

    def _advance_connection_attempt(self) -> None:
        if self._connection:
            return
        attempt = self._pending_connection = self._pending_connection or self._executor.submit(self._connect)
        if attempt.done():
            self._pending_connection = None
            self._connection = attempt.result()
            # A trigger that the PLC wrote during the outage must not capture a later part.
            self._handshake.start_session(create_session_id())

    def _disconnect(self) -> None:
        if self._connection:
            self._executor.submit(self._connection.close)
        self._connection, self._written_status, self._written_result = None, [], None
        self._handshake.start_session(create_session_id())

    def _poll_commands(self) -> None:
        if not self._connection:
            return
        commands = decode_commands(self._connection.read_commands())
        # A read can fall between the PLC's writes of the lot's two words, so two polls must agree.
        is_lot_stable = commands.lot == self._handshake.commands.lot
        self._handshake.apply_commands(commands, is_lot_written=is_lot_stable)
        self._handshake.monitor_plc_heartbeat()

    def _write_changes(self) -> None:
        """Write a result before the status that announces it, and never while it is unacknowledged.

        A request is not atomic with respect to the PLC's scan, so only this order prevents a torn result.
        """
        if not self._connection:
            return
        handshake = self._handshake
        image = read_process_image(handshake)
        if handshake.held_results and (result := handshake.held_results[0]) is not self._written_result:
            self._connection.write_image(RESULT_ADDRESS, image[RESULT_ADDRESS:])
            self._written_result = result
        if (status := image[:RESULT_ADDRESS]) != self._written_status:
            self._connection.write_image(0, status)
            self._written_status = status
            handshake.line_state.set_alarm(ReasonCode.PLC_UNREACHABLE, None)
