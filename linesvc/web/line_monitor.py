"""The line's recent heartbeats and verdicts, as received by the web process."""

import time
from collections import deque
from typing import NamedTuple

from msgspec.structs import replace

from linesvc.ipc_messages import Heartbeat, Message
from linesvc.reasons import ReasonCode
from linesvc.results import Verdict
from linesvc.services.status import Throughput
from linesvc.storage.data_directory import DataDirectory
from linesvc.web.metrics import LineMetrics

HEARTBEAT_TIMEOUT_S = 2.0
THROUGHPUT_WINDOW_S = 60.0


class LatencySample(NamedTuple):
    received_at: float
    latency_ms: float


class LineMonitor:
    def __init__(self, data_directory: DataDirectory) -> None:
        self.last_verdict: Verdict | None = None
        self.last_reject: Verdict | None = None
        self._metrics = LineMetrics(data_directory)
        self._heartbeat = Heartbeat(
            run="", boot=0, count=0, ready=False, reason="starting", reason_code=ReasonCode.STARTING
        )
        self._last_heartbeat_at = self._last_verdict_at = time.monotonic()
        self._first_verdict_at: float | None = None
        self._samples: deque[LatencySample] = deque()

    @property
    def heartbeat_age_s(self) -> float:
        return time.monotonic() - self._last_heartbeat_at

    @property
    def idle_seconds(self) -> float:
        return round(time.monotonic() - self._last_verdict_at, 1)

    @property
    def heartbeat(self) -> Heartbeat:
        """The latest heartbeat, marked as not ready after `HEARTBEAT_TIMEOUT_S`."""
        if (age_s := self.heartbeat_age_s) > HEARTBEAT_TIMEOUT_S:
            reason = f"silent: no heartbeat for {age_s:.0f} s, timeout {HEARTBEAT_TIMEOUT_S:g} s"
            return replace(self._heartbeat, ready=False, reason=reason, reason_code=ReasonCode.NO_HEARTBEAT)
        return self._heartbeat

    def handle_message(self, message: Message | Verdict) -> None:
        now = time.monotonic()
        if isinstance(message, Heartbeat):
            self._heartbeat, self._last_heartbeat_at = message, now
        elif isinstance(message, Verdict):
            self.last_verdict, self._last_verdict_at = message, now
            if message.verdict == "reject":
                self.last_reject = message
            self._first_verdict_at = self._first_verdict_at or now
            self._samples.append(LatencySample(now, message.latency_ms))
            while self._samples[0].received_at < now - THROUGHPUT_WINDOW_S:
                self._samples.popleft()
            self._metrics.observe_verdict(message)

    def compute_throughput(self) -> Throughput:
        now, samples = time.monotonic(), self._samples.copy()  # The event loop appends concurrently.
        latencies_ms = sorted(
            sample.latency_ms for sample in samples if sample.received_at > now - THROUGHPUT_WINDOW_S
        )
        part_count = len(latencies_ms)
        duration_s = min(THROUGHPUT_WINDOW_S, max(1, now - (self._first_verdict_at or now)))
        return Throughput(
            parts_per_minute=round(60 * part_count / duration_s),
            latency_p50_ms=latencies_ms[part_count // 2] if latencies_ms else None,
            latency_p99_ms=latencies_ms[part_count * 99 // 100] if latencies_ms else None,
            idle_seconds=self.idle_seconds,
        )

    def render_metrics(self) -> bytes:
        return self._metrics.render_text(self.heartbeat, self.heartbeat_age_s)
