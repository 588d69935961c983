"""The `linesvc demo` command."""

import logging
import math
import signal
import tempfile
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from linesvc.child_process import describe_exit
from linesvc.cli.demo_display import StatisticsDisplay
from linesvc.cli.progress import show_progress
from linesvc.config import Config
from linesvc.config.recipe import DEFAULT_DEADLINE_MS, MAX_DEADLINE_MS
from linesvc.config.yaml_loader import validate_config
from linesvc.errors import LinesvcError
from linesvc.simulation.conveyor import Conveyor
from linesvc.simulation.daemon import DaemonProcess
from linesvc.simulation.plc import SimulatedPlc
from linesvc.simulation.run_statistics import RunStatistics, infer_ground_truth
from linesvc.web.urls import create_sign_in_link

app = typer.Typer(add_completion=False)

DEFAULT_PARTS_PER_SECOND = 4.0
DEADLINE_SAFETY_FACTOR = 4  # minimum ratio of the deadline to the inspection time


@app.command("demo")
def run_demo(
    model_path: Annotated[
        Path | None, typer.Option("--model", help="A trained model. Requires --images.")
    ] = None,
    image_directory: Annotated[
        Path | None,
        typer.Option("--images", metavar="DIR", help="Images for the conveyor, repeated in name order."),
    ] = None,
    rate: Annotated[
        float | None,
        typer.Option(
            min=0.01, max=5000, help="Parts per second.", show_default="4, or less for a slow model"
        ),
    ] = None,
    part_count: Annotated[
        int | None, typer.Option("--parts", min=1, max=10**15, help="Stop after this number of parts.")
    ] = None,
    data_directory: Annotated[
        Path | None,
        typer.Option(
            "--data-dir",
            metavar="DIR",
            help="Directory for captures, labels and models.",
            show_default="a temporary directory",
        ),
    ] = None,
    worker_count: Annotated[
        int | None, typer.Option("--workers", help="Worker processes.", show_default="one per core, 2 to 8")
    ] = None,
    is_recording: Annotated[
        bool, typer.Option("--record/--no-record", help="Record verdicts and images.")
    ] = True,
    zeromq_port: int = 5556,
    modbus_port: int = 5020,
    http_port: int = 8080,
) -> None:
    """Run the daemon with a simulated conveyor and PLC, until Ctrl-C.

    Without --model it first trains a model on generated printed tiles.

    Exit code: 0 after --parts, Ctrl-C or SIGTERM; 2 if the daemon cannot start or fails.
    """
    if (model_path is None) != (image_directory is None):
        raise LinesvcError("--model and --images must be given together")
    if rate is not None and math.isnan(rate):
        raise LinesvcError("--rate must be a number, not nan")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="linesvc-demo-") as directory_name:
        work_directory = Path(directory_name)
        settings: dict[str, Any] = {
            "data_dir": data_directory or work_directory / "data",
            "outputs": {"zeromq": {"port": zeromq_port}, "modbus": {"port": modbus_port}},
            "web": {"port": http_port},
            "recording": {"enabled": is_recording},
            "camera": {"optics": {"enabled": False}},  # the simulated camera has no optics to monitor
        } | ({} if worker_count is None else {"workers": worker_count})
        config = validate_config(settings, Config)
        demo_directory = _create_demo_directory(config.data_dir)
        recipe: dict[str, Any]
        if model_path and image_directory:
            conveyor = Conveyor(image_directory, work_directory)
            recipe = {"name": model_path.stem, "model": model_path}
            ground_truth = infer_ground_truth(conveyor.image_paths)
        else:
            conveyor, recipe, ground_truth = _generate_demo_product(demo_directory, work_directory)
        inspection_ms = _measure_inspection_time(recipe["model"])
        recipe |= {"number": 1, "deadline_ms": _select_deadline(inspection_ms)}
        config = validate_config(settings | {"recipes": [recipe]}, Config)
        max_rate = 1000 * config.workers / inspection_ms
        rate = rate or min(DEFAULT_PARTS_PER_SECOND, max_rate / 2)
        _run_simulation(config, conveyor, RunStatistics(ground_truth), rate, part_count)


def _create_demo_directory(data_directory: Path) -> Path:
    """Create the `demo` subdirectory, which distinguishes a demo's data directory from a production one."""
    demo_directory = data_directory / "demo"
    if (data_directory / "recipes").exists() and not demo_directory.exists():
        raise LinesvcError(
            f"{data_directory} contains a production line's recipes; give --data-dir a separate directory"
        )
    demo_directory.mkdir(parents=True, exist_ok=True)
    return demo_directory


def _generate_demo_product(
    demo_directory: Path, work_directory: Path
) -> tuple[Conveyor, dict[str, Any], list[bool]]:
    """Generate the demo dataset, and return its conveyor, recipe settings and ground truth."""
    from linesvc.parallel import parallel_backend
    from linesvc.simulation.demo_dataset import DemoDataset

    dataset = DemoDataset(demo_directory)
    with parallel_backend(None, None), show_progress() as progress:
        dataset.generate(progress)
    recipe = {"name": "Demo tile", "model": dataset.model_path, "teaching": dataset.training_directory}
    return Conveyor(dataset.image_directory, work_directory), recipe, dataset.ground_truth


def _measure_inspection_time(model_path: Path) -> float:
    """Return the duration of one inspection on this PC, in milliseconds."""
    from linesvc.config.rules import Rules
    from linesvc.inspection.inspector import Inspector

    return Inspector.load(model_path).warm_up(Rules())


def _select_deadline(inspection_ms: float) -> float:
    """Return a deadline in milliseconds that the model meets, and report it if it exceeds the default."""
    required_ms = 100 * math.ceil(DEADLINE_SAFETY_FACTOR * inspection_ms / 100)
    deadline_ms = min(MAX_DEADLINE_MS, max(DEFAULT_DEADLINE_MS, required_ms))
    if deadline_ms > DEFAULT_DEADLINE_MS:
        print(
            f"An inspection takes {inspection_ms:.0f} ms on this PC, so the deadline is increased"
            f" from {DEFAULT_DEADLINE_MS:.0f} to {deadline_ms:.0f} ms.",
            flush=True,
        )
    return deadline_ms


def _run_simulation(
    config: Config, conveyor: Conveyor, statistics: RunStatistics, rate: float, part_count: int | None
) -> None:
    stop_event = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: stop_event.set())
    with (
        DaemonProcess(config, conveyor.camera_spec, log_level=logging.ERROR) as daemon,
        SimulatedPlc(config.outputs.modbus.port) as plc,
    ):
        daemon.wait_until(lambda: stop_event.is_set() or daemon.has_started, math.inf)
        if stop_event.is_set():
            return
        print(f"Operator's page (this link signs in once): {create_sign_in_link(config)}")
        print(f"Verdicts: ZeroMQ tcp://127.0.0.1:{config.outputs.zeromq.port},", end=" ")
        print(f"Modbus TCP port {config.outputs.modbus.port}. Ctrl-C stops.", flush=True)
        conveyor.start(rate, part_count)
        with StatisticsDisplay(daemon, plc, statistics) as display:
            while not (stop_event.is_set() or conveyor.is_finished or daemon.process.poll() is not None):
                daemon.receive_message()
                display.refresh()
            if return_code := daemon.stop():
                raise LinesvcError(f"the daemon {describe_exit(return_code)}")
