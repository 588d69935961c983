"""Durable writes to the data directory. A reserve file lets a label be saved on an otherwise full disk."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from linesvc.atomic_write import write_atomically
from linesvc.errors import StorageError
from linesvc.storage.documents import Document, check_overwritable, encode_document

RESERVE_BYTES = 200 << 20
WRITE_MARGIN_BYTES = 1 << 18  # for directory entries, the audit log and concurrent writers


class Disk:
    def __init__(self, data_directory: Path) -> None:
        self.root = data_directory
        self._reserve_path = data_directory / "reserve"

    def get_usage(self) -> tuple[int, int]:
        """Return the file system's free bytes and total bytes."""
        usage = shutil.disk_usage(self.root)
        return usage.free, usage.total

    def fill_reserve(self, min_free_bytes: int) -> None:
        """Grow the reserve file towards its full size, leaving at least `min_free_bytes` free."""
        free_bytes, total_bytes = self.get_usage()
        with suppress(OSError), self._reserve_path.open("ab") as file:
            missing_bytes = min(RESERVE_BYTES, total_bytes // 10) - file.tell()
            if (growth_bytes := min(missing_bytes, free_bytes - min_free_bytes)) > 0:
                os.posix_fallocate(file.fileno(), file.tell(), growth_bytes)

    def release_reserve(self, size_bytes: int = 0) -> None:
        """Shrink the reserve file as far as a write of `size_bytes` requires."""
        free_bytes, _ = self.get_usage()
        if (missing_bytes := size_bytes + WRITE_MARGIN_BYTES - free_bytes) > 0:
            with suppress(FileNotFoundError):
                os.truncate(self._reserve_path, max(0, self._reserve_path.stat().st_size - missing_bytes))

    def write_file(self, path: Path, content: bytes | Document) -> None:
        """Replace `path` atomically and durably. A document never replaces one with a newer schema."""
        if isinstance(content, Document):
            check_overwritable(path, type(content))
            content = encode_document(content)
        with self.prepare_write(path, len(content)):
            write_atomically(path, content)

    @contextmanager
    def prepare_write(self, path: Path, size_bytes: int = 0) -> Iterator[None]:
        """Create the parent of `path`, free `size_bytes`, and convert OSError to StorageError."""
        try:
            self.root.mkdir(mode=0o750, parents=True, exist_ok=True)
            self.release_reserve(size_bytes)
            path.parent.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise StorageError(f"cannot save {path}: {error.strerror}") from error

    @contextmanager
    def lock_directory(self, directory: Path) -> Iterator[None]:
        """Hold an exclusive lock on `directory`, across threads and processes."""
        lock_path = directory / ".lock"
        with self.prepare_write(lock_path):
            lock_file = lock_path.open("a")
        with lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            yield
