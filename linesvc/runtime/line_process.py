"""Runs the line as a child process, for the simulation."""

import subprocess
import sys
from typing import IO

from linesvc.child_process import read_spec, start_child_process
from linesvc.errors import LinesvcError
from linesvc.runtime.coordinator import run_line
from linesvc.runtime.log_setup import configure_logging
from linesvc.runtime.specs import LineSpec


def start_line_process(spec: LineSpec, stderr: IO[bytes] | None = None) -> subprocess.Popen[bytes]:
    return start_child_process(__name__, spec, name="line", single_threaded=True, stderr=stderr)


def main() -> None:
    spec = read_spec(LineSpec)
    configure_logging("line", spec.log_level, background=True)
    try:
        run_line(spec.config, spec.simulated_camera)
    except LinesvcError as error:
        print(f"linesvc: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
