"""A camera that replays the images of a directory in name order."""

import math
import time

from linesvc.camera.base import Camera, Frame
from linesvc.config.camera import ReplayConfig
from linesvc.errors import CameraError, ImageError
from linesvc.image_io import PixelEncoding, find_images, read_image
from linesvc.reasons import Reason, ReasonCode


class ReplayCamera(Camera):
    has_sensor_noise = False

    def __init__(self, config: ReplayConfig, is_software_triggered: bool) -> None:
        try:
            self._paths = find_images(config.folder)
        except ImageError as error:
            raise CameraError(str(error)) from error
        if not self._paths:
            raise CameraError(f"{config.folder} contains no images to replay")
        self._config, self._is_software_triggered = config, is_software_triggered
        self._next_index = 0
        self.start()

    def describe(self) -> list[str]:
        return [f"replay of {len(self._paths)} images from {self._config.folder}"]

    def start(self) -> None:
        self._start_time = time.monotonic()
        self._frame_count = self._trigger_count = 0

    def execute_software_trigger(self) -> None:
        self._trigger_count += 1

    def grab_frame(self, timeout_s: float) -> Frame | None:
        if self._is_software_triggered:
            delay_s = 0 if self._trigger_count > self._frame_count else math.inf
        else:
            delay_s = self._start_time + (self._frame_count + 1) / self._config.rate - time.monotonic()
        if delay_s > timeout_s or (self._next_index >= len(self._paths) and not self._config.loop):
            time.sleep(timeout_s)
            return None
        time.sleep(max(0, delay_s))
        path = self._paths[self._next_index % len(self._paths)]
        self._next_index += 1
        self._frame_count += 1
        try:
            image = read_image(path, PixelEncoding(self._config.bit_depth, self._config.bayer))
        except ImageError as error:
            fault = Reason(ReasonCode.INCOMPLETE_FRAME, f"incomplete frame: {error}")
            return Frame(self._frame_count, time.monotonic(), fault=fault)
        return Frame(self._frame_count, time.monotonic(), image)
