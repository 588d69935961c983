"""linesvc users"""

import sys
from typing import Annotated

import typer

from linesvc.cli.common import (
    ConfigArgument,
    create_command_group,
    create_user_context,
    open_data_directory,
    print_records,
)
from linesvc.services import accounts
from linesvc.storage.accounts import Role
from linesvc.web.urls import format_sign_in_link

app = create_command_group("Manage the accounts of the operator page and the HTTP API.")


@app.command("list")
def list_accounts(config_path: ConfigArgument) -> None:
    """List the accounts."""
    summaries = accounts.list_accounts(open_data_directory(config_path))
    print_records(("name", "role"), ((summary.name, summary.role) for summary in summaries))


@app.command("add")
def set_account(
    config_path: ConfigArgument,
    name: str,
    role: Role = "operator",
    has_password: Annotated[
        bool,
        typer.Option("--password/--no-password", help="Without one, sign-in requires a link or a token."),
    ] = True,
) -> None:
    """Create an account, or replace its role and password. The password is read from standard input."""
    context = create_user_context(config_path)
    accounts.set_account(context, name, role, _read_password() if has_password else None)


@app.command("remove")
def remove_account(config_path: ConfigArgument, name: str) -> None:
    """Remove an account and end its sessions."""
    accounts.remove_account(create_user_context(config_path), name)


@app.command("link")
def print_sign_in_link(config_path: ConfigArgument, name: str) -> None:
    """Print a single-use sign-in URL for this account, valid for one hour."""
    context = create_user_context(config_path)
    print(format_sign_in_link(context.data_directory.config, accounts.create_link_token(context, name)))


@app.command("token")
def print_access_token(config_path: ConfigArgument, name: str) -> None:
    """Print a bearer token for a script. It is valid until the account is changed or removed."""
    print(accounts.create_access_token(create_user_context(config_path), name))


def _read_password() -> str:
    if sys.stdin.isatty():
        return typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    return sys.stdin.readline().rstrip("\r\n")
