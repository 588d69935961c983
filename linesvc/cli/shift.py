"""linesvc shift"""

from typing import Annotated

import typer

from linesvc.cli.common import ConfigArgument, create_command_group, create_user_context, notify_line
from linesvc.ipc_messages import SetLot
from linesvc.services import production, shift_checks

app = create_command_group("Set the lot, and log a check with known tiles.")


@app.command("lot")
def start_lot(
    config_path: ConfigArgument, name: Annotated[str, typer.Argument(help="An empty name ends the lot.")]
) -> None:
    """Assign all subsequent parts to this lot."""
    context = create_user_context(config_path)
    notify_line(context, SetLot(name=production.start_lot(context, name), source=None))


@app.command("check")
def run_shift_check(
    config_path: ConfigArgument,
    good_keys: Annotated[
        list[str], typer.Option("--good", metavar="KEY", help="A known good tile's capture. Repeatable.")
    ],
    defective_keys: Annotated[
        list[str], typer.Option("--bad", metavar="KEY", help="A known bad tile's capture. Repeatable.")
    ],
) -> None:
    """Log whether the line classified known tiles correctly. Exits with 1 if it did not."""
    result = shift_checks.run_shift_check(create_user_context(config_path), good_keys, defective_keys)
    print(result.summary, *result.misclassified_keys, sep="\n")
    raise typer.Exit(0 if result.has_passed else 1)
