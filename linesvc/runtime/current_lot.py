"""The lot of new parts. The PLC sets it by message; the page and the commands write its file."""

import threading
from collections import deque

from linesvc.storage.audit_log import AuditLog
from linesvc.storage.disk import Disk
from linesvc.storage.lot import read_current_lot, start_lot


class CurrentLot:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._stored_lot = read_current_lot(disk)
        self.name = self._stored_lot.name
        self._unsaved_changes: deque[tuple[str, str]] = deque()  # name and author
        self._lock = threading.Lock()  # never held during I/O

    def set_name(self, name: str, source: str | None) -> None:
        """Take effect at once. With a `source`, the next `synchronize_file` stores and logs the change."""
        with self._lock:
            if source and name != self.name:
                self._unsaved_changes.append((name, source))
            self.name = name

    def synchronize_file(self) -> None:
        """Blocks on the disk. After a `StorageError`, the next call retries."""
        while self._unsaved_changes:
            name, source = self._unsaved_changes[0]
            start_lot(self._disk, name)
            self._unsaved_changes.popleft()
            AuditLog(self._disk).add_entry(source, "lot", f"Started lot {name}" if name else "Ended the lot")
        stored_lot = read_current_lot(self._disk)
        with self._lock:
            if stored_lot != self._stored_lot and not self._unsaved_changes:
                self._stored_lot, self.name = stored_lot, stored_lot.name
