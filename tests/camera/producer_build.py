"""Builds the test GenTL producer, and runs its simulated devices in a separate process."""

import multiprocessing
import shutil
import subprocess
from contextlib import contextmanager
from multiprocessing.managers import BaseManager
from pathlib import Path

from tests.camera.device import SimulatedDevice


class DeviceManager(BaseManager):
    pass


DeviceManager.register("SimulatedDevice", SimulatedDevice)


@contextmanager
def open_device_factory(build_directory):
    """Compile producer.c. Yield a function that returns a device and its `camera` config section."""
    library_path, source_path = build_directory / "test.cti", Path(__file__).with_name("producer.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-pthread", "-o", library_path, source_path, "-ldl"], check=True
    )
    with DeviceManager(ctx=multiprocessing.get_context("spawn")) as manager:

        def create_device(directory, width, height):
            device = manager.SimulatedDevice(directory, width, height)
            return device, {"producer": shutil.copy(library_path, directory)}

        yield create_device
