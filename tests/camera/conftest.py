import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import genicam
import pytest

from linesvc.camera.factory import open_camera
from linesvc.config.camera import CameraConfig
from tests.camera.producer_build import open_device_factory


@pytest.fixture(autouse=True)
def clear_producer_search_path(monkeypatch):
    """An installed vendor producer would broadcast to discover cameras."""
    monkeypatch.delenv("GENICAM_GENTL64_PATH", raising=False)


@pytest.fixture
def viky_producer_path():
    """The virtual producer in the genicam wheel."""
    if not (path := Path(genicam.__file__).with_name("viky.cti")).exists():
        pytest.skip("this platform's genicam wheel has no viky.cti")
    return path


@pytest.fixture(scope="session")
def device_factory(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the test producer needs a C compiler")
    with open_device_factory(tmp_path_factory.mktemp("producer")) as factory:
        yield factory


@pytest.fixture
def create_device(device_factory, tmp_path_factory):
    """A function that returns a `SimulatedDevice` and its `camera` config section."""
    with ExitStack() as stack:

        def create_managed_device(width=64, height=48):
            device, section = device_factory(tmp_path_factory.mktemp("cam"), width, height)
            stack.callback(device.close)
            return device, section

        yield create_managed_device


@pytest.fixture
def open_test_camera():
    """A function that opens a camera from `CameraConfig` keys. The camera is closed after the test."""
    with ExitStack() as stack:
        yield lambda enable_outputs=False, **config: stack.enter_context(
            closing(open_camera(CameraConfig(**config), enable_outputs))
        )
