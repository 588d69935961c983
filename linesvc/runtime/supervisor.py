"""Starts the line's child processes, exchanges messages with them, and restarts any that exits or hangs."""

import logging
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import get_args

import msgspec
import zmq

from linesvc.child_process import describe_exit
from linesvc.ipc import MAX_QUEUED_MESSAGES, decode_message, encode_message, get_endpoint
from linesvc.ipc_messages import Alive, Message, ProcessFailure, Stop
from linesvc.results import Verdict
from linesvc.runtime.process import start_supervised_process
from linesvc.runtime.process_table import ProcessDefinition, Role

logger = logging.getLogger(__name__)

STARTUP_TIMEOUT_S = 60.0
SHUTDOWN_TIMEOUT_S = 5.0
MIN_BACKOFF_S = 0.5
MAX_BACKOFF_S = 5.0
MAX_BACKOFF_EXPONENT = 8
MAX_MESSAGES_PER_POLL = 200  # bounds the time between deadline checks


class SupervisedProcess:
    """The state of one entry of the process table. It persists across restarts."""

    def __init__(self, definition: ProcessDefinition) -> None:
        self.name, self.role, self.spec = definition.name, definition.role, definition.spec
        self.timeout_s = definition.timeout_s
        self.process: subprocess.Popen[bytes] | None = None
        self.is_ready = False  # it has sent its first `Alive`
        self.is_stop_requested = False
        self.last_message_time = 0.0
        self.next_start_time = 0.0
        self.start_attempt_count = 0  # since it was last ready
        self.failure: ProcessFailure | None = None

    @property
    def pid(self) -> int:
        return self.process.pid if self.process else 0


class Supervisor:
    def __init__(
        self,
        data_dir: Path,
        definitions: Iterable[ProcessDefinition],
        on_ready: Callable[[SupervisedProcess], None],
        on_exit: Callable[[SupervisedProcess, str], None],
    ) -> None:
        self.children = [SupervisedProcess(definition) for definition in definitions]
        self.restart_count = 0
        self._on_ready, self._on_exit = on_ready, on_exit
        self._children_by_routing_id: dict[bytes, SupervisedProcess] = {}
        self._last_poll_time = 0.0  # timeouts use this, so that a stall of this process expires no child
        self._killed_processes: list[subprocess.Popen[bytes]] = []  # not yet reaped
        self._socket = zmq.SyncContext.instance().socket(zmq.ROUTER)
        self._socket.hwm = MAX_QUEUED_MESSAGES
        self._socket.linger = 0
        self._socket.bind(get_endpoint(data_dir))

    def get_children(self, *roles: Role) -> list[SupervisedProcess]:
        return [child for child in self.children if child.role in roles]

    def send_to_pid(self, pid: int, message: Message) -> None:
        self._socket.send_multipart((_get_routing_id(pid), encode_message(message)))

    def send_to_roles(self, message: Message | Verdict, *roles: Role) -> None:
        """Send `message` to every ready child with one of `roles`, in the order of `roles`."""
        payload = encode_message(message)
        for role in roles:
            for child in self.get_children(role):
                if child.is_ready:
                    self._socket.send_multipart((_get_routing_id(child.pid), payload))

    def receive_messages(
        self, timeout_s: float
    ) -> Iterator[tuple[SupervisedProcess | None, Message | Verdict]]:
        """Yield (sender, message). The sender is None for a command-line client or a terminated child."""
        self._last_poll_time = time.monotonic()
        if not self._socket.poll(max(0, int(1000 * timeout_s) + 1)):
            return
        for _ in range(MAX_MESSAGES_PER_POLL):
            try:
                routing_id, *payloads = self._socket.recv_multipart(zmq.NOBLOCK)
                message = decode_message(payloads[0])
            except zmq.Again:
                return
            except msgspec.DecodeError as error:
                logger.warning("dropped an undecodable message: %s", error)
                continue
            if child := self._children_by_routing_id.get(routing_id):
                child.last_message_time = time.monotonic()
                if isinstance(message, ProcessFailure):
                    child.failure = message
                elif isinstance(message, Alive) and not child.is_ready:
                    child.is_ready, child.start_attempt_count = True, 0
                    self._on_ready(child)
            if not isinstance(message, Alive):
                yield child, message

    def check_children(self) -> None:
        """Start the children whose backoff has elapsed, and clean up those that have exited or hung."""
        now = time.monotonic()
        self._killed_processes = [process for process in self._killed_processes if process.poll() is None]
        for child in self.children:
            timeout_s = child.timeout_s if child.is_ready else STARTUP_TIMEOUT_S
            if child.process is None:
                if now >= child.next_start_time and not child.is_stop_requested:
                    self._start_child(child)
            elif (return_code := child.process.poll()) is not None:
                self.kill_child(
                    child, f"failed: {child.failure.message}" if child.failure else describe_exit(return_code)
                )
            elif self._last_poll_time - child.last_message_time > timeout_s:
                self.kill_child(child, f"hung for more than {timeout_s:.1f} s")

    def kill_child(self, child: SupervisedProcess, cause: str) -> None:
        """The next `check_children` restarts it."""
        assert child.process
        child.process.kill()
        self._killed_processes.append(child.process)
        del self._children_by_routing_id[_get_routing_id(child.pid)]
        child.is_ready = False
        self._on_exit(child, cause)
        child.process = None
        self.restart_count += not child.is_stop_requested

    def stop_children(self, *roles: Role) -> None:
        """Ask the children with one of `roles` to exit, and do not restart them."""
        self.send_to_roles(Stop(), *roles)
        for child in self.get_children(*roles):
            child.is_stop_requested = True
            if child.process and not child.is_ready:
                child.process.kill()

    def close(self) -> None:
        self.stop_children(*get_args(Role))
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_S
        for process in [
            *(child.process for child in self.children if child.process),
            *self._killed_processes,
        ]:
            try:
                process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self._socket.close()

    def _start_child(self, child: SupervisedProcess) -> None:
        now = time.monotonic()
        backoff_s = min(
            MAX_BACKOFF_S, MIN_BACKOFF_S * 2 ** min(child.start_attempt_count, MAX_BACKOFF_EXPONENT)
        )
        child.last_message_time, child.next_start_time, child.failure = now, now + backoff_s, None
        child.start_attempt_count += 1
        try:
            child.process = start_supervised_process(child.name, child.spec)
        except OSError as error:
            self._on_exit(child, f"could not start: {error.strerror}")
        else:
            self._children_by_routing_id[_get_routing_id(child.pid)] = child


def _get_routing_id(pid: int) -> bytes:
    return b"%d" % pid
