"""A ring file of the latest verdicts, written before they are published and replayed after a restart.

A completed write is in the page cache, so it survives the death of every process. The file has a fixed
size, so it works on a full disk. Each entry is a line of JSON; a partly overwritten one does not parse.
"""

import logging
import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import msgspec

from linesvc.results import Verdict

logger = logging.getLogger(__name__)

FILE_NAME = "verdicts.journal"
FILE_SIZE_BYTES = 8 << 20
WRITE_TIMEOUT_S = 0.02  # a stalled disk must not stop the sorting


class JournalEntry(msgspec.Struct):
    sequence_number: int
    records: list[Verdict]  # for the recorder
    frame_digests: list[int]  # so that a frozen camera's frame is still known after a restart


class VerdictJournal:
    def __init__(self, data_directory: Path) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._last_write: Future[None] | None = None
        self._sequence_number = self._offset = 0
        self._fd = os.open(data_directory / FILE_NAME, os.O_RDWR | os.O_CREAT, 0o640)
        with suppress(OSError):  # on a full disk, each write reports its own failure
            os.posix_fallocate(self._fd, 0, FILE_SIZE_BYTES)

    def recover_entries(self) -> list[JournalEntry]:
        """Return the entries of earlier runs, oldest first, and continue after the newest."""
        entries, offset = [], 0
        for line in os.pread(self._fd, FILE_SIZE_BYTES, 0).split(b"\n"):
            offset += len(line) + 1
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                entries.append(entry := msgspec.json.decode(line, type=JournalEntry))
                if entry.sequence_number > self._sequence_number:
                    self._sequence_number, self._offset = entry.sequence_number, offset
        return sorted(entries, key=lambda entry: entry.sequence_number)

    def append_entry(self, records: list[Verdict], frame_digests: list[int]) -> None:
        """Return once the entry is written. While an earlier write is overdue, return at once."""
        self._sequence_number += 1
        line = msgspec.json.encode(JournalEntry(self._sequence_number, records, frame_digests)) + b"\n"
        is_stalled = self._last_write and not self._last_write.done()
        self._last_write = self._executor.submit(self._write_line, line)
        if not is_stalled:
            wait([self._last_write], WRITE_TIMEOUT_S)

    def close(self) -> None:
        self._executor.shutdown()
        os.close(self._fd)

    def _write_line(self, line: bytes) -> None:
        if self._offset + len(line) > FILE_SIZE_BYTES:
            self._offset = 0
        try:
            if os.pwrite(self._fd, line, self._offset) == len(line):
                self._offset += len(line)
        except OSError as error:
            logger.error("cannot write %s: %s", FILE_NAME, error.strerror)
