"""Allows only one daemon per data directory."""

import fcntl
import os
from pathlib import Path

from linesvc.errors import StartupError

BOOT_COUNT_BYTES = 4
MAX_BOOT_COUNT = 0xFFFF_FFFF


def acquire_instance_lock(data_dir: Path) -> int:
    """Lock `data_dir` until this process exits. Return the boot count, including this start."""
    try:
        data_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
        lock_fd = os.open(data_dir / "line.lock", os.O_RDWR | os.O_CREAT, 0o640)
        fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Overwritten in place, which works on a full disk.
        boot_count = int.from_bytes(os.pread(lock_fd, BOOT_COUNT_BYTES, 0)) % MAX_BOOT_COUNT + 1
        os.pwrite(lock_fd, boot_count.to_bytes(BOOT_COUNT_BYTES), 0)
        os.fsync(lock_fd)
    except BlockingIOError:
        raise StartupError(f"another linesvc is running on {data_dir}") from None
    except OSError as error:
        raise StartupError(f"cannot use the data directory {data_dir}: {error.strerror}") from error
    return boot_count
