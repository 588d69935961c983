"""The startup arguments of the line's processes."""

import logging
from pathlib import Path

from msgspec import Struct

from linesvc.config import Config


class SimulatedCameraSpec(Struct, frozen=True):
    """Replaces the configured camera with `factory(config, camera_name, spec)`."""

    factory: str  # "module:callable"
    image_directory: Path
    state_path: Path  # a memory-mapped file, shared with the process that drives the simulation
    view_names: tuple[str, ...] = ()  # with several views, each has a subdirectory of `image_directory`
    has_sensor_noise: bool = False


class FrameAccessSpec(Struct, frozen=True):
    """For the processes that write or read frames: the camera, the workers and the recorder."""

    pool_fd: int
    simulated_camera: SimulatedCameraSpec | None = None
    camera_index: int = 0  # of a camera process


class ProcessSpec(Struct, frozen=True):
    """A supervised process. It calls `entry_point(channel)`, or `entry_point(channel, frame_access)`."""

    config: Config
    entry_point: str  # "module:function"
    frame_access: FrameAccessSpec | None = None
    nice: int = 0
    log_level: int = logging.INFO


class LineSpec(Struct, frozen=True):
    """The line process, when it runs as a child process."""

    config: Config
    simulated_camera: SimulatedCameraSpec | None = None
    log_level: int = logging.INFO
