"""The current production lot, as named by the operator."""

import time
from contextlib import suppress
from typing import ClassVar

from msgspec import field

from linesvc.errors import StorageError
from linesvc.storage.disk import Disk
from linesvc.storage.documents import Document, read_document

LOT_FILE_NAME = "lot.json"


class Lot(Document, kw_only=True):
    type_key: ClassVar[str] = "lot"
    schema_version: ClassVar[int] = 1

    name: str = field(name="name", default="")
    start_time: float = field(name="since", default=0.0)
    previous_name: str = field(name="before", default="")


def read_current_lot(disk: Disk) -> Lot:
    """Return an unnamed lot if the file is missing or unreadable."""
    with suppress(StorageError):
        return read_document(disk.root / LOT_FILE_NAME, Lot) or Lot()
    return Lot()


def start_lot(disk: Disk, name: str) -> None:
    lot = Lot(name=name, start_time=time.time(), previous_name=read_current_lot(disk).name)
    disk.write_file(disk.root / LOT_FILE_NAME, lot)
