"""The running line under load: latency, capacity, overload, recording, recovery and endurance.

python benchmarks/line.py [latency] [capacity] [recording] [recovery] [slab] [endurance]
"""

import argparse
import logging
import os
import signal
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from linesvc.config.rules import Rules
from linesvc.image_io import encode_png, find_images, read_image
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import limit_library_threads
from linesvc.simulation.harness import run_simulated_line
from linesvc.simulation.load_test import run_load_test, search_max_rate
from linesvc.simulation.tiles import BELT_GREY_LEVEL, Product
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector

CORE_COUNT = len(os.sched_getaffinity(0))
FULL_SIZE_PRODUCT = Product(1142, 1459)
SMALL_PRODUCT = Product(96, 96, vein_strength=0.5)
RECORDING_RATE = 60  # parts per second
SLAB_PATCH_PRODUCT = Product(1024, 1024, vein_strength=0.5, illumination_variation=0)
SLAB_WIDTH, SLAB_MARGIN = 8192, 128
SLAB_DEADLINE_MS = 4000


class LineFixture:
    """A trained model, and two image directories: 10% defective and 90% defective."""

    def __init__(self, directory, product):
        self.directory, self.model_path = directory, directory / "model"
        training_directory = product.write_dataset(directory / "training", good_count=12)
        train_inspector(read_dataset(training_directory), "linesvc").inspector.save(self.model_path)
        self.typical_directory = product.write_dataset(
            directory / "typical", good_count=18, defective_count=2, first_number=100, write_masks=False
        )
        self.defective_directory = product.write_dataset(
            directory / "defective", good_count=2, defective_count=18, first_number=200, write_masks=False
        )

    def measure_inspection_ms(self):
        inspector = Inspector.load(self.model_path)
        images = [read_image(path) for path in find_images(self.typical_directory)]
        inspector.warm_up(Rules())
        return statistics.mean(inspector.inspect(image, Rules()).ms for image in images * 3)

    @contextmanager
    def start_line(self, image_directory, recording):
        """Use the default config, except for its ports."""
        settings = {"recipes": [{"number": 1, "model": self.model_path}], "recording": {"enabled": recording}}
        with tempfile.TemporaryDirectory(dir=self.directory) as work_directory:
            start_time = time.monotonic()
            with run_simulated_line(Path(work_directory), image_directory, logging.ERROR, **settings) as (
                daemon,
                conveyor,
            ):
                daemon.wait_until_ready()
                self.startup_duration_s = time.monotonic() - start_time
                run_load_test(daemon, conveyor, rate=10, duration_s=4)  # the web server finishes starting
                yield daemon, conveyor


def measure_latency(fixture):
    rate = 0.5 * 1000 * CORE_COUNT / fixture.measure_inspection_ms()
    for recording in (False, True):
        with fixture.start_line(fixture.typical_directory, recording) as line:
            run_statistics = run_load_test(*line, rate, duration_s=15).statistics
        print(f"Half capacity ({rate:.0f} parts/s), {recording=}: {dict(run_statistics.outcome_counts)}")
        for percent in (50, 99):
            timing = run_statistics.compute_percentile(percent)
            print(
                f"  p{percent}: latency {timing.latency_ms:.1f} ms, inspection {timing.inspection_ms:.1f},"
                f" overhead {timing.overhead_ms:.2f}"
            )


def measure_capacity(fixture):
    inspection_ms = fixture.measure_inspection_ms()
    ideal_rate = 1000 * CORE_COUNT / inspection_ms
    with fixture.start_line(fixture.typical_directory, recording=False) as line:
        *_, sustained = search_max_rate(*line, ideal_rate, duration_s=8)
        overload = run_load_test(*line, 10 * sustained.rate, duration_s=8)
    print(
        f"Capacity: {sustained.rate:.1f} parts/s,"
        f" {sustained.rate / ideal_rate:.0%} of {CORE_COUNT} cores / {inspection_ms:.1f} ms"
    )
    print(
        f"At {overload.rate:.0f} parts/s: {overload.inspected_rate:.1f} inspected per second,"
        f" {overload.inspected_rate / sustained.rate:.0%} of capacity; the maximum latency of"
        f" {overload.statistics.part_count} verdicts was {overload.max_latency_ms:.0f} ms"
    )


def read_cpu_seconds(daemon):
    pids = {"line": daemon.process.pid} | daemon.heartbeat.processes
    return {name: sum(psutil.Process(pid).cpu_times()[:2]) for name, pid in pids.items()}


