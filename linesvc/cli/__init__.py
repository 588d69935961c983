"""The `linesvc` command. Each subcommand is a module of the same name, imported only when it is called."""

import atexit
import gc
import importlib
import os
import sys
from importlib.metadata import version

from linesvc.errors import LinesvcError

COMMANDS = {
    "demo": "Run the daemon on a simulated line.",
    "train": "Train a model on a directory of images.",
    "inspect": "Inspect image files with a model.",
    "evaluate": "Measure a model's error rates on labelled images.",
    "compare": "Compare methods on labelled images.",
    "repeatability": "Measure the repeatability of the dimensions, from passes of one part.",
    "check": "Validate a config, and test its camera, models, ports and disk.",
    "camera": "Find, set up and calibrate a camera.",
    "run": "Run the daemon.",
    "captures": "Find, label, export and import recorded parts.",
    "recipes": "Create recipes; retrain, promote and roll back their models.",
    "shift": "Start a lot, and log a check with reference tiles.",
    "report": "Report production by shift, lot and recipe.",
    "users": "Manage the accounts of the operator's page.",
    "backup": "Archive the data directory while the line runs.",
    "restore": "Restore missing data from a backup.",
    "keys": "Generate keys for ZeroMQ and certificates for OPC UA.",
    "support": "Save camera nodes, config, versions and logs for a fault report.",
    "bench": "Measure the throughput that this PC sustains with a model.",
}


def format_help() -> str:
    rows = "\n".join(f"  {name:<15}{summary}" for name, summary in COMMANDS.items())
    return (
        "Usage: linesvc COMMAND [ARGS]...\n\n"
        "Inspects ceramic tiles and stone slabs on a running production line.\n\n"
        f"Commands:\n{rows}\n\n"
        "`linesvc COMMAND --help` describes a command; `linesvc --version` prints the version."
    )


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("--help", "-h"):
        print(format_help())
    elif name == "--version":
        print(f"linesvc {version('linesvc')}")
    else:
        try:
            _run_command(name, arguments)
        except (LinesvcError, OSError) as error:
            print(f"linesvc: {error}", file=sys.stderr)
            sys.exit(2)


def _run_command(name: str, arguments: list[str]) -> None:
    if name not in COMMANDS:
        raise LinesvcError(f"no command {name!r}; choose from {', '.join(COMMANDS)}")
    # Images are processed in parallel, so library thread pools would only oversubscribe the cores.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(variable, "1")
    # Garbage collection over Numba's and pydantic's objects takes a quarter of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app = importlib.import_module(f"linesvc.cli.{name}").app
    app.rich_markup_mode = None  # plain help text is wrapped to the terminal's width
    app(arguments, prog_name=f"linesvc {name}")
