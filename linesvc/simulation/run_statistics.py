"""Verdict counts, error counts and latency percentiles of a simulated run."""

from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from linesvc.results import Outcome, Verdict
from linesvc.samples import GOOD_LABEL

MAX_TIMING_SAMPLE_COUNT = 100_000


class LatencyPercentile(NamedTuple):
    latency_ms: float
    inspection_ms: float
    overhead_ms: float  # latency minus inspection time, per part


def infer_ground_truth(image_paths: Sequence[Path]) -> list[bool]:
    """Return whether each image is in a directory named `good`, or an empty list if none is."""
    ground_truth = [path.parent.name.casefold() == GOOD_LABEL for path in image_paths]
    return ground_truth if any(ground_truth) else []


class RunStatistics:
    def __init__(self, ground_truth: Sequence[bool] = ()) -> None:
        self.ground_truth = ground_truth  # True for each good image, in conveyor order
        self.outcome_counts: Counter[Outcome] = Counter()
        self.escape_count = 0
        self.false_reject_count = 0
        self.last_verdict: Verdict | None = None
        self._timing_samples: deque[tuple[float, float]] = deque(maxlen=MAX_TIMING_SAMPLE_COUNT)

    @property
    def part_count(self) -> int:
        return self.outcome_counts.total()

    @property
    def uninspected_count(self) -> int:
        return self.outcome_counts["uninspected"]

    @property
    def inspected_count(self) -> int:
        return self.part_count - self.uninspected_count

    def add_verdict(self, verdict: Verdict) -> None:
        self.outcome_counts[verdict.verdict] += 1
        self.last_verdict = verdict
        if verdict.verdict != "uninspected":
            self._timing_samples.append((verdict.latency_ms, verdict.ms))
        if self.ground_truth:
            is_good = self.ground_truth[(verdict.part - 1) % len(self.ground_truth)]
            self.escape_count += verdict.verdict == "pass" and not is_good
            self.false_reject_count += verdict.verdict == "reject" and is_good

    def compute_percentile(self, percent: float) -> LatencyPercentile:
        """Return a percentile of each timing over the most recent inspected parts, or NaN without any."""
        latencies, inspection_times = np.array(self._timing_samples or [(np.nan, np.nan)]).T
        timings = [latencies, inspection_times, latencies - inspection_times]
        return LatencyPercentile(*np.percentile(timings, percent, axis=1).tolist())
