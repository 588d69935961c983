"""Writing of key pairs, shared by the CURVE keys and the OPC UA certificates."""

from pathlib import Path
from typing import NamedTuple

from linesvc.errors import ConfigError

PUBLIC_FILE_MODE, SECRET_FILE_MODE = 0o644, 0o600


class KeyPairPaths(NamedTuple):
    public: Path
    secret: Path


class KeyFile(NamedTuple):
    suffix: str
    content: bytes


def write_key_pair(stem: Path, public: KeyFile, secret: KeyFile) -> KeyPairPaths:
    """Write both files as `stem` plus their suffix, the secret one readable only by its owner.

    Raise `ConfigError` instead of overwriting a file.
    """
    paths = KeyPairPaths(Path(f"{stem}{public.suffix}"), Path(f"{stem}{secret.suffix}"))
    try:
        if stem.is_dir():
            raise ConfigError(f"{stem} is a directory: append a file name, as in {stem / 'line'}")
        if existing_paths := [path for path in paths if path.exists()]:
            raise ConfigError(f"{existing_paths[0]} exists: choose another name, or delete it first")
        stem.parent.mkdir(parents=True, exist_ok=True)
        _create_file(paths.public, public.content, PUBLIC_FILE_MODE)
        _create_file(paths.secret, secret.content, SECRET_FILE_MODE)
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename}: {error.strerror}") from error
    return paths


def _create_file(path: Path, content: bytes, mode: int) -> None:
    path.touch(mode, exist_ok=False)
    path.write_bytes(content)
