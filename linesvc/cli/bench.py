"""The `linesvc bench` command."""

import json
import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from linesvc.cli.options import ModelArgument
from linesvc.cli.tables import print_table
from linesvc.config.recipe import DEFAULT_DEADLINE_MS
from linesvc.errors import LinesvcError

app = typer.Typer(add_completion=False)

INITIAL_LOAD_FACTOR = 1.1  # the search starts above the theoretical maximum rate
RECOMMENDED_LOAD_FACTOR = 0.7  # reserves capacity for bursts of parts, the operator's page and retraining


@app.command("bench")
def run_benchmark(
    model: ModelArgument,
    image_directory: Annotated[
        Path | None,
        typer.Option(
            "--images",
            metavar="DIR",
            help="Images for the conveyor.",
            show_default="the training image stored in the model",
        ),
    ] = None,
    deadline_ms: float = DEFAULT_DEADLINE_MS,
    worker_count: Annotated[
        int | None, typer.Option("--workers", help="Worker processes.", show_default="one per core, 2 to 8")
    ] = None,
    is_recording: Annotated[
        bool,
        typer.Option(
            "--record/--no-record", help="Record verdicts and images in a temporary directory (see TMPDIR)."
        ),
    ] = True,
    duration_s: Annotated[
        float, typer.Option("--seconds", min=0.5, max=3600, help="Duration of each load test.")
    ] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Measure the maximum rate at which this PC leaves no part uninspected.

    It runs the daemon with a simulated conveyor, on free ports and in a temporary directory. It uses every
    core, so do not run it during production.

    Exit code: 0 with a rate; 2 if the model cannot run on this PC, or sustains no rate.
    """
    from linesvc.config.rules import Rules
    from linesvc.inspection.inspector import Inspector
    from linesvc.runtime.time_budget import check_inspection_time
    from linesvc.simulation.harness import run_simulated_line
    from linesvc.simulation.load_test import search_max_rate

    inspector = Inspector.load(model)
    warm_up_ms = inspector.warm_up(Rules())
    if reason := check_inspection_time(warm_up_ms, deadline_ms / 1000):
        raise LinesvcError(f"{reason.message}; increase --deadline-ms")
    settings: dict[str, Any] = {
        "recipes": [{"number": 1, "model": model, "deadline_ms": deadline_ms}],
        "recording": {"enabled": is_recording},
        "camera": {"optics": {"enabled": False}},
    } | ({} if worker_count is None else {"workers": worker_count})
    with tempfile.TemporaryDirectory(prefix="linesvc-bench-") as directory_name:
        work_directory = Path(directory_name)
        if image_directory is None:
            assert inspector.reference_sample
            (image_directory := work_directory / "images").mkdir()
            (image_directory / "reference.png").write_bytes(inspector.reference_sample.png.tobytes())
        with run_simulated_line(work_directory, image_directory, logging.ERROR, **settings) as line:
            daemon, conveyor = line
            daemon.wait_until_ready()
            core_count = min(daemon.config.workers, len(os.sched_getaffinity(0)))
            initial_rate = INITIAL_LOAD_FACTOR * 1000 * core_count / warm_up_ms
            for result in search_max_rate(daemon, conveyor, initial_rate, duration_s):
                uninspected_count = result.statistics.uninspected_count
                print(
                    f"{result.rate:7.1f} parts per second: {uninspected_count} uninspected", file=sys.stderr
                )
    if uninspected_count:
        message = next(verdict.reason for verdict in daemon.verdicts if verdict.verdict == "uninspected")
        raise LinesvcError(f"parts were uninspected at every tested rate: {message}")

    inspection_ms = result.statistics.compute_percentile(50).inspection_ms
    latency_p99_ms = result.statistics.compute_percentile(99).latency_ms
    if as_json:
        summary = {
            "parts_per_second": result.rate,
            "inspection_ms": inspection_ms,
            "latency_p99_ms": latency_p99_ms,
            "workers": daemon.config.workers,
            "recording": is_recording,
        }
        print(json.dumps(summary))
    else:
        rows = [
            ("Maximum rate, parts per second", f"{result.rate:.1f}"),
            ("Maximum rate, parts per minute", f"{60 * result.rate:,.0f}"),
            ("Recommended limit, parts per second", f"{RECOMMENDED_LOAD_FACTOR * result.rate:.1f}"),
            ("Median inspection time, ms", f"{inspection_ms:.1f}"),
            ("Latency p99, ms", f"{latency_p99_ms:.0f}"),
        ]
        print_table(("Measurement", "Value"), rows)
