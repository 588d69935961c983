"""The camera interface, its frame type and its errors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from linesvc.config.camera_profile import OutputName
from linesvc.errors import CameraError, ImageError
from linesvc.ipc_messages import NodeValue
from linesvc.reasons import Reason, ReasonCode

NodeSettings = list[tuple[str, NodeValue]]


class CameraSettingError(CameraError):
    """The camera is connected but rejects a setting. Any other `CameraError` requires reopening it."""


class FrameError(ImageError):
    """One frame cannot be decoded or corrected. The stream continues."""

    def __init__(self, code: ReasonCode, message: str) -> None:
        super().__init__(message)
        self.reason = Reason(code, message)


def get_fault_reason(error: CameraError) -> Reason:
    is_setting_error = isinstance(error, CameraSettingError)
    code = ReasonCode.CAMERA_SETTING_REJECTED if is_setting_error else ReasonCode.CAMERA_FAULT
    return Reason(code, str(error))


@dataclass(frozen=True, slots=True)
class Frame:
    counter: int  # from 1 after each `start`, without wrap-around; a gap counts lost frames
    arrival_time: float  # `time.monotonic()`
    image: np.ndarray | None = None  # valid until the next call on the camera
    fault: Reason | None = None  # set if `image` is None


class Camera(ABC):
    """A frame source. The constructor opens it; every other call must return within a second.

    Instances are not thread-safe.
    """

    is_line_scan = False
    has_sensor_noise = True  # so two equal frames mean that the camera is frozen
    settling_time_s = 0.0  # after `apply_settings`, frames may have the previous settings for this long

    @abstractmethod
    def start(self) -> None:
        """Start or restart the stream, and discard all frames exposed before the call."""

    @abstractmethod
    def grab_frame(self, timeout_s: float) -> Frame | None:
        """Return the oldest queued frame, or None if none arrives within `timeout_s`."""

    @abstractmethod
    def execute_software_trigger(self) -> None:
        """Start one exposure."""

    def describe(self) -> list[str]:
        """Return the device's identity and any limitations, for `linesvc check`."""
        return []

    def apply_settings(self, settings: NodeSettings) -> bool:
        """Replace the previous recipe's settings with `settings`. Return True if the stream was stopped."""
        return False

    def set_flat_field(self, path: Path | None) -> None:  # noqa: B027
        """Correct frames with the flat field at `path`. Sources of already corrected images ignore it."""

    def pulse_output(self, output: OutputName, width_ms: float) -> None:
        raise CameraSettingError("this camera has no output lines")

    def read_missed_trigger_count(self) -> int:
        """Return the number of trigger edges that the busy camera ignored since the previous call."""
        return 0

    def check_connection(self) -> None:  # noqa: B027
        """Raise `CameraError` if the camera has disconnected or restarted."""

    def close(self) -> None:  # noqa: B027
        """Release the device. Never raises."""
