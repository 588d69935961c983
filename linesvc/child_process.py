"""Runs a module in a child process that receives a typed spec and cannot outlive its parent."""

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec
from pydantic import BaseModel

PR_SET_PDEATHSIG = 1  # linux/prctl.h
THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "NUMBA_NUM_THREADS",
)

SpecT = TypeVar("SpecT")


def start_child_process(
    module: str,
    spec: object,
    *,
    name: str = "",
    pass_fds: Sequence[int] = (),
    single_threaded: bool = False,
    outlive_thread: bool = False,
    on_start: Callable[[int], object] | None = None,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
) -> subprocess.Popen[bytes]:
    """Run `python -m module name`. The module must call `read_spec` first.

    `spec` is any value that msgspec can encode, and may contain paths and pydantic models.
    `single_threaded` limits the child's numerical libraries to one thread each.
    The kernel kills the child when the calling thread exits. With `outlive_thread`, a background thread
    owns and reaps the child instead, so it runs until this process exits.
    `on_start` receives the child's pid before `read_spec` returns. If it raises, the child is killed.
    """
    payload = msgspec.json.encode((os.getpid(), spec), enc_hook=_encode_custom_type) + b"\n"
    environment = os.environ | dict.fromkeys(THREAD_COUNT_VARIABLES if single_threaded else (), "1")
    environment.pop("NOTIFY_SOCKET", None)
    read_fd, write_fd = os.pipe()

    def create_process() -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", module, *([name] if name else [])],
                stdin=read_fd,
                stdout=stdout,
                stderr=stderr,
                env=environment,
                pass_fds=pass_fds,
                process_group=0,  # Ctrl-C reaches only the parent, which stops its children in order
            )
        finally:
            os.close(read_fd)

    # A broken pipe means that the child has already exited, which the caller sees in its return code.
    with suppress(BrokenPipeError), os.fdopen(write_fd, "wb") as pipe:
        with suppress(OSError):  # sized so that the write does not wait for the child's imports
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, len(payload))
        process = _start_in_owner_thread(create_process) if outlive_thread else create_process()
        try:
            if on_start:
                on_start(process.pid)
        except BaseException:
            process.kill()
            process.wait()
            raise
        pipe.write(payload)
    return process


def read_spec(spec_type: type[SpecT]) -> SpecT:
    """In the child: tie this process's lifetime to its parent's, and return the spec."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(
        signal.SIGTTOU, signal.SIG_IGN
    )  # a background process group may still write to the terminal
    payload = sys.stdin.buffer.readline()
    if not payload.endswith(b"\n"):  # the parent exited before it sent the spec
        sys.exit(1)
    parent_pid, encoded_spec = msgspec.json.decode(payload, type=tuple[int, msgspec.Raw])
    if os.getppid() != parent_pid:  # the parent exited before the prctl call
        sys.exit(1)
    return msgspec.json.decode(encoded_spec, type=spec_type, dec_hook=_decode_custom_type)


def describe_exit(return_code: int) -> str:
    """Return a phrase such as "exited with 1" or "was ended by SIGKILL"."""
    if return_code < 0:
        return f"was ended by {signal.Signals(-return_code).name}"
    return f"exited with {return_code}"


def _start_in_owner_thread(create_process: Callable[[], subprocess.Popen[bytes]]) -> subprocess.Popen[bytes]:
    future: Future[subprocess.Popen[bytes]] = Future()

    def start_and_reap() -> None:
        try:
            process = create_process()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(process)
            process.wait()

    threading.Thread(target=start_and_reap, daemon=True).start()
    return future.result()


def _encode_custom_type(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Path):
        return str(value)
    raise NotImplementedError(f"a spec cannot contain a {type(value).__name__}")


def _decode_custom_type(expected_type: type[Any], value: Any) -> object:
    return (
        expected_type.model_validate(value) if issubclass(expected_type, BaseModel) else expected_type(value)
    )
