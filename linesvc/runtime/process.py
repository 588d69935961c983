"""Starts a supervised process, and is its main module."""

import gc
import logging
import os
import pkgutil
import signal
import subprocess
import sys

from linesvc.child_process import read_spec, start_child_process
from linesvc.errors import ConfigError, LinesvcError, StartupError
from linesvc.ipc import IpcChannel
from linesvc.ipc_messages import ProcessFailure
from linesvc.runtime.log_setup import configure_logging
from linesvc.runtime.specs import ProcessSpec


def start_supervised_process(name: str, spec: ProcessSpec) -> subprocess.Popen[bytes]:
    pass_fds = [spec.frame_access.pool_fd] if spec.frame_access else []
    return start_child_process(__name__, spec, name=name, pass_fds=pass_fds, single_threaded=True)


def main() -> None:
    spec = read_spec(ProcessSpec)
    # A signal may be sent to all processes at once. The supervisor stops them after the open parts finish.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: None)
    os.nice(spec.nice)
    gc.disable()  # imports create many objects and little garbage
    entry_point = pkgutil.resolve_name(spec.entry_point)
    gc.freeze()
    gc.enable()
    configure_logging(sys.argv[1], spec.log_level)
    channel = IpcChannel(spec.config, str(os.getpid()))
    exit_code = 1
    try:
        if spec.frame_access:
            entry_point(channel, spec.frame_access)
        else:
            entry_point(channel)
        exit_code = 0
    except LinesvcError as error:
        channel.send(
            ProcessFailure(message=str(error), is_fatal=isinstance(error, StartupError | ConfigError))
        )
    except Exception:
        logging.exception("unhandled exception")
    channel.close()
    os._exit(exit_code)  # a thread blocked in a vendor library must not prevent the exit


if __name__ == "__main__":
    main()
