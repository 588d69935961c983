"""Shared code of the commands on a data directory. They work whether or not the daemon is running."""

import getpass
import os
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from linesvc.config import Config
from linesvc.errors import LinesvcError
from linesvc.ipc_messages import Message
from linesvc.services.context import UserContext
from linesvc.storage.data_directory import DataDirectory

ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="The line's YAML config file.")]
RecipeArgument = Annotated[int, typer.Argument(metavar="RECIPE", min=1, max=65535, help="The recipe number.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the JSON that the HTTP API returns.")]


def create_command_group(summary: str) -> typer.Typer:
    return typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True, help=summary
    )


def open_data_directory(config_path: Path) -> DataDirectory:
    return DataDirectory(Config.load(config_path))


def create_user_context(config_path: Path) -> UserContext:
    """Act under the login name, as an engineer: write access to the data directory implies that role."""
    data_directory = open_data_directory(config_path)
    login_name = os.environ.get("SUDO_USER") or getpass.getuser()
    drop_root_privileges(data_directory)
    return UserContext(data_directory, f"{login_name} (terminal)", "engineer")


def drop_root_privileges(data_directory: DataDirectory) -> None:
    """Switch from root to the directory's owner, since the daemon cannot write files that root creates."""
    if (
        os.geteuid() == 0
        and data_directory.root.exists()
        and (root_stat := data_directory.root.stat()).st_uid
    ):
        os.setgroups([])
        os.setgid(root_stat.st_gid)
        os.setuid(root_stat.st_uid)
        os.chdir("/")


def notify_line(context: UserContext, message: Message) -> None:
    """Send `message` to the daemon, if it is running."""
    from linesvc.ipc import IpcChannel  # Other commands need not import ZeroMQ.

    channel = IpcChannel(context.data_directory.config, f"terminal {time.monotonic_ns()}")
    channel.send(message)
    channel.close()


def parse_time(text: str) -> float:
    """Convert an ISO 8601 time, local unless it has an offset, to Unix time."""
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise LinesvcError(f"invalid time {text!r}; expected 2027-01-31 or '2027-01-31 14:05:30'") from None


def format_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M:%S}"


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def print_records(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a left-aligned table of values of any type."""
    from linesvc.cli.tables import print_table  # Commands that print no table need not import Rich.

    print_table(header, ([_format_cell(value) for value in row] for row in rows), justify="left")


def _format_cell(value: object) -> str:
    """Replace non-printable characters, so that stored text cannot send escape codes to the terminal."""
    text = "-" if value in (None, "") else f"{value:.4g}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else "?" for character in text)
