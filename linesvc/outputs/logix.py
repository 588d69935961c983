"""The handshake with a Rockwell Logix controller, through two INT array tags. It sends no discovery."""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pylogix import PLC

from linesvc.config.outputs import LogixConfig
from linesvc.ipc import IpcChannel
from linesvc.outputs.plc_client import run_plc_client
from linesvc.outputs.register_map import COMMAND_REGISTERS, PROCESS_IMAGE_NAMES, to_signed_word

CIP_INT = 0xC3
CONNECTION_SIZE_BYTES = 504  # the standard Forward Open, which every controller supports


def run_process(channel: IpcChannel) -> None:
    config = channel.config.outputs.logix
    run_plc_client(channel, config, partial(LogixConnection, config))


class LogixConnection:
    """Implements `PlcConnection`."""

    def __init__(self, config: LogixConfig) -> None:
        self._config = config
        self._plc = PLC(str(config.host), config.slot, config.reply_ms / 1000, port=config.port)
        self._plc.ConnectionSize = CONNECTION_SIZE_BYTES
        try:
            self._verify_tag(config.command_tag, len(COMMAND_REGISTERS))
            self._verify_tag(config.status_tag, len(PROCESS_IMAGE_NAMES))
        except OSError:
            self.close()
            raise

    def read_commands(self) -> Sequence[int]:
        values = _send_request(self._plc.Read, self._config.command_tag, len(COMMAND_REGISTERS))
        return [value & 0xFFFF for value in values]

    def write_image(self, offset: int, words: Sequence[int]) -> None:
        element = f"{self._config.status_tag}[{offset}]"
        _send_request(self._plc.Write, element, list(map(to_signed_word, words)))

    def close(self) -> None:
        self._plc.Close()

    def _verify_tag(self, tag: str, element_count: int) -> None:
        values = _send_request(self._plc.Read, tag, element_count)
        is_complete = isinstance(values, list) and len(values) == element_count
        if not is_complete or self._plc.KnownTags[tag][0] != CIP_INT:
            raise ConnectionError(f"tag {tag} is not an INT[{element_count}]")


def _send_request(method: Callable[..., Any], tag: str, argument: object) -> Any:
    """Return the response's value. pylogix reports most errors as a status instead of an exception."""
    try:
        response = method(tag, argument)
    except (struct.error, KeyError) as error:
        raise ConnectionError(f"tag {tag}: the response is malformed") from error
    if response.Status != "Success":
        raise ConnectionError(f"tag {tag}: {response.Status}")
    return response.Value
