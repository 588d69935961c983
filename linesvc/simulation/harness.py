"""Runs the daemon with a simulated conveyor, on unused ports."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from linesvc.config import Config
from linesvc.config.yaml_loader import validate_config
from linesvc.simulation.conveyor import Conveyor
from linesvc.simulation.daemon import DaemonProcess, find_free_ports

NETWORK_OUTPUT_KEYS = ("zeromq", "modbus", "lines", "opcua")


def create_isolated_config(data_dir: Path, **settings: Any) -> Config:
    """Return a config in which every listener has a free port, with `settings` merged into it."""
    web_port, *output_ports = find_free_ports(1 + len(NETWORK_OUTPUT_KEYS))
    outputs = {key: {"port": port} for key, port in zip(NETWORK_OUTPUT_KEYS, output_ports, strict=True)}
    defaults = {"data_dir": data_dir, "outputs": outputs, "web": {"port": web_port}}
    return validate_config(merge_settings(defaults, settings), Config)


@contextmanager
def run_simulated_line(
    work_directory: Path, image_directory: Path, log_level: int = logging.INFO, **settings: Any
) -> Iterator[tuple[DaemonProcess, Conveyor]]:
    """Yield a daemon that may not be ready yet, with its data in `work_directory`, and a stopped conveyor."""
    config = create_isolated_config(work_directory / "data", **settings)
    conveyor = Conveyor(image_directory, work_directory, config.view_names)
    with DaemonProcess(config, conveyor.camera_spec, log_level=log_level) as daemon:
        yield daemon, conveyor


def merge_settings(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the recursive merge of two dictionaries. Values in `overrides` take precedence."""
    nested_keys = [
        key for key, value in overrides.items() if isinstance(value, dict) and isinstance(base.get(key), dict)
    ]
    return base | overrides | {key: merge_settings(base[key], overrides[key]) for key in nested_keys}
