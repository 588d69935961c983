"""The recorder's database writer: stores queued verdicts, applies retention and recovers from corruption."""

import logging
import sqlite3
import threading
import time
from collections import deque
from contextlib import closing, suppress

from linesvc.config import Config
from linesvc.errors import StorageError
from linesvc.results import Verdict
from linesvc.storage import capture_index, verdicts
from linesvc.storage.capture_compression import CaptureCompressor
from linesvc.storage.capture_index import ImageBytes
from linesvc.storage.captures import CaptureStore, RetentionReason, get_retention_reason
from linesvc.storage.database import Database, is_corruption_error
from linesvc.storage.database_recovery import merge_database
from linesvc.storage.disk import Disk
from linesvc.storage.verdicts import BATCH_ROW_COUNT

log = logging.getLogger(__name__)

MAX_PENDING_VERDICT_COUNT = 500_000  # held in memory while writes fail
MAINTENANCE_INTERVAL_S = 5.0
RECOVERY_DELAY_S = 2.0  # the line first resends its latest verdicts
CORRUPTION_WARNING_DURATION_S = 3600.0
BYTES_PER_GB = 1e9


class DatabaseWriter:
    """Any thread may append to `pending_verdicts` and `pending_images`; one thread calls `write_pending`."""

    def __init__(self, config: Config) -> None:
        self.pending_verdicts: deque[Verdict] = deque()
        self.pending_images: deque[tuple[Verdict, RetentionReason, int]] = deque()  # with the size in bytes
        self.write_error: str | None = None  # of the latest `write_pending`
        self.captures = CaptureStore(config.data_dir)
        self._config = config.recording
        self._disk = Disk(config.data_dir)
        self._database = Database(config.data_dir)
        self._compressor = CaptureCompressor(config.data_dir)
        self._connection: sqlite3.Connection | None = None
        self._database_inode = 0
        self._image_bytes: ImageBytes | None = None
        self._corruption_time: float | None = None
        self._next_maintenance_time = 0.0
        self._recovery_thread: threading.Thread | None = None
        _, total_bytes = self._disk.get_usage()
        self.min_free_bytes = min(round(self._config.keep_free_gb * BYTES_PER_GB), total_bytes // 5)

    @property
    def corruption_warning(self) -> str | None:
        if self._corruption_time and time.monotonic() < self._corruption_time + CORRUPTION_WARNING_DURATION_S:
            return (
                "The verdict database was corrupt, and has been replaced by a new one with all readable rows."
                " Labels and models are not affected. Have the disk checked."
            )
        return None

    def write_pending(self) -> None:
        """Store the queued items. On failure they stay queued, and `write_error` holds the cause."""
        try:
            connection = self._ensure_connection()
            self._image_bytes = self._image_bytes or capture_index.sum_image_bytes(connection)
            self._prune_images(connection, self._image_bytes)
            self._write_batches(connection, self._image_bytes)
            if self._config.compress:
                self._compressor.update(connection, self._image_bytes)
            if time.monotonic() >= self._next_maintenance_time:
                self._run_maintenance(connection)
            self.write_error = None
        except (sqlite3.Error, StorageError, OSError) as error:
            self._image_bytes = None  # pruning may have deleted files but not their rows
            if is_corruption_error(error):
                self._quarantine_database()
            self.write_error = str(error)

    def close(self) -> None:
        self._compressor.close()
        if self._connection:
            self._connection.close()
        self._connection = None

    def _ensure_connection(self) -> sqlite3.Connection:
        """Return the connection, reopened if the file was reported corrupt, deleted or replaced."""
        path = self._database.path
        if self._database.corruption_marker_path.exists():
            self._quarantine_database()
        elif self._connection and (not path.exists() or path.stat().st_ino != self._database_inode):
            self.close()
        if not self._connection:
            self._connection = self._database.connect()
            self._database_inode, self._image_bytes = path.stat().st_ino, None
            if not self._recovery_thread:
                self._recovery_thread = threading.Thread(
                    target=self._run_recovery, args=(time.time(),), daemon=True
                )
                self._recovery_thread.start()
        return self._connection

    def _quarantine_database(self) -> None:
        with suppress(OSError):
            self._database.quarantine_file()
            self._corruption_time, self._recovery_thread = time.monotonic(), None
        self.close()

    def _write_batches(self, connection: sqlite3.Connection, image_bytes: ImageBytes) -> None:
        # The queues are read by index, because iterating over a deque fails if another thread appends.
        remaining_count = len(self.pending_verdicts)  # later ones wait for the next commit
        while remaining_count or self.pending_images:
            batch = [self.pending_verdicts[index] for index in range(min(remaining_count, BATCH_ROW_COUNT))]
            remaining_count -= len(batch)
            image_count = min(len(self.pending_images), BATCH_ROW_COUNT)
            images = [self.pending_images[index] for index in range(image_count)]
            with connection:
                verdicts.add_verdicts(
                    connection, [(verdict, verdict.lot) for verdict in batch], self._config.shifts
                )
                added_images = [image for image in images if capture_index.add_image(connection, *image)]
            for _ in batch:
                self.pending_verdicts.popleft()
            for _ in images:
                self.pending_images.popleft()
            for _, retention_reason, size_bytes in added_images:
                image_bytes[retention_reason == "recent"] += size_bytes

    def _prune_images(self, connection: sqlite3.Connection, image_bytes: ImageBytes) -> None:
        pending_bytes = sum(self.pending_images[index][2] for index in range(len(self.pending_images)))
        over_budget_bytes = image_bytes.total() + pending_bytes - self._config.budget_gb * BYTES_PER_GB
        free_bytes, _ = self._disk.get_usage()
        if (excess_bytes := max(over_budget_bytes, self.min_free_bytes - free_bytes)) > 0:
            with connection:
                capture_index.prune_images(connection, self.captures, image_bytes, excess_bytes)

    def _run_maintenance(self, connection: sqlite3.Connection) -> None:
        self._next_maintenance_time = time.monotonic() + MAINTENANCE_INTERVAL_S
        self._disk.fill_reserve(min_free_bytes=self.min_free_bytes // 2)
        with connection:
            verdicts.delete_expired_verdicts(connection, self._config.keep_days)
        # An open connection reads from its page cache, so only a new one detects a corrupt file.
        last_id_query = "SELECT total((SELECT max(id) FROM verdicts))"
        expected_last_id = connection.execute(last_id_query).fetchone()
        with self._database.open_connection() as new_connection:
            if new_connection.execute(last_id_query).fetchone() < expected_last_id:
                self._quarantine_database()

    def _run_recovery(self, start_time: float) -> None:
        try:
            for path in self._database.list_quarantined_files():
                recovered_count = merge_database(self._database, path, self._config.shifts)
                log.warning("%d verdicts recovered from %s", recovered_count, path.name)
                path.rename(path.with_suffix(".salvaged"))
            time.sleep(RECOVERY_DELAY_S)
            self._recover_unindexed_images(start_time)
        except (sqlite3.Error, StorageError, OSError) as error:
            log.warning("cannot recover the images and verdicts of earlier runs: %s", error)

    def _recover_unindexed_images(self, start_time: float) -> None:
        """Index the images left by a crash. Delete those that predate `start_time` and have no verdict."""
        with closing(self._database.connect()) as connection:
            for path in capture_index.find_unindexed_paths(connection, self.captures):
                with suppress(FileNotFoundError):
                    if capture := verdicts.get_capture(connection, path.stem):
                        retention_reason = get_retention_reason(capture.verdict, self._config)
                        self.pending_images.append((capture.verdict, retention_reason, path.stat().st_size))
                    elif path.stat().st_mtime < start_time - 1:
                        self.captures.remove_image(*verdicts.parse_key(path.stem))
