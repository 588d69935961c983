"""The audit log: one JSON line for each change, in one file for each UTC day. It is never pruned."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from msgspec import UNSET, UnsetType, field

from linesvc.storage.disk import Disk
from linesvc.storage.documents import Document, NewerSchemaError, decode_document, encode_document
from linesvc.storage.lot import read_current_lot

# The authors of changes that no user makes
CONFIG_AUTHOR = "config"
LINE_AUTHOR = "line"


class AuditEntry(Document, kw_only=True):
    type_key: ClassVar[str] = "audit_entry"
    schema_version: ClassVar[int] = 1

    time: float = field(name="time")
    author: str = field(name="by")
    action: str = field(name="action")
    text: str = field(name="text")
    recipe: int | None = field(name="recipe", default=None)
    lot: str | UnsetType = field(name="lot", default=UNSET)  # release 0.1.0 did not record it


class AuditLog:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.directory = disk.root / "changes"

    def add_entry(
        self, author: str, action: str, text: str, recipe: int | None = None, lot: str | None = None
    ) -> None:
        """Append an entry. `lot` defaults to the current lot."""
        lot = read_current_lot(self._disk).name if lot is None else lot
        entry = AuditEntry(time=time.time(), author=author, action=action, text=text, recipe=recipe, lot=lot)
        self.append_lines(f"{_format_date(entry.time)}.jsonl", [encode_document(entry)])

    def get_current_path(self) -> Path:
        return self.directory / f"{_format_date(time.time())}.jsonl"

    def append_lines(self, file_name: str, lines: list[bytes]) -> None:
        path, content = self.directory / file_name, b"".join(line + b"\n" for line in lines)
        with self._disk.prepare_write(path, len(content)), path.open("a+b") as file:
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                content = b"\n" + content  # a power failure truncated the last line
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def read_entries(self, start: float, end: float, recipe: int | None = None) -> Iterator[AuditEntry]:
        """Yield the readable entries with `start` <= time < `end`, newest first."""
        for path in sorted(self.directory.glob("*.jsonl"), reverse=True):
            if not _format_date(start) <= path.stem <= _format_date(end):
                continue
            for line in reversed(path.read_bytes().splitlines()):
                try:
                    entry = decode_document(line, AuditEntry, path)
                except (ValueError, NewerSchemaError):
                    continue
                if start <= entry.time < end and (recipe is None or entry.recipe in (None, recipe)):
                    yield entry


def _format_date(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(timestamp))
