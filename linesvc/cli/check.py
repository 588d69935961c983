"""`linesvc check`"""

from pathlib import Path
from typing import Annotated

import typer

from linesvc.config import Config
from linesvc.errors import LinesvcError

app = typer.Typer(add_completion=False)


@app.command("check")
def check_config(
    config_path: Annotated[Path, typer.Argument(metavar="CONFIG", help="The line's YAML file.")],
    models_only: Annotated[
        bool,
        typer.Option(
            "--models-only", help="Skip the camera, the ports and the disk, for use while the line runs."
        ),
    ] = False,
) -> None:
    """Validate a config, and test its models, disk, ports and camera. No stored data is changed.

    Exit code: 0 if every check passes; 1 if a check fails; 2 if the config is invalid.
    """
    config = Config.load(config_path)
    config.outputs.check_extras()
    _print_check_result("ok", "config", f"{config_path} is valid")

    from linesvc.runtime import preflight  # slow to import

    checks = list(preflight.iter_model_checks(config))
    if not models_only:
        checks += preflight.iter_environment_checks(config)
    has_failure = False
    for name, run_check in checks:
        try:
            _print_check_result("ok", name, run_check())
        except (LinesvcError, OSError) as error:
            _print_check_result("FAILED", name, str(error))
            has_failure = True
    raise typer.Exit(int(has_failure))


def _print_check_result(status: str, name: str, message: str) -> None:
    print(f"{status:<7}{name:<16}{message}", flush=True)
