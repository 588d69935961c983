"""The threads of one inspection. The division of the work is fixed, so their number changes no result."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import count
from typing import Any, TypeVar

Result = TypeVar("Result")


def run_tasks(tasks: Iterable[Callable[[], Result]], thread_count: int) -> list[Result]:
    """Return the results in order. The caller is one of the threads, so calls may nest without deadlock."""
    tasks = list(tasks)
    if thread_count < 2 or len(tasks) < 2:
        return [task() for task in tasks]
    results: list[Any] = [None] * len(tasks)
    indices = count()

    def run_pending_tasks() -> None:
        while (index := next(indices)) < len(tasks):
            results[index] = tasks[index]()

    executor = _get_executor(thread_count - 1)
    futures = [executor.submit(run_pending_tasks) for _ in range(min(thread_count, len(tasks)) - 1)]
    try:
        run_pending_tasks()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return results


def split_range(length: int, chunk_length: int) -> list[tuple[int, int]]:
    return [(start, min(start + chunk_length, length)) for start in range(0, length, chunk_length)]


@cache
def _get_executor(worker_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count, "inspection")
