"""The demo's statistics: a live table on a terminal, and periodic lines on any other output."""

import time
from typing import Self

from rich.live import Live
from rich.table import Table
from rich.text import Text

from linesvc.simulation.daemon import DaemonProcess
from linesvc.simulation.plc import SimulatedPlc
from linesvc.simulation.run_statistics import RunStatistics

REDRAW_INTERVAL_S = 0.5
LOG_INTERVAL_S = 5.0


class StatisticsDisplay:
    def __init__(self, daemon: DaemonProcess, plc: SimulatedPlc, statistics: RunStatistics) -> None:
        self._daemon = daemon
        self._plc = plc
        self._statistics = statistics
        self._live = Live(auto_refresh=False)
        self._consumed_plc_result_count = 0
        self._next_output_time = 0.0

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._consume_results()
        self._live.update(self._build_table())
        self._live.stop()
        self._live.console.line()

    def refresh(self) -> None:
        self._consume_results()
        if self._statistics.part_count and (now := time.monotonic()) >= self._next_output_time:
            if self._live.console.is_terminal:
                self._next_output_time = now + REDRAW_INTERVAL_S
                self._live.update(self._build_table(), refresh=True)
            else:
                self._next_output_time = now + LOG_INTERVAL_S
                print("; ".join(f"{name}: {value}" for name, value in self._build_rows().items()), flush=True)

    def _consume_results(self) -> None:
        """Count the new verdicts and PLC results and delete them, so that memory use stays bounded."""
        for verdict in self._daemon.verdicts:
            self._statistics.add_verdict(verdict)
        self._daemon.verdicts.clear()
        # The PLC compares each new result with the last one, so that one must remain.
        if (removable_count := len(self._plc.observed_results) - 1) > 0:
            del self._plc.observed_results[:removable_count]
            self._consumed_plc_result_count += removable_count

    def _build_rows(self) -> dict[str, object]:
        statistics, heartbeat = self._statistics, self._daemon.heartbeat
        rows: dict[str, object] = {
            "Parts": statistics.part_count,
            "Passed": statistics.outcome_counts["pass"],
            "Rejected": statistics.outcome_counts["reject"],
            "Uninspected": statistics.uninspected_count,
        }
        if statistics.ground_truth:
            rows |= {"Misses": statistics.escape_count, "False rejects": statistics.false_reject_count}
        if statistics.inspected_count:
            median_ms, p99_ms = (statistics.compute_percentile(percent).latency_ms for percent in (50, 99))
            rows["Latency"] = f"{median_ms:.1f} ms median, {p99_ms:.1f} ms p99"
        rows["Read by the PLC"] = self._consumed_plc_result_count + len(self._plc.observed_results)
        if verdict := statistics.last_verdict:
            rows["Last part"] = verdict.verdict + (f" ({verdict.reason})" if verdict.reason else "")
        if heartbeat and self._daemon.process.returncode is None:
            rows["Line"] = heartbeat.reason or "ready"
            rows |= {f"Alarm: {name}": message for name, message in heartbeat.alarms.items()}
        return rows

    def _build_table(self) -> Table:
        table = Table("linesvc demo", "", box=None, pad_edge=False)
        for name, value in self._build_rows().items():
            table.add_row(Text(name), Text(str(value), style="bold"))
        return table
