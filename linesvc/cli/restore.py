"""linesvc restore"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from linesvc.cli.common import ConfigArgument, create_user_context
from linesvc.cli.progress import show_progress
from linesvc.services import backup
from linesvc.storage.backup import open_backup

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command("restore")
def restore_backup(
    config_path: ConfigArgument, backup_path: Annotated[Path, typer.Argument(metavar="FILE.zip")]
) -> None:
    """Restore missing and corrupt files. Newer data is kept, and the line may be running."""
    # Open the file before dropping privileges, since it may be readable only by root.
    with open_backup(backup_path) as archive, show_progress(sys.stderr.isatty()) as progress:
        result = backup.restore_backup(create_user_context(config_path), archive, progress)
    print(f"Restored: {result.summary}", *result.warnings, sep="\n")