def measure_recording(fixture, rate=RECORDING_RATE, duration_s=30):
    with fixture.start_line(fixture.defective_directory, recording=True) as (daemon, conveyor):
        start_seconds = read_cpu_seconds(daemon)
        result = run_load_test(daemon, conveyor, rate, duration_s)
        end_seconds, alarms = read_cpu_seconds(daemon), set(daemon.heartbeat.alarms) - {"reject_run"}
    print(
        f"Recording at {result.rate:.1f} parts/s: {dict(result.statistics.outcome_counts)},"
        f" p99 {result.statistics.compute_percentile(99).latency_ms:.0f} ms, alarms {alarms or 'none'}"
    )
    cpu_times = (
        f"{name} {1000 * (seconds - start_seconds.get(name, 0)) / result.statistics.part_count:.2f}"
        for name, seconds in end_seconds.items()
    )
    print("  CPU ms per part:", ", ".join(cpu_times))


def render_slab(number, line_count):
    """Return a line-scan frame. The face repeats a mirrored patch, which keeps the generator's memory low."""
    patch = SLAB_PATCH_PRODUCT.generate_tile(number).image
    frame = np.full((line_count, SLAB_WIDTH), BELT_GREY_LEVEL, np.uint8)
    face = frame[SLAB_MARGIN:-SLAB_MARGIN, SLAB_MARGIN:-SLAB_MARGIN]
    padding = [(0, max(0, side - len(patch))) for side in face.shape]
    face[:] = np.pad(patch, padding, "symmetric")[: len(face)]
    return frame


def measure_slab(directory):
    """Frames of differing length, up to 8192 x 16384, with a deadline that the longest needs threads for."""
    for name, line_counts in ("training/good", range(1000, 1400, 50)), ("parts", (1200, 4000, 16384)):
        (directory / name).mkdir(parents=True)
        for line_count in line_counts:
            image = render_slab(line_count, line_count)
            (directory / name / f"{line_count:05}.png").write_bytes(encode_png(image))
    inspector = train_inspector(read_dataset(directory / "training"), "linesvc").inspector
    inspector.save(model_path := directory / "model")
    recipes = [{"number": 1, "model": model_path, "deadline_ms": SLAB_DEADLINE_MS}]
    with run_simulated_line(directory, directory / "parts", logging.WARNING, recipes=recipes) as line:
        daemon, conveyor = line
        daemon.wait_until_ready()
        for number, path in enumerate(conveyor.image_paths, 1):
            conveyor.start(10, 1)
            verdict = daemon.wait_for_verdicts(number)[-1]
            print(
                f"{SLAB_WIDTH} x {int(path.stem)}: {verdict.reason or verdict.verdict};"
                f" inspection {verdict.ms:.0f} ms, latency {verdict.latency_ms:.0f} ms"
            )


def measure_recovery(fixture):
    with fixture.start_line(fixture.typical_directory, recording=True) as (daemon, conveyor):
        print(f"Ready {fixture.startup_duration_s:.1f} s after startup")
        conveyor.start(10)
        killed_pid, suspended_pid, *_ = (worker.pid for worker in daemon.heartbeat.workers)
        os.kill(killed_pid, signal.SIGKILL)
        os.kill(suspended_pid, signal.SIGSTOP)
        start_time = time.monotonic()

        def count_healthy_workers():
            workers = daemon.heartbeat.workers
            return sum(worker.ready and worker.pid not in (killed_pid, suspended_pid) for worker in workers)

        daemon.wait_until(lambda: count_healthy_workers() == daemon.config.workers)
        print(f"One worker killed and one suspended: all ready after {time.monotonic() - start_time:.1f} s")


def measure_endurance(fixture, part_count=200_000, rate=400):
    print(f"{'parts':>8}{'uninspected':>13}{'open files':>12}  private memory, MB")
    with fixture.start_line(fixture.typical_directory, recording=True) as (daemon, conveyor):
        pids = {"line": daemon.process.pid} | daemon.heartbeat.processes
        for step in range(1, 11):
            result = run_load_test(daemon, conveyor, rate, part_count / 10 / rate)
            processes = {name: psutil.Process(pid) for name, pid in pids.items()}
            fd_count = sum(process.num_fds() for process in processes.values())
            memory_usage = ", ".join(
                f"{name} {process.memory_full_info().uss / 1e6:.1f}" for name, process in processes.items()
            )
            uninspected_count = result.statistics.uninspected_count
            print(
                f"{step * part_count // 10:8}{uninspected_count:13}{fd_count:12}  {memory_usage}", flush=True
            )


BENCHMARKS = {
    "latency": measure_latency,
    "capacity": measure_capacity,
    "recording": measure_recording,
    "recovery": measure_recovery,
    "endurance": measure_endurance,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all except slab, and endurance (nine minutes)")
    names = parser.parse_args().names or [name for name in BENCHMARKS if name != "endurance"]
    with limit_library_threads(), tempfile.TemporaryDirectory() as work_directory:
        fixtures = {}
        for name in names:
            if name == "slab":
                measure_slab(Path(work_directory) / name)
                continue
            product = SMALL_PRODUCT if name == "endurance" else FULL_SIZE_PRODUCT
            if product not in fixtures:
                fixtures[product] = LineFixture(Path(work_directory) / name, product)
            BENCHMARKS[name](fixtures[product])


if __name__ == "__main__":
    main()
