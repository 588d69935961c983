"""Compresses stored captures without loss, in a child process that runs only on otherwise idle cores.

A thread at idle priority would not do: when preempted, it could hold the GIL or the database's write lock.
"""

import logging
import math
import os
import socket
import sqlite3
import subprocess
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from linesvc.child_process import read_spec, start_child_process
from linesvc.storage.capture_index import ImageBytes
from linesvc.storage.captures import CaptureStore
from linesvc.storage.verdicts import format_key, parse_key

log = logging.getLogger(__name__)

DELAY_S = 30.0  # the page shows the latest parts, and an uncompressed image opens faster
MIN_IMAGE_BYTES = 1 << 16
BATCH_IMAGE_COUNT = 64
MAX_MESSAGE_BYTES = 256
MAX_RANGE_COUNT = 100_000
THROTTLING_PAUSE_S = 10.0
CGROUP_CPU_STATISTICS_PATH = Path("/sys/fs/cgroup/cpu.stat")


class CaptureCompressor:
    """Sends indexed images to the child, newest first, and records their new sizes. No call blocks."""

    def __init__(self, data_directory: Path) -> None:
        self._data_directory, self._store = data_directory, CaptureStore(data_directory)
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket | None = None
        self._outstanding_count = 0
        self._id_ranges: deque[tuple[int, int]] = deque(maxlen=MAX_RANGE_COUNT)  # each is (low, high]
        self._queued_id = self._observed_id = 0
        self._observation_time = -math.inf

    def update(self, connection: sqlite3.Connection, image_bytes: ImageBytes) -> None:
        try:
            self._record_results(connection, image_bytes)
            self._queue_old_images(connection)
            if not self._outstanding_count:
                self._send_batch(connection)
        except OSError as error:
            log.warning("capture compression failed, and will restart: %s", error)
            self.close()
            self._id_ranges.clear()

    def close(self) -> None:
        if self._process:
            self._process.kill()
        if self._socket:
            self._socket.close()
        self._process = self._socket = None
        self._outstanding_count = 0

    def _queue_old_images(self, connection: sqlite3.Connection) -> None:
        if time.monotonic() >= self._observation_time + DELAY_S:
            if self._observed_id > self._queued_id:
                self._id_ranges.append((self._queued_id, self._observed_id))
            self._queued_id, self._observation_time = self._observed_id, time.monotonic()
            (self._observed_id,) = connection.execute("SELECT ifnull(max(id), 0) FROM images").fetchone()

    def _send_batch(self, connection: sqlite3.Connection) -> None:
        if not self._id_ranges:
            return
        low_id, high_id = self._id_ranges.pop()
        query = "SELECT id, run, part, bytes FROM images WHERE id > ? AND id <= ? ORDER BY id DESC LIMIT ?"
        rows = connection.execute(query, (low_id, high_id, BATCH_IMAGE_COUNT)).fetchall()
        if len(rows) == BATCH_IMAGE_COUNT:
            self._id_ranges.append((low_id, rows[-1][0] - 1))
        for _, run, part, size_bytes in rows:
            if size_bytes >= MIN_IMAGE_BYTES:
                (self._socket or self._start_process()).send(format_key(run, part).encode())
                self._outstanding_count += 1

    def _record_results(self, connection: sqlite3.Connection, image_bytes: ImageBytes) -> None:
        with connection, suppress(BlockingIOError):
            while self._socket and self._outstanding_count:
                if not (message := self._socket.recv(MAX_MESSAGE_BYTES)):
                    raise ConnectionError("the child process has exited")
                self._outstanding_count -= 1
                key, size_text = message.decode().split()
                run, part = parse_key(key)
                query = "SELECT id, why = 'recent', bytes FROM images WHERE (run, part) = (?, ?)"
                if not (row := connection.execute(query, (run, part)).fetchone()):
                    self._store.remove_image(run, part)  # it was pruned meanwhile
                elif (size_bytes := int(size_text)) not in (0, row[2]):
                    connection.execute("UPDATE images SET bytes = ? WHERE id = ?", (size_bytes, row[0]))
                    image_bytes[row[1]] += size_bytes - row[2]

    def _start_process(self) -> socket.socket:
        self._socket, child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        with child_socket:
            self._process = start_child_process(
                __name__,
                (self._data_directory, child_socket.fileno()),
                pass_fds=[child_socket.fileno()],
                single_threaded=True,
                outlive_thread=True,
                on_start=lambda pid: os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0)),
            )
        return self._socket


def _read_throttling_count() -> int:
    """Return how often a container's CPU quota has run out. Idle priority does not protect that quota."""
    with suppress(OSError):
        statistics = dict(line.split() for line in CGROUP_CPU_STATISTICS_PATH.read_text().splitlines())
        return int(statistics.get("nr_throttled", 0))
    return 0


def main() -> None:
    data_directory, socket_fd = read_spec(tuple[Path, int])
    store, connection = CaptureStore(data_directory), socket.socket(fileno=socket_fd)
    while key := connection.recv(MAX_MESSAGE_BYTES).decode():
        throttling_count = _read_throttling_count()
        connection.send(f"{key} {store.compress_image(key)}".encode())
        if _read_throttling_count() > throttling_count:
            time.sleep(THROTTLING_PAUSE_S)


if __name__ == "__main__":
    main()
