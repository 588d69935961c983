"""Single-frame capture for commissioning, with focus and exposure statistics."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from linesvc.camera.assembly import PartStream
from linesvc.camera.assembly.base import FrameAssembler, PartFrame
from linesvc.camera.assembly.triggered import TriggeredAssembler
from linesvc.camera.base import Camera
from linesvc.camera.factory import open_camera
from linesvc.camera.image_quality import compute_sharpness
from linesvc.config import Config
from linesvc.config.camera import CameraConfig
from linesvc.errors import CameraError

POLL_INTERVAL_S = 0.1
MAX_CLIPPED_FRACTION = 0.005
MIN_PEAK_LEVEL = 0.5
TIMEOUT_HINTS = {
    "hardware": "check the trigger wiring",
    "software": "check the exposure time, and the encoder of a line-scan camera",
    "free": "check that the belt moves, and free_run.contrast",
}


@dataclass(frozen=True)
class ExposureStatistics:
    focus_score: float  # higher is sharper; comparable only for the same scene
    mean_level: float  # levels are fractions of full scale
    peak_level: float
    clipped_fraction: float

    @classmethod
    def from_image(cls, image: np.ndarray) -> "ExposureStatistics":
        full_scale = np.iinfo(image.dtype).max
        max_channel = np.atleast_3d(image[::3, ::3]).max(axis=2) / full_scale
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
        return cls(
            focus_score=1000 * compute_sharpness(image),
            mean_level=cv2.mean(grey)[0] / full_scale,
            peak_level=float(np.quantile(max_channel, 0.995)),
            clipped_fraction=float(np.mean(max_channel > 0.995)),
        )

    def __str__(self) -> str:
        text = (
            f"focus {self.focus_score:.1f}  mean {self.mean_level:.0%}  peak {self.peak_level:.0%}"
            f"  clipped {self.clipped_fraction:.1%}"
        )
        if self.clipped_fraction > MAX_CLIPPED_FRACTION:
            return f"{text}  too bright: shorten the exposure"
        return f"{text}  too dark: aim for a peak near 85%" if self.peak_level < MIN_PEAK_LEVEL else text


def open_named_camera(config: Config, name: str, camera_config: CameraConfig | None = None) -> Camera:
    """Open the camera with its outputs set up as on the line. `camera_config` replaces its section."""
    has_outputs = config.uses_camera_outputs and 0 in config.get_view_indices(name)
    return open_camera(camera_config or config.get_cameras()[name], has_outputs)


def disable_trigger(config: CameraConfig) -> CameraConfig:
    """Return a free-run copy of `config` with no frame timeout. Line scan still needs a moving belt."""
    return config.model_copy(update={"trigger": "free", "frame_timeout_ms": math.inf})


def capture_frames(
    camera: Camera, config: CameraConfig, timeout_s: float, assembler: FrameAssembler | None = None
) -> Iterator[PartFrame]:
    """Yield the parts from `assembler`, or every camera frame if it is None. `timeout_s` applies to each."""
    stream = PartStream(camera, assembler or TriggeredAssembler())
    while True:
        if config.trigger == "software":
            camera.execute_software_trigger()
        deadline = time.monotonic() + timeout_s
        while not (frame := stream.read_part(POLL_INTERVAL_S)):
            camera.check_connection()
            if time.monotonic() > deadline:
                raise CameraError(f"no frame within {timeout_s:g} s: {TIMEOUT_HINTS[config.trigger]}")
        yield frame


def capture_images(camera: Camera, config: CameraConfig, timeout_s: float) -> Iterator[np.ndarray]:
    """Yield each frame's image, valid until the next iteration. A faulty frame raises `CameraError`."""
    return map(require_image, capture_frames(camera, config, timeout_s))


def require_image(frame: PartFrame) -> np.ndarray:
    if frame.fault:
        raise CameraError(frame.fault.message)
    assert frame.image is not None
    return frame.image
