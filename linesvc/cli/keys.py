"""The `linesvc keys` commands."""

import socket
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from linesvc.config.outputs import require_extra

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    help="Create keys for the ZeroMQ publisher, the OPC UA server and their clients. No file is overwritten.",
)

StemArgument = Annotated[
    Path, typer.Argument(metavar="NAME", help="Output path without a suffix: keys/line, keys/mes.")
]


@app.command("zeromq")
def create_zeromq_keys(stem: StemArgument) -> None:
    """Write a CURVE key pair: the public NAME.key and the secret NAME.key_secret."""
    from linesvc.outputs.curve_keys import create_key_pair

    _print_paths(*create_key_pair(stem))


@app.command("opcua")
def create_opcua_certificate(
    stem: StemArgument,
    hosts: Annotated[
        list[str] | None,
        typer.Option("--host", help="An IP address or host name that clients connect to. Repeatable."),
    ] = None,
    uri: Annotated[
        str | None, typer.Option("--uri", help="The application URI; urn:HOSTNAME:NAME by default.")
    ] = None,
    validity_years: Annotated[
        int, typer.Option("--years", min=1, max=50, help="The validity period in years.")
    ] = 10,
) -> None:
    """Write a self-signed certificate NAME.der and its private key NAME.pem."""
    require_extra("opcua")
    from linesvc.outputs.opcua.certificates import create_certificate

    hostname = socket.gethostname()
    uri = uri or f"urn:{hostname}:{quote(stem.name)}"
    _print_paths(*create_certificate(stem, [hostname, *(hosts or [])], uri, 365 * validity_years))


def _print_paths(public_path: Path, secret_path: Path) -> None:
    print(f"public: {public_path}\nsecret: {secret_path}")
