"""Prometheus metrics."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from linesvc.ipc_messages import Heartbeat
from linesvc.results import Verdict
from linesvc.storage.data_directory import DataDirectory

HISTOGRAM_BUCKETS_S = (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5)


@dataclass(frozen=True)
class MetricsSnapshot:
    """A Prometheus collector of fixed values."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class LineMetrics:
    def __init__(self, data_directory: DataDirectory) -> None:
        self._data_directory = data_directory
        self._latency_histogram, self._inspection_histogram = (
            Histogram(f"linesvc_{name}_seconds", description, buckets=HISTOGRAM_BUCKETS_S, registry=None)
            for name, description in (
                ("latency", "Time from trigger to verdict"),
                ("inspection", "Inspection time"),
            )
        )

    def observe_verdict(self, verdict: Verdict) -> None:
        self._latency_histogram.observe(verdict.latency_ms / 1000)
        if verdict.ms:
            self._inspection_histogram.observe(verdict.ms / 1000)

    def render_text(self, heartbeat: Heartbeat, heartbeat_age_s: float) -> bytes:
        """Return all metrics in the Prometheus text format."""
        families = [
            *self._latency_histogram.collect(),
            *self._inspection_histogram.collect(),
            *self._collect_gauges(heartbeat, heartbeat_age_s),
            CounterMetricFamily("linesvc_restarts", "Process restarts", heartbeat.restarts),
            *_collect_labelled_metrics(heartbeat),
        ]
        return generate_latest(MetricsSnapshot(families))

    def _collect_gauges(self, heartbeat: Heartbeat, heartbeat_age_s: float) -> Iterator[Metric]:
        free_bytes, total_bytes = self._data_directory.disk.get_usage()
        ready_worker_count = sum(worker.ready for worker in heartbeat.workers)
        last_backup_time = 0.0
        with suppress(OSError):
            last_backup_time = self._data_directory.backup_marker_path.stat().st_mtime
        for name, description, value in (
            ("ready", "1 while parts can be inspected", heartbeat.ready),
            ("shadow", "1 while the line inspects without sorting", heartbeat.shadow),
            ("heartbeat_age_seconds", "Time since the line's last heartbeat", heartbeat_age_s),
            ("deadline_seconds", "The recipe's deadline", heartbeat.deadline_ms / 1000),
            ("workers", "Running workers", len(heartbeat.workers)),
            ("workers_ready", "Workers that have loaded the model", ready_worker_count),
            ("disk_free_bytes", "Free space on the data directory's disk", free_bytes),
            ("disk_size_bytes", "Size of the data directory's disk", total_bytes),
            ("last_backup_timestamp_seconds", "End of the last backup; 0 if there is none", last_backup_time),
        ):
            yield GaugeMetricFamily(f"linesvc_{name}", description, value)


def _collect_labelled_metrics(heartbeat: Heartbeat) -> list[Metric]:
    part_counts = CounterMetricFamily("linesvc_parts", "Parts with a verdict", labels=["verdict"])
    for outcome, count in heartbeat.totals.items():
        part_counts.add_metric([outcome], count)
    alarms = GaugeMetricFamily("linesvc_alarm", "1 while the alarm is raised", labels=["name"])
    for name in heartbeat.alarms:
        alarms.add_metric([name], 1)
    model_info = GaugeMetricFamily(
        "linesvc_model_info", "The active model", labels=["recipe", "version", "model"]
    )
    if heartbeat.model:
        model_info.add_metric([str(heartbeat.recipe), str(heartbeat.version), heartbeat.model], 1)
    return [part_counts, alarms, model_info]
