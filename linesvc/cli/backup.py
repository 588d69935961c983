"""linesvc backup"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from linesvc.cli.common import ConfigArgument, open_data_directory
from linesvc.cli.options import prepare_output_file
from linesvc.cli.progress import show_progress
from linesvc.services import backup

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command("backup")
def create_backup(
    config_path: ConfigArgument,
    output_path: Annotated[Path, typer.Argument(metavar="FILE.zip", help="Replaced atomically.")],
    include_verdicts: Annotated[
        bool, typer.Option("--verdicts/--no-verdicts", help="Include the verdict database.")
    ] = True,
) -> None:
    """Save recipes, models, labels, accounts, the audit log and the verdicts. The line may be running.

    Exits with 1 if the backup was written but the data directory has corrupt files.
    """
    data_directory = open_data_directory(config_path)
    prepare_output_file(output_path)
    with show_progress(sys.stderr.isatty()) as progress:
        result = backup.create_backup(data_directory, output_path, progress, include_verdicts)
    print(f"Saved {output_path}, {result.size_bytes / 1e6:,.1f} MB", *result.warnings, sep="\n")
    raise typer.Exit(1 if result.warnings else 0)
