"""ZeroMQ CURVE keys, in the certificate files of `zmq.auth`."""

import struct
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import zmq.auth
from zmq.utils import z85

from linesvc.errors import ConfigError
from linesvc.outputs.key_files import KeyFile, KeyPairPaths, write_key_pair

Z85_KEY_LENGTH = 40


def create_key_pair(stem: Path) -> KeyPairPaths:
    """Write the public key to `stem.key`, and both keys to `stem.key_secret`."""
    # zmq.auth overwrites files and applies only the umask, so it writes to a private directory first.
    with TemporaryDirectory() as directory:
        paths = map(Path, zmq.auth.create_certificates(directory, "curve"))
        public, secret = (KeyFile(path.suffix, path.read_bytes()) for path in paths)
    return write_key_pair(stem, public, secret)


def read_public_key(path: Path) -> bytes:
    return _read_key(path, "public-key")


def read_secret_key(path: Path) -> bytes:
    return _read_key(path, "secret-key")


def _read_key(path: Path, field: Literal["public-key", "secret-key"]) -> bytes:
    """Return the 32 bytes of the key `field` in the certificate file `path`."""
    try:
        with suppress(ValueError, IndexError, KeyError, struct.error):  # malformed file or invalid Z85
            public_key, secret_key = zmq.auth.load_certificate(path)
            key = public_key if field == "public-key" else secret_key
            if key and len(key) == Z85_KEY_LENGTH:
                return z85.decode(key)
    except OSError as error:
        cause = error.strerror or "No such file or directory"  # zmq.auth sets no errno for a missing file
        raise ConfigError(f"cannot read the key file {path}: {cause}") from error
    raise ConfigError(f"{path} contains no valid CURVE {field}: create one with `linesvc keys zeromq`")
