"""The handshake with a Siemens S7 PLC, through one data block."""

import logging
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from snap7 import Client
from snap7.error import S7Error, S7ProtocolError

from linesvc.config.outputs import S7Config
from linesvc.ipc import IpcChannel
from linesvc.outputs.plc_client import run_plc_client
from linesvc.outputs.register_map import COMMAND_REGISTERS, S7_IMAGE_OFFSET, S7_SIGNATURE

_SIGNATURE_AND_COMMANDS = struct.Struct(f">{1 + len(COMMAND_REGISTERS)}H")


def run_process(channel: IpcChannel) -> None:
    logging.getLogger("snap7").setLevel(logging.CRITICAL)  # the alarm reports each error once
    config = channel.config.outputs.s7
    run_plc_client(channel, config, partial(S7Connection, config))


class S7Connection:
    """Implements `PlcConnection`."""

    def __init__(self, config: S7Config) -> None:
        self._db_number, self._client = config.db, Client()
        with self._translate_errors():
            self._client.connect(str(config.host), config.rack, config.slot, config.port)
        # python-snap7 ignores its `RecvTimeout` parameter.
        assert self._client.connection and self._client.connection.socket
        self._client.connection.socket.settimeout(config.reply_ms / 1000)

    def read_commands(self) -> Sequence[int]:
        """Also verify the signature, so that a wrong `db` never overwrites another program's data."""
        with self._translate_errors():
            content = self._client.db_read(self._db_number, 0, _SIGNATURE_AND_COMMANDS.size)
            signature, *words = _SIGNATURE_AND_COMMANDS.unpack(content)
        if signature != S7_SIGNATURE:
            raise ConnectionError(
                f"DB{self._db_number}.DBW0 is {signature}, expected the signature {S7_SIGNATURE}; check `db`"
            )
        return words

    def write_image(self, offset: int, words: Sequence[int]) -> None:
        content = bytearray(struct.pack(f">{len(words)}H", *words))
        with self._translate_errors():
            self._client.db_write(self._db_number, S7_IMAGE_OFFSET + 2 * offset, content)

    def close(self) -> None:
        self._client.disconnect()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except S7ProtocolError as error:
            raise ConnectionError(
                f"{error}; check that PUT/GET is permitted, and that DB{self._db_number} exists"
                " without optimised block access"
            ) from error
        except (S7Error, struct.error) as error:
            raise ConnectionError(str(error)) from error
