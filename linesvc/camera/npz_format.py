"""Versioned .npz files whose keys are independent of Python names."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

VERSION_KEY = "format"


class NpzReadError(Exception):
    """The file is missing, corrupt or of an unsupported version."""


class NpzVersionError(NpzReadError):
    """The file has an unsupported version."""


@dataclass(frozen=True)
class NpzFormat:
    version: int
    stored_keys: Mapping[str, str]  # field name to key in the file; changing a key needs a new version

    def encode(self, **fields: Any) -> bytes:
        arrays = {key: fields[name] for name, key in self.stored_keys.items()}
        arrays[VERSION_KEY] = self.version
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        return buffer.getvalue()

    def read_fields(self, path: Path) -> dict[str, np.ndarray]:
        """Return the arrays in `path` by field name. Raises `NpzReadError`."""
        try:
            with np.load(path) as archive:
                if (version := archive[VERSION_KEY].item()) != self.version:
                    raise NpzVersionError(f"format version {version}, supported version {self.version}")
                return {name: archive[key] for name, key in self.stored_keys.items()}
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise NpzReadError(str(error)) from error
