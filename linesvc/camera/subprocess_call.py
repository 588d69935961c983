"""Calls a function of one camera in a child process, so that a hung producer cannot block the caller."""

import os
import pkgutil
import subprocess
from collections.abc import Callable
from typing import TypeVar

import msgspec

from linesvc.child_process import describe_exit, read_spec, start_child_process
from linesvc.config import Config
from linesvc.errors import CameraError, LinesvcError

RESULT_MARKER = b"\nlinesvc: "  # separates the result from anything that the producer prints
MAX_STDERR_CHARACTERS = 300

T = TypeVar("T")


def call_in_subprocess(
    function: Callable[[Config, str], T],
    result_type: type[T],
    config: Config,
    camera_name: str,
    timeout_s: float,
) -> T:
    """Return `function(config, camera_name)`. Any failure raises `CameraError`."""
    spec = (f"{function.__module__}:{function.__name__}", config, camera_name)
    with start_child_process(__name__, spec, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            stdout, stderr = process.communicate(None, timeout_s)
        except subprocess.TimeoutExpired:
            raise CameraError(f"the camera's producer hangs: no response within {timeout_s:g} s") from None
        finally:
            process.kill()
    _, marker, result = stdout.rpartition(RESULT_MARKER)
    if not marker:
        message = f"the camera's process {describe_exit(process.returncode)}"
        stderr_tail = stderr.decode(errors="replace").strip()[-MAX_STDERR_CHARACTERS:]
        raise CameraError(f"{message}: {stderr_tail}" if stderr_tail else message)
    if process.returncode:
        raise CameraError(result.decode())
    return msgspec.json.decode(result, type=result_type)


def main() -> None:
    function_name, config, camera_name = read_spec(tuple[str, Config, str])
    try:
        exit_code, result = 0, msgspec.json.encode(pkgutil.resolve_name(function_name)(config, camera_name))
    except LinesvcError as error:
        exit_code, result = 1, str(error).encode(errors="replace")
    print((RESULT_MARKER + result).decode(), end="", flush=True)
    os._exit(exit_code)  # a thread blocked in the producer must not delay the exit


if __name__ == "__main__":
    main()
