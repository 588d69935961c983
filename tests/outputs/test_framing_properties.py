"""Property tests of the Modbus and text parsers, through real sockets."""

import re
import socket
import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linesvc.outputs import ascii_tcp, modbus
from tests.outputs.fixtures import FakeLine, find_free_port, open_connection

PROPERTY_SETTINGS = settings(derandomize=True, max_examples=120, deadline=None, database=None)
READ_COMMANDS_PDU = struct.pack(">BHH", 3, 200, 8)

words = st.sampled_from([0, 1, 2, 8, 40, 124, 125, 126, 200, 204, 207, 300, 339, 400, 0xFFFF])
function_codes = st.sampled_from([3, 4, 6, 16, 22, 23]) | st.integers(0, 255)
arbitrary_pdus = st.builds(
    lambda code, fields, tail: struct.pack(f">B{len(fields)}H", code, *fields) + tail,
    function_codes,
    st.lists(words, max_size=4),
    st.binary(max_size=6),
)
write_pdus = st.builds(  # function 16 or 23, with a count that may contradict the data
    lambda prefix, address, count_error, values: (
        prefix
        + struct.pack(f">HHB{len(values)}H", address, len(values) + count_error, 2 * len(values), *values)
    ),
    st.just(b"\x10") | st.builds(lambda *read_range: struct.pack(">BHH", 23, *read_range), words, words),
    st.integers(198, 208),
    st.sampled_from([0, 0, 1]),
    st.lists(words, max_size=9),
)
chunk_sizes = st.integers(1, 100)
text_commands = st.builds(
    lambda name, separator, argument: name + separator + argument,
    st.sampled_from([b"", b"next", b"REASON", b"DETAIL", b"LOT", b"CODES", b"RECIPE 0", b"TRIGGER -"]),
    st.sampled_from([b" ", b",", b""]),
    st.binary(max_size=30).map(lambda content: re.sub(rb"[\r\n\0]", b"?", content)) | st.just(b"9" * 60),
).filter(lambda command: command.decode("ascii", "replace").strip())


@pytest.fixture(scope="module")
def modbus_port(tmp_path_factory):
    with FakeLine(
        tmp_path_factory.mktemp("modbus"), modbus.run_process, "modbus", port=find_free_port()
    ) as line:
        yield line.port


@pytest.fixture(scope="module")
def text_port(tmp_path_factory):
    directory = tmp_path_factory.mktemp("text")
    with FakeLine(directory, ascii_tcp.run_process, "lines", port=find_free_port(), stream=False) as line:
        yield line.port


def exchange_bytes(port, content, chunk_size=1 << 16):
    """Send `content` in chunks, half-close, and return everything that the server sends until it closes."""
    response = b""
    with open_connection(port) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            for offset in range(0, len(content), chunk_size):
                client.sendall(content[offset : offset + chunk_size])
            client.shutdown(socket.SHUT_WR)
        with suppress(ConnectionError):
            while chunk := client.recv(65536):
                response += chunk
    return response


def exchange_pdus(port, pdus, chunk_size=1 << 16):
    """Return the response PDUs, after checking each frame's header."""
    frames = (struct.pack(">HHHB", index, 0, len(pdu) + 1, 1) + pdu for index, pdu in enumerate(pdus))
    content, responses = exchange_bytes(port, b"".join(frames), chunk_size), []
    while content:
        transaction_id, protocol_id, length, unit_id = struct.unpack_from(">HHHB", content)
        assert (transaction_id, protocol_id, unit_id) == (len(responses), 0, 1)
        assert len(content) >= 6 + length
        responses.append(content[7 : 6 + length])
        content = content[6 + length :]
    return responses


@PROPERTY_SETTINGS
@given(st.lists(arbitrary_pdus | write_pdus, max_size=5), chunk_sizes)
def test_each_modbus_request_gets_one_matching_response_in_any_segmentation(modbus_port, pdus, chunk_size):
    responses = exchange_pdus(modbus_port, pdus, chunk_size)
    for pdu, response in zip(pdus, responses, strict=True):
        if response[0] & 0x80:
            assert response[0] == pdu[0] | 0x80 and response[1:] in (b"\1", b"\2", b"\3")
        elif pdu[0] in (3, 4, 23):
            assert response[0] == pdu[0] and response[1] == len(response) - 2 == 2 * int.from_bytes(pdu[3:5])
        else:
            assert pdu.startswith(response)


@PROPERTY_SETTINGS
@given(arbitrary_pdus | write_pdus)
def test_modbus_request_that_returns_an_exception_changes_no_register(modbus_port, pdu):
    before, response, after = exchange_pdus(modbus_port, [READ_COMMANDS_PDU, pdu, READ_COMMANDS_PDU])
    assert before == after or not response[0] & 0x80


@PROPERTY_SETTINGS
@given(st.binary(max_size=300), chunk_sizes)
def test_servers_persist_across_arbitrary_bytes(modbus_port, text_port, content, chunk_size):
    exchange_bytes(modbus_port, content, chunk_size)
    assert re.fullmatch(rb"([^\r\n\x80-\xff]+\r\n)*", exchange_bytes(text_port, content, chunk_size))
    assert len(exchange_pdus(modbus_port, [READ_COMMANDS_PDU])) == 1
    assert exchange_bytes(text_port, b"NEXT\n") == b"NONE\r\n"


@PROPERTY_SETTINGS
@given(st.lists(text_commands, max_size=5), st.sampled_from([b"\r", b"\n", b"\r\n", b"\0"]), chunk_sizes)
def test_each_text_command_gets_one_line_with_a_fixed_field_count(
    text_port, commands, terminator, chunk_size
):
    content = exchange_bytes(text_port, b"".join(command + terminator for command in commands), chunk_size)
    rows = [line.split(",") for line in content.decode("ascii").split("\r\n")[:-1]]
    assert len(rows) == len(commands)
    assert {(row[0], len(row)) for row in rows} <= {("ERROR", 3), ("OK", 3), ("CODES", 3), ("NONE", 1)}
