"""Frame assembly: camera frames in, one image per part out."""

import time
from collections import deque
from collections.abc import Iterable

from linesvc.camera.assembly.base import FrameAssembler, PartFrame
from linesvc.camera.assembly.burst import BurstAssembler
from linesvc.camera.assembly.free_run import FreeRunAssembler
from linesvc.camera.assembly.stitched import StitchedAssembler
from linesvc.camera.assembly.triggered import TriggeredAssembler
from linesvc.camera.base import Camera, Frame
from linesvc.camera.repeat_detection import RepeatDetector, compute_frame_digest
from linesvc.config.camera import DEFAULT_VIEW_WINDOW_MS, CameraConfig


def create_assembler(config: CameraConfig, view_window_ms: float = DEFAULT_VIEW_WINDOW_MS) -> FrameAssembler:
    if config.trigger == "free":
        if config.stitch:
            return StitchedAssembler(config.stitch, config.view_count)
        return FreeRunAssembler(config.free_run)
    if config.trigger == "hardware" and config.view_count > 1:
        return BurstAssembler(config.view_count, view_window_ms / 1000)
    return TriggeredAssembler()


class RepeatFilter:
    """Replaces each frozen frame with a fault, before `assembler` takes it for a stopped belt."""

    def __init__(self, assembler: FrameAssembler) -> None:
        self._assembler, self._detector = assembler, RepeatDetector()

    def add_frame(self, frame: Frame) -> Iterable[PartFrame]:
        if frame.image is not None and (
            fault := self._detector.check_digest(compute_frame_digest(frame.image))
        ):
            frame = Frame(frame.counter, frame.arrival_time, fault=fault)
        return self._assembler.add_frame(frame)


class PartStream:
    """One run of a camera's stream, read part by part. Constructing it starts or restarts the camera."""

    def __init__(self, camera: Camera, assembler: FrameAssembler) -> None:
        self._camera, self._assembler = camera, assembler
        self._pending_parts: deque[PartFrame] = deque()
        camera.start()

    def read_part(self, timeout_s: float) -> PartFrame | None:
        """Return the next part, or None if none is complete within `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        while not self._pending_parts and (frame := self._camera.grab_frame(timeout_s)):
            self._pending_parts.extend(self._assembler.add_frame(frame))
            if (timeout_s := deadline - time.monotonic()) <= 0:
                break
        return self._pending_parts.popleft() if self._pending_parts else None
