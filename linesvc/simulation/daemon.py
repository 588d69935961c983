"""Runs the daemon in a child process and subscribes to its verdicts and heartbeats."""

import logging
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Self

import msgspec
import zmq

from linesvc.child_process import describe_exit
from linesvc.config import Config
from linesvc.errors import StartupError
from linesvc.ipc_messages import Heartbeat
from linesvc.results import Verdict
from linesvc.runtime.line_process import start_line_process
from linesvc.runtime.specs import LineSpec, SimulatedCameraSpec

DEFAULT_TIMEOUT_S = 120.0

_message_decoder = msgspec.json.Decoder(Verdict | Heartbeat)


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


class DaemonProcess:
    """A context manager that starts the daemon on entry and stops it with SIGTERM on exit."""

    def __init__(
        self,
        config: Config,
        camera_spec: SimulatedCameraSpec | None = None,
        *,
        log_level: int = logging.INFO,
        log_file: IO[bytes] | None = None,
    ) -> None:
        self.config = config
        self.camera_spec = camera_spec
        self.verdicts: list[Verdict] = []
        self.heartbeat: Heartbeat | None = None
        self._log_level = log_level
        self._log_file = log_file

    def __enter__(self) -> Self:
        self._subscriber = zmq.SyncContext.instance().socket(zmq.SUB)
        self._subscriber.rcvhwm = 0
        self._subscriber.reconnect_ivl = 20
        self._subscriber.subscribe(b"")
        self._subscriber.connect(f"tcp://127.0.0.1:{self.config.outputs.zeromq.port}")
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._subscriber.close(0)

    @property
    def has_started(self) -> bool:
        """Whether the last heartbeat reports either ready or a recipe fault."""
        return bool(self.heartbeat and (self.heartbeat.ready or self.heartbeat.recipe_fault))

    def start(self) -> None:
        self.heartbeat = None
        spec = LineSpec(self.config, self.camera_spec, self._log_level)
        self.process = start_line_process(spec, stderr=self._log_file)

    def stop(self) -> int:
        """Send SIGTERM, receive the remaining messages, and return the exit code."""
        self.process.terminate()
        while self.receive_message() or self.process.poll() is None:
            pass
        return self.process.returncode

    def kill_and_restart(self) -> None:
        self.process.kill()
        self.process.wait()
        while self.receive_message():
            pass
        self.start()

    def receive_message(self, timeout_s: float = 0.05) -> Verdict | Heartbeat | None:
        """Receive one message into `verdicts` or `heartbeat`, and return it. Return None on timeout."""
        if not self._subscriber.poll(round(1000 * timeout_s)):
            return None
        message = _message_decoder.decode(self._subscriber.recv_multipart()[1])
        if isinstance(message, Verdict):
            self.verdicts.append(message)
        else:
            self.heartbeat = message
        return message

    def drain_messages(self) -> None:
        while self.receive_message(0):
            pass

    def wait_until(self, predicate: Callable[[], object], timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        """Receive messages until `predicate` returns a true value."""
        deadline = time.monotonic() + timeout_s
        while not predicate():
            if not self.receive_message() and self.process.poll() is not None:
                raise StartupError(f"the daemon {describe_exit(self.process.returncode)}")
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"timeout after {timeout_s} s with {len(self.verdicts)} verdicts;"
                    f" last heartbeat: {self.heartbeat}"
                )

    def wait_until_ready(self) -> Heartbeat:
        self.drain_messages()
        self.wait_until(lambda: self.heartbeat and self.heartbeat.ready)
        assert self.heartbeat
        return self.heartbeat

    def wait_for_verdicts(self, count: int, timeout_s: float = DEFAULT_TIMEOUT_S) -> list[Verdict]:
        self.wait_until(lambda: len(self.verdicts) >= count, timeout_s)
        return self.verdicts
