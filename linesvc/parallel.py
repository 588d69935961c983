"""A parallel map over all cores or a Dask cluster, with the same results as on one core."""

import operator
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import TypeVar

import cv2
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from joblib.parallel import get_active_backend
from threadpoolctl import threadpool_limits

from linesvc.errors import LinesvcError

Progress = Callable[[str, int, int], None]  # stage, completed count, total count
Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_SIZE_PER_CORE = 32  # bounds the results that are buffered for a slow consumer
CLUSTER_TIMEOUT_S = 10

warnings.filterwarnings("ignore", r"\d+ tasks ", UserWarning, "joblib")  # the consumer stopped early


def ignore_progress(stage: str, completed_count: int, total_count: int) -> None:
    """The default progress callback."""


def parallel_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    stage: str = "",
    progress: Progress = ignore_progress,
) -> Generator[Result, None, None]:
    """Apply `function` to `items` with joblib, and yield the results in input order.

    It runs in threads, since decoders and kernels release the GIL, so it must not mutate shared state.
    On a cluster it is serialised with everything that it references.
    """
    items = list(items)
    progress(stage, 0, len(items))
    backend, job_count = get_active_backend()
    core_count = effective_n_jobs(job_count or -1)
    client = getattr(backend, "client", None)
    # The function may hold a whole model, so it is sent to the cluster only once.
    task_context = (
        nullcontext(client.scatter(function, broadcast=True, hash=False))
        if client
        else _join_calls_on_exit(function, core_count)
    )
    with task_context as task:
        for start in range(0, len(items), batch_size := BATCH_SIZE_PER_CORE * core_count):
            executor = Parallel(job_count or -1, prefer="threads", return_as="generator")
            calls = (delayed(operator.call)(task, item) for item in items[start : start + batch_size])
            with closing(executor(calls)) as results:
                for completed_count, result in enumerate(results, start + 1):
                    progress(stage, completed_count, len(items))
                    yield result


@contextmanager
def _join_calls_on_exit(
    function: Callable[[Item], Result], thread_count: int
) -> Iterator[Callable[[Item], Result]]:
    """After an error joblib abandons its threads, and one that is still in OpenCV at exit aborts Python."""
    idle_threads = threading.Semaphore(thread_count)

    def call_function(item: Item) -> Result:
        with idle_threads:
            return function(item)

    try:
        yield call_function
    finally:
        for _ in range(thread_count):
            idle_threads.acquire()


@contextmanager
def parallel_backend(job_count: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Make `parallel_map` use `job_count` cores (default: all), or the Dask cluster at `scheduler`."""
    if scheduler is None:
        with parallel_config("threading", n_jobs=job_count or -1):
            yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise LinesvcError("Dask is not installed: install linesvc with its extra 'dask'") from error
    try:
        client = Client(scheduler, timeout=CLUSTER_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise LinesvcError(f"cannot connect to the Dask scheduler at {scheduler}: {error}") from error
    with client, parallel_config("dask", n_jobs=-1):
        try:
            client.wait_for_workers(1, CLUSTER_TIMEOUT_S)
        except TimeoutError:
            raise LinesvcError(f"the Dask cluster at {scheduler} has no workers") from None
        yield


def limit_library_threads() -> threadpool_limits:
    """Return a context in which BLAS and OpenCV use one thread, since the thread count changes their sums."""
    cv2.setNumThreads(1)
    return threadpool_limits(1)
