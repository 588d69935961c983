"""The text protocol for robots: ASCII commands and responses over TCP, one per line.

Robot programs parse the responses by field index and field count, so existing lines never gain a field.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from linesvc.config.outputs import AsciiTcpConfig
from linesvc.ipc import IpcChannel
from linesvc.outputs.line_state import MAX_RECENT_VERDICTS, LineEvent, LineState, RequestRejectedError
from linesvc.outputs.sorting_fields import SortingFields
from linesvc.outputs.tcp_server import REQUEST_TIMEOUT_S, ClientConnection, run_tcp_server
from linesvc.reasons import get_reason_number
from linesvc.results import Verdict

MAX_COMMAND_LENGTH = 80
LINE_TERMINATOR = re.compile(rb"[\r\n\0]+")
USAGE_MESSAGE = (
    "the commands are TRIGGER id; RECIPE number; NEXT; STATUS; REASON part; DETAIL part; LOT name; CODES"
)

T = TypeVar("T")


def run_process(channel: IpcChannel) -> None:
    asyncio.run(_run_server(channel))


async def _run_server(channel: IpcChannel) -> None:
    config, line_state = channel.config.outputs.lines, LineState.from_channel(channel)

    async def handle_connection(connection: ClientConnection) -> None:
        await AsciiSession(config, line_state, connection).serve_commands()

    async with run_tcp_server("lines", config, handle_connection) as connections:

        def stream_event(event: LineEvent) -> None:
            line = format_result_line(event) if isinstance(event, Verdict) else format_status_line(line_state)
            for connection in connections:
                connection.write(line)

        if config.stream:
            line_state.observers.append(stream_event)
        async for message in channel.iter_messages():
            line_state.handle_message(message)


def format_result_line(verdict: Verdict) -> bytes:
    """Unknown values are empty fields, because a robot would move to a coordinate of 0."""
    pose = verdict.pose
    coordinates = (pose.x_mm, pose.y_mm, pose.angle) if pose else (None, None, None)
    return _format_line(
        "SHADOW" if verdict.shadow else "RESULT",
        verdict.part,
        verdict.plc_id,
        verdict.verdict.upper(),
        verdict.lane,
        *map(_format_decimal, coordinates),
        verdict.grade_number,
        verdict.shade,
        verdict.recipe,
    )


def format_detail_line(verdict: Verdict, sorting: SortingFields) -> bytes:
    return _format_line(
        "DETAIL",
        verdict.part,
        verdict.plc_id,
        get_reason_number(verdict.reason_code),
        sorting.quality_number,
        sorting.calibre,
        _format_decimal(sorting.length_mm),
        _format_decimal(sorting.width_mm),
        sorting.face,
        sorting.defect_kind_number,
        _format_decimal(sorting.defect_area_mm2),
        _format_decimal(sorting.defect_length_mm),
        sorting.defect_area_px,
    )


def format_status_line(line_state: LineState) -> bytes:
    heartbeat = line_state.heartbeat
    is_shadow = line_state.is_alive and heartbeat.shadow
    state = "READY" if line_state.is_ready else "SHADOW" if is_shadow else "NOT_READY"
    return _format_line(
        "STATUS", state, heartbeat.count, heartbeat.boot, heartbeat.part, line_state.active_recipe
    )


def _format_decimal(value: float | None) -> str | None:
    return None if value is None else f"{value:z.2f}"


def _format_line(*fields: object) -> bytes:
    """Join `fields` with commas. Commas and line breaks within a field are replaced."""
    texts = ("" if field is None else " ".join(str(field).replace(",", ";").split()) for field in fields)
    return ",".join(texts).encode("ascii", "replace") + b"\r\n"


class AsciiSession:
    """One client's session. Commands are never queued: a delayed trigger would capture another part."""

    def __init__(self, config: AsciiTcpConfig, line_state: LineState, connection: ClientConnection) -> None:
        self._is_streaming, self._line_state, self._connection = config.stream, line_state, connection
        self._last_read_part_number = line_state.last_part_number  # the cursor of NEXT
        self._pending_responses: set[asyncio.Future[Any]] = set()

    async def serve_commands(self) -> None:
        try:
            async for command in self._read_commands():
                try:
                    self._execute_command(command)
                    self._connection.is_validated = True
                except RequestRejectedError as error:
                    self._write_line("ERROR", command, error)
        except RequestRejectedError as error:
            self._write_line("ERROR", None, error)
        if self._pending_responses:  # the client may have half-closed the connection
            await asyncio.wait(self._pending_responses)

    async def _read_commands(self) -> AsyncIterator[str]:
        partial_line = b""
        while True:
            try:
                async with asyncio.timeout(REQUEST_TIMEOUT_S if partial_line else None):
                    chunk = await self._connection.reader.read(MAX_COMMAND_LENGTH)
            except TimeoutError:
                raise RequestRejectedError(f"no CR or LF within {REQUEST_TIMEOUT_S:g} s") from None
            if not chunk:
                return
            *complete_lines, partial_line = lines = LINE_TERMINATOR.split(partial_line + chunk)
            if max(map(len, lines)) > MAX_COMMAND_LENGTH:
                raise RequestRejectedError(f"the command is longer than {MAX_COMMAND_LENGTH} characters")
            for line in complete_lines:
                if b" HTTP/" in line:  # otherwise a web page could send commands through a browser
                    raise RequestRejectedError("HTTP is not supported")
                if command := line.decode("ascii", "replace").strip():
                    yield command
                    await self._connection.throttle_requests()
            await self._connection.throttle_requests()

    def _execute_command(self, command: str) -> None:
        line_state, tokens = self._line_state, command.upper().replace(",", " ").split()
        match tokens:
            case ["TRIGGER", argument] if self._is_streaming:
                line_state.send_trigger(plc_id := _parse_integer(argument))
                self._write_line("OK", "TRIGGER", plc_id)
            case ["TRIGGER", argument]:
                verdict_future = line_state.request_inspection(_parse_integer(argument))
                self._defer_response(tokens, verdict_future, format_result_line)
            case ["RECIPE", argument]:
                recipe_future = line_state.request_recipe_change(_parse_integer(argument))
                self._defer_response(
                    tokens, recipe_future, lambda number: _format_line("OK", "RECIPE", number)
                )
            case ["NEXT"]:
                self._write_next_result()
            case ["STATUS"]:
                self._connection.write(format_status_line(line_state))
            case ["REASON", argument]:
                verdict = self._find_verdict(_parse_integer(argument))
                self._write_line("REASON", verdict.part, get_reason_number(verdict.reason_code))
            case ["DETAIL", argument]:
                verdict = self._find_verdict(_parse_integer(argument))
                self._connection.write(format_detail_line(verdict, line_state.get_sorting_fields(verdict)))
            case ["LOT", _, *_] if command.isascii():
                name = command.lstrip(", \t")[len("LOT") :].lstrip(", \t")  # with its original case
                line_state.set_lot(name)
                self._write_line("OK", "LOT", name)
            case ["CODES"]:
                codes = line_state.not_ready_code, line_state.first_alarm_code
                self._write_line("CODES", *map(get_reason_number, codes))
            case _:
                raise RequestRejectedError(USAGE_MESSAGE)

    def _write_next_result(self) -> None:
        for verdict in reversed(self._line_state.recent_verdicts):
            if verdict.part > self._last_read_part_number:
                self._last_read_part_number = verdict.part
                self._connection.write(format_result_line(verdict))
                return
        self._write_line("NONE")

    def _find_verdict(self, part_number: int) -> Verdict:
        for verdict in self._line_state.recent_verdicts:
            if verdict.part == part_number:
                return verdict
        raise RequestRejectedError(f"part {part_number} is not among the last {MAX_RECENT_VERDICTS} results")

    def _write_line(self, *fields: object) -> None:
        self._connection.write(_format_line(*fields))

    def _defer_response(
        self, tokens: list[str], future: asyncio.Future[T], format_response: Callable[[T], bytes]
    ) -> None:
        """Respond to the command `tokens` when `future` completes."""

        def write_response(_: object) -> None:
            if error := future.exception():
                self._write_line("ERROR", " ".join(tokens), error)
            else:
                self._connection.write(format_response(future.result()))

        self._pending_responses.add(future)
        future.add_done_callback(write_response)
        future.add_done_callback(self._pending_responses.remove)


def _parse_integer(token: str) -> int:
    """Also accept `+41.000`, which is how robot languages without an integer type format 41."""
    if not (match := re.fullmatch(r"\+?(\d+)(\.0*)?", token)):
        raise RequestRejectedError(f"{token} is not a non-negative integer")
    return int(match[1])
