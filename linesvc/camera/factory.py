"""Creates the camera that a config describes."""

from linesvc.camera.base import Camera
from linesvc.camera.replay import ReplayCamera
from linesvc.config.camera import CameraConfig


def open_camera(config: CameraConfig, enable_outputs: bool = False) -> Camera:
    """Open the camera. `enable_outputs` also configures its PASS and READY lines."""
    if config.replay:
        return ReplayCamera(config.replay, is_software_triggered=config.trigger == "software")
    from linesvc.camera.genicam import GenICamCamera  # deferred: the import takes 0.5 s

    return GenICamCamera(config, enable_outputs)
