"""Run time of every command, including start-up, on generated tiles of several sizes.

    python -m benchmarks.commands [startup small medium many large huge line]

Prints wall time, CPU time and the peak memory of the largest process. Run it twice after an install,
because the first run compiles the kernels.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from linesvc.cli import COMMANDS

LINESVC_COMMAND = [sys.executable, "-m", "linesvc"]


class DatasetSpec(NamedTuple):
    width: int
    height: int
    is_colour: bool
    training_count: int  # one sixth of each set is defective
    test_count: int


class ResourceUsage(NamedTuple):
    wall_time_s: float
    cpu_time_s: float
    peak_memory_mb: float


DATASET_SPECS = {
    "small": DatasetSpec(320, 240, False, 18, 60),
    "medium": DatasetSpec(800, 600, True, 36, 60),
    "many": DatasetSpec(800, 600, True, 360, 600),  # ten times the parts
    "large": DatasetSpec(1459, 1142, False, 36, 60),
    "huge": DatasetSpec(4600, 3620, False, 12, 12),  # ten times the pixels
}


def measure_command(command: str, directory: Path) -> ResourceUsage:
    start_time = time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        arguments = [*LINESVC_COMMAND, *shlex.split(command)]
        process = subprocess.Popen(arguments, cwd=directory, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(f"linesvc {command} failed:\n{output.read()}")
    wall_time_s = time.monotonic() - start_time
    return ResourceUsage(wall_time_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def print_row(command: str, description: str, usage: ResourceUsage) -> None:
    cells = f"{usage.wall_time_s:.2f} | {usage.cpu_time_s:.2f} | {usage.peak_memory_mb:.0f}"
    print(f"| `{command}` | {description} | {cells} |", flush=True)


def benchmark_command(command: str, description: str, directory: Path) -> None:
    print_row(command, description, measure_command(command, directory))


def measure_time_to_ready(config_name: str, http_port: int, directory: Path) -> float:
    start_time = time.monotonic()
    arguments = [*LINESVC_COMMAND, "run", config_name]
    with subprocess.Popen(arguments, cwd=directory, stderr=subprocess.DEVNULL) as daemon:
        while daemon.poll() is None:
            time.sleep(0.05)
            with suppress(OSError), urlopen(f"http://127.0.0.1:{http_port}/api/status") as response:
                if json.load(response)["ready"]:
                    daemon.terminate()
                    return time.monotonic() - start_time
    sys.exit(f"linesvc run exited with {daemon.returncode}")


def generate_datasets(spec: DatasetSpec, directory: Path) -> None:
    """Generate in a forked process, because a child inherits its parent's peak memory."""
    if os.fork() == 0:
        from linesvc.simulation.tiles import Product

        product = Product(spec.width, spec.height, spec.is_colour, on_belt=True, seed=77)
        for name, count, first_number in (
            ("training", spec.training_count, 0),
            ("test", spec.test_count, 1000),
            ("single", 1, 2000),
        ):
            product.write_dataset(directory / name, count - count // 6, count // 6, first_number=first_number)
        os._exit(0)
    os.wait()


def benchmark_startup(directory: Path) -> None:
    for command in ("--help", *(f"{name} --help" for name in COMMANDS)):
        benchmark_command(command, "", directory)


def benchmark_offline_commands(spec: DatasetSpec, directory: Path) -> None:
    generate_datasets(spec, directory)
    image_format = f"{spec.width} x {spec.height} {'colour' if spec.is_colour else 'grey'}"
    for command, count in (
        ("train training --out model", spec.training_count),
        ("inspect model single", 1),
        ("inspect model test --json", spec.test_count),
        ("inspect model test --json --jobs 1", spec.test_count),
        ("evaluate model test --report report.html", spec.test_count),
    ):
        benchmark_command(command, f"{count} of {image_format}", directory)


def benchmark_line_commands(directory: Path) -> None:
    """Benchmark the commands that use a line's config and data directory."""
    from linesvc.simulation.daemon import find_free_ports

    generate_datasets(DATASET_SPECS["small"], directory)
    measure_command("train training --out model", directory)
    zeromq_port, modbus_port, http_port = find_free_ports(3)
    (directory / "line.yaml").write_text(
        "data_dir: data\ncamera: {replay: {folder: test}}\nrecipes: [{number: 1, model: model}]\n"
        f"outputs: {{zeromq: {{port: {zeromq_port}}}, modbus: {{port: {modbus_port}}}}}\n"
        f"web: {{port: {http_port}}}\n"
    )
    demo_command = "demo --model model --images test --data-dir data"
    port_options = f"--zeromq-port {zeromq_port} --modbus-port {modbus_port} --http-port {http_port}"
    usage = measure_command(f"{demo_command} --parts 1 {port_options}", directory)
    print_row(f"{demo_command} --parts 1", "start to exit", usage)
    measure_command(f"{demo_command} --parts 600 --rate 60 {port_options}", directory)
    time_to_ready_s = measure_time_to_ready("line.yaml", http_port, directory)
    print(f"| `run line.yaml` | start to ready | {time_to_ready_s:.2f} | | |")
    for command in (
        "check line.yaml",
        "captures find line.yaml",
        "captures import line.yaml 1 training --teaching",
        "captures export line.yaml 1 export",
        "recipes list line.yaml",
        "report line.yaml",
        "users list line.yaml",
        "backup line.yaml backup.zip",
        "restore line.yaml backup.zip",
        "keys zeromq key",
        "compare training --method tile-paper:LBP",
    ):
        benchmark_command(command, "600 recorded, 18 labelled", directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["startup", *DATASET_SPECS, "line"])
    cases = parser.parse_args().cases
    print("| Command | Parts | Wall, s | CPU, s | MB |\n|---|---|---|---|---|", flush=True)
    for case in cases:
        with tempfile.TemporaryDirectory() as directory:
            if case in DATASET_SPECS:
                benchmark_offline_commands(DATASET_SPECS[case], Path(directory))
            else:
                {"startup": benchmark_startup, "line": benchmark_line_commands}[case](Path(directory))


if __name__ == "__main__":
    main()
