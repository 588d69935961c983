"""`linesvc run`"""

from pathlib import Path
from typing import Annotated

import typer

from linesvc.config import Config
from linesvc.runtime.coordinator import run_line
from linesvc.runtime.log_setup import configure_logging

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command("run")
def run_daemon(
    config_path: Annotated[Path, typer.Argument(metavar="CONFIG", help="The line's YAML file.")],
) -> None:
    """Run the daemon until SIGTERM or Ctrl-C.

    Exit code: 0 after a clean stop; 2 if it cannot start.
    """
    config = Config.load(config_path)
    configure_logging("line", background=True)
    run_line(config)
