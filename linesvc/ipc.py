"""The ZeroMQ channel between the line process and each of its child processes."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from functools import reduce
from operator import or_
from pathlib import Path

import msgspec
import zmq

from linesvc.config import Config
from linesvc.ipc_messages import Alarm, Alive, Message, Stop
from linesvc.reasons import Reason
from linesvc.results import Verdict

ALIVE_INTERVAL_S = 0.2
MAX_QUEUED_MESSAGES = 50_000
LINGER_MS = 500

encode_message = msgspec.msgpack.Encoder().encode
decode_message = msgspec.msgpack.Decoder(reduce(or_, Message.__subclasses__(), Verdict)).decode


def get_endpoint(data_dir: Path) -> str:
    """Return the line's socket address. It uses a descriptor because a socket path has at most 107 bytes."""
    return f"ipc:///proc/self/fd/{os.open(data_dir, os.O_PATH)}/line.sock"


class IpcChannel:
    """The client end of the channel. Not thread-safe.

    Receiving also sends the liveness signal. A process starts to receive once it is ready, and the
    supervisor restarts it if it stops receiving for longer than its timeout.
    """

    def __init__(self, config: Config, name: str) -> None:
        self.config = config
        self._socket = zmq.SyncContext.instance().socket(zmq.DEALER)
        self._socket.routing_id = name.encode()
        self._socket.hwm = MAX_QUEUED_MESSAGES
        self._socket.linger = LINGER_MS
        self._socket.connect(get_endpoint(config.data_dir))
        self._next_alive_time = 0.0
        self._wake_event = asyncio.Event()

    def send(self, message: Message) -> None:
        self._socket.send(encode_message(message))
        self._wake_event.set()  # the socket's descriptor is edge-triggered, and sending may consume an edge

    def receive(self, timeout_s: float = ALIVE_INTERVAL_S) -> Message | Verdict | None:
        """Return the next message, or None after `timeout_s`, which is capped at `ALIVE_INTERVAL_S`."""
        if (now := time.monotonic()) >= self._next_alive_time:
            self._next_alive_time = now + ALIVE_INTERVAL_S
            self.send(Alive())
        if self._socket.poll(round(1000 * min(timeout_s, ALIVE_INTERVAL_S))):
            return decode_message(self._socket.recv())
        return None

    async def iter_messages(self) -> AsyncIterator[Message | Verdict]:
        """Yield every message until `Stop`, without blocking the event loop."""
        loop = asyncio.get_running_loop()
        loop.add_reader(self._socket.FD, self._wake_event.set)
        while True:
            self._wake_event.clear()
            match self.receive(0):
                case Stop():
                    loop.remove_reader(self._socket.FD)
                    return
                case None:
                    timer = loop.call_later(ALIVE_INTERVAL_S, self._wake_event.set)
                    await self._wake_event.wait()
                    timer.cancel()
                case message:
                    yield message
                    await asyncio.sleep(0)

    def close(self) -> None:
        self._socket.close()
        zmq.Context.instance().term()


class AlarmSender:
    """Sends an `Alarm` only when its state changes."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self._send = send
        self._sent_reasons: dict[str, Reason | None] = {}

    def set_alarm(self, name: str, reason: Reason | None) -> None:
        """The first call for `name` always sends, to clear an alarm that a crashed process left raised."""
        if name not in self._sent_reasons or self._sent_reasons[name] != reason:
            self._sent_reasons[name] = reason
            self._send(Alarm(name=name, reason=reason))
