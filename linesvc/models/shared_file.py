"""An immutable copy of a model file in shared memory, whose large arrays all workers map.

Mapping the file itself would let a later write to it change the scores, or crash the workers.
"""

import fcntl
import os
import shutil
import weakref
from pathlib import Path
from typing import BinaryIO

from linesvc.models.archive import open_archive, open_model_file

SEALS = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW


class SharedModelFile:
    """Other processes of this user can load `path` while this object lives."""

    def __init__(self, source_path: Path) -> None:
        descriptor = os.memfd_create(source_path.name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        weakref.finalize(self, os.close, descriptor)
        with open_model_file(source_path) as source, os.fdopen(descriptor, "wb", closefd=False) as target:
            open_archive(source)  # applies the size limits
            source.seek(0)
            shutil.copyfileobj(source, target)
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, SEALS)
        self.path = Path(f"/proc/{os.getpid()}/fd/{descriptor}")


def is_sealed_file(file: BinaryIO) -> bool:
    try:
        return fcntl.fcntl(file, fcntl.F_GET_SEALS) & SEALS == SEALS
    except OSError:  # an ordinary file, or a buffer
        return False
