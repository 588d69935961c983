"""The time that an inspection may take, and the number of threads that it needs for that."""

import os

from linesvc.reasons import Reason, ReasonCode

CORE_COUNT = len(os.sched_getaffinity(0))
# A part times out this long before its deadline, which leaves time to publish its verdict.
DEADLINE_MARGIN_FRACTION = 0.1
MAX_DEADLINE_MARGIN_S = 0.05
TARGET_BUDGET_FRACTION = 0.5  # for the inspection; the rest is for the transfer and the queue
THREAD_EFFICIENCY = 0.7  # the speed that each thread after the first adds


def compute_time_budget(deadline_s: float) -> float:
    return deadline_s - min(DEADLINE_MARGIN_FRACTION * deadline_s, MAX_DEADLINE_MARGIN_S)


def compute_speedup(thread_count: int) -> float:
    return 1 + THREAD_EFFICIENCY * (thread_count - 1)


def choose_thread_count(single_thread_s: float, deadline_s: float, core_count: int) -> int:
    """Return the fewest threads that meet the target. Separate workers have the higher throughput."""
    required_speedup = single_thread_s / (TARGET_BUDGET_FRACTION * compute_time_budget(deadline_s))
    counts = (count for count in range(1, core_count) if compute_speedup(count) >= required_speedup)
    return next(counts, core_count)


def check_inspection_time(
    inspection_ms: float, deadline_s: float, core_count: int = CORE_COUNT
) -> Reason | None:
    """Return a reason if an inspection of `inspection_ms` on one thread cannot meet `deadline_s` on all."""
    max_ms = 1000 * compute_time_budget(deadline_s) * compute_speedup(core_count)
    if inspection_ms <= max_ms:
        return None
    return Reason(
        ReasonCode.MODEL_TOO_SLOW,
        f"an inspection takes {inspection_ms:.0f} ms on this PC, too long for a deadline of"
        f" {1000 * deadline_s:.0f} ms (maximum {max_ms:.0f} ms, core count {core_count})",
    )
