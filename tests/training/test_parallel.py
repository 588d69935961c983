import threading
import time

import pytest

from linesvc.errors import LinesvcError
from linesvc.parallel import parallel_backend, parallel_map
from linesvc.simulation.daemon import find_free_ports


def test_results_are_ordered_and_progress_is_reported():
    counts = []
    with parallel_backend(3):
        results = list(
            parallel_map(
                abs, range(0, -250, -1), "", lambda _, completed, total: counts.append((completed, total))
            )
        )
    assert results == list(range(250))
    assert counts == [(completed, 250) for completed in range(251)]


def test_tasks_run_concurrently():
    barrier = threading.Barrier(2, timeout=60)
    with parallel_backend(2):
        assert sorted(parallel_map(lambda _: barrier.wait(), "ab")) == [0, 1]


def test_no_task_outlives_an_error():
    barrier, finished = threading.Barrier(2, timeout=60), []

    def run_task(should_fail):
        barrier.wait()
        if should_fail:
            raise LinesvcError
        time.sleep(0.3)
        finished.append(True)

    with parallel_backend(2), pytest.raises(LinesvcError):
        list(parallel_map(run_task, [True, False]))
    assert finished


def test_unreachable_cluster_raises_error(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("linesvc.parallel.CLUSTER_TIMEOUT_S", 0.2)
    address = f"tcp://127.0.0.1:{find_free_ports(1)[0]}"
    with (
        pytest.raises(LinesvcError, match=f"cannot connect to the Dask scheduler at {address}"),
        parallel_backend(None, address),
    ):
        pass


def test_cluster_without_workers_raises_error(monkeypatch):
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **settings) as cluster:
        monkeypatch.setattr("linesvc.parallel.CLUSTER_TIMEOUT_S", 3)
        with (
            pytest.raises(LinesvcError, match="has no workers"),
            parallel_backend(None, cluster.scheduler_address),
        ):
            pass
