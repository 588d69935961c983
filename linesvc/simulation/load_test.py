"""Load tests of a simulated line, and the search for its maximum sustainable rate."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from linesvc.simulation.conveyor import Conveyor
from linesvc.simulation.daemon import DEFAULT_TIMEOUT_S, DaemonProcess
from linesvc.simulation.run_statistics import RunStatistics

MIN_PART_COUNT = 20
RATE_REDUCTION_FACTOR = 0.9
MAX_SEARCH_STEP_COUNT = 12


@dataclass(frozen=True)
class LoadTestResult:
    statistics: RunStatistics
    duration_s: float
    max_latency_ms: float  # over all verdicts, including uninspected parts

    @property
    def rate(self) -> float:
        """The measured parts per second. On a saturated PC it is below the requested rate."""
        return self.statistics.part_count / self.duration_s

    @property
    def inspected_rate(self) -> float:
        return self.statistics.inspected_count / self.duration_s


def run_load_test(
    daemon: DaemonProcess, conveyor: Conveyor, rate: float, duration_s: float
) -> LoadTestResult:
    part_count = max(MIN_PART_COUNT, round(rate * duration_s))
    daemon.verdicts.clear()
    conveyor.start(rate, part_count)
    start_time = time.monotonic()
    verdicts = daemon.wait_for_verdicts(part_count, timeout_s=DEFAULT_TIMEOUT_S + 10 * part_count / rate)
    elapsed_s = time.monotonic() - start_time
    statistics = RunStatistics()
    for verdict in verdicts:
        statistics.add_verdict(verdict)
    return LoadTestResult(statistics, elapsed_s, max(verdict.latency_ms for verdict in verdicts))


def search_max_rate(
    daemon: DaemonProcess, conveyor: Conveyor, initial_rate: float, duration_s: float
) -> Iterator[LoadTestResult]:
    """Yield load tests at decreasing rates, until one has either no uninspected or no inspected part."""
    rate = initial_rate
    for _ in range(MAX_SEARCH_STEP_COUNT):
        result = run_load_test(daemon, conveyor, rate, duration_s)
        yield result
        if not result.statistics.uninspected_count or not result.statistics.inspected_count:
            return
        rate = min(RATE_REDUCTION_FACTOR * rate, 0.97 * result.inspected_rate)
