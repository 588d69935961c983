"""The Modbus TCP server for `register_map`. pymodbus decodes the requests and builds the responses."""

import asyncio
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from pymodbus.constants import ExcCodes
from pymodbus.exceptions import ModbusIOException
from pymodbus.framer import FramerSocket
from pymodbus.pdu import ModbusPdu, PDUexception

from linesvc.config.outputs import ModbusConfig
from linesvc.ipc import IpcChannel
from linesvc.outputs.handshake import Handshake, create_session_id
from linesvc.outputs.line_state import LineState
from linesvc.outputs.register_map import (
    COMMAND_ADDRESS,
    COMMAND_REGISTERS,
    LAST_PART_IMAGE_ADDRESS,
    PROCESS_IMAGE_ADDRESS,
    PROCESS_IMAGE_NAMES,
    READ_ONLY_REGISTER_COUNT,
    decode_commands,
    read_last_part_image,
    read_process_image,
    read_registers,
)
from linesvc.outputs.tcp_server import REQUEST_TIMEOUT_S, ClientConnection, run_tcp_server

READ_INPUT_REGISTERS, READ_WRITE_REGISTERS = 4, 23
SUPPORTED_FUNCTION_CODES = {3, READ_INPUT_REGISTERS, 6, 16, 22, READ_WRITE_REGISTERS}
WILDCARD_UNIT_IDS = {0, 255}  # used by clients for a device that is not behind a gateway
MBAP_HEADER = struct.Struct(">HHH")  # transaction id, protocol id, length
READ_RANGE = struct.Struct(">8xHH")  # the address and count, after the MBAP header and the function code
DRAIN_POLL_INTERVAL_S = 0.02
IMAGE_READERS = {PROCESS_IMAGE_ADDRESS: read_process_image, LAST_PART_IMAGE_ADDRESS: read_last_part_image}


def run_process(channel: IpcChannel) -> None:
    asyncio.run(_run_server(channel))


async def _run_server(channel: IpcChannel) -> None:
    config = channel.config.outputs.modbus
    line_state = LineState.from_channel(channel)
    handshake = Handshake(line_state, create_session_id(), config.plc_timeout_ms / 1000)
    async with run_tcp_server("modbus", config, ModbusServer(config, handshake).handle_connection):
        async for message in channel.iter_messages():
            line_state.handle_message(message)
        line_state.mark_stopped()
        while handshake.is_draining:
            await asyncio.sleep(DRAIN_POLL_INTERVAL_S)


class ModbusServer:
    """Nothing suspends between decoding a request and building its response, so each request is atomic."""

    def __init__(self, config: ModbusConfig, handshake: Handshake) -> None:
        self._unit_ids = WILDCARD_UNIT_IDS | {config.unit}
        self._handshake = handshake
        self._command_words = [0] * len(COMMAND_REGISTERS)
        self._trigger_connection_number = 0  # of the newest connection that has written `trigger`
        self._framer = FramerSocket(True, None)

    async def handle_connection(self, connection: ClientConnection) -> None:
        while first_byte := await connection.reader.read(1):
            async with asyncio.timeout(REQUEST_TIMEOUT_S):
                header = first_byte + await connection.reader.readexactly(MBAP_HEADER.size - 1)
                transaction_id, protocol_id, length = MBAP_HEADER.unpack(header)
                if protocol_id != 0 or not 2 <= length <= 254:
                    return  # not Modbus, so the start of the next frame is unknown
                body = await connection.reader.readexactly(length)
            response = await self._handle_request(
                connection, header + body, unit_id=body[0], function_code=body[1]
            )
            response.transaction_id = transaction_id
            connection.is_validated |= not response.isError()
            connection.write(self._framer.buildFrame(response))
            await connection.throttle_requests()

    async def _handle_request(
        self, connection: ClientConnection, frame: bytes, unit_id: int, function_code: int
    ) -> ModbusPdu:
        if unit_id not in self._unit_ids:
            return PDUexception(unit_id, function_code, ExcCodes.GATEWAY_NO_RESPONSE)
        if function_code not in SUPPORTED_FUNCTION_CODES:
            return PDUexception(unit_id, function_code, ExcCodes.ILLEGAL_FUNCTION)
        with suppress(ModbusIOException):
            if request := self._framer.handleFrame(frame, 0, 0)[1]:
                write_registers = partial(self._write_registers, connection, frame)
                return await request.build_response(self._read_registers, write_registers)
        return PDUexception(unit_id, function_code, ExcCodes.ILLEGAL_VALUE)

    async def _read_registers(
        self, _unit_id: int, function_code: int, address: int, count: int
    ) -> list[int] | ExcCodes:
        if address + count <= READ_ONLY_REGISTER_COUNT:
            return read_registers(self._handshake, address, count)
        for image_address, read_image in IMAGE_READERS.items():
            if 0 <= (offset := address - image_address) <= len(PROCESS_IMAGE_NAMES) - count:
                return read_image(self._handshake)[offset : offset + count]
        offset = address - COMMAND_ADDRESS
        if function_code != READ_INPUT_REGISTERS and 0 <= offset <= len(COMMAND_REGISTERS) - count:
            return self._command_words[offset : offset + count]
        return ExcCodes.ILLEGAL_ADDRESS

    async def _write_registers(
        self,
        connection: ClientConnection,
        frame: bytes,
        unit_id: int,
        function_code: int,
        address: int,
        words: Sequence[int],
    ) -> ExcCodes | None:
        if function_code == READ_WRITE_REGISTERS:  # pymodbus would write before it checks the read address
            read_result = await self._read_registers(unit_id, function_code, *READ_RANGE.unpack_from(frame))
            if isinstance(read_result, ExcCodes):
                return read_result
        offset = address - COMMAND_ADDRESS
        if not 0 <= offset <= len(COMMAND_REGISTERS) - len(words):
            return ExcCodes.ILLEGAL_ADDRESS
        written_names = list(COMMAND_REGISTERS)[offset : offset + len(words)]
        if "trigger" in written_names:
            # A request delayed on a connection that the PLC has since replaced carries a stale part id.
            if connection.sequence_number < self._trigger_connection_number:
                connection.abort()
                return ExcCodes.DEVICE_BUSY
            self._trigger_connection_number = connection.sequence_number
        self._command_words[offset : offset + len(words)] = words
        self._handshake.apply_commands(
            decode_commands(self._command_words),
            is_recipe_written="recipe" in written_names,
            is_lot_written="lot_low" in written_names,
        )
        return None
