"""File writes that survive a power cut."""

import os
import secrets
import shutil
from io import BytesIO
from pathlib import Path
from typing import IO


def write_atomically(path: Path, content: bytes | IO[bytes]) -> None:
    """Replace `path`, so that after any crash it holds either the old or the new content in full."""
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        with temporary_path.open("wb") as file:
            shutil.copyfileobj(BytesIO(content) if isinstance(content, bytes) else content, file)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory_descriptor)
    finally:
        os.close(directory_descriptor)
