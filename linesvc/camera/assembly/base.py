"""The frame assembler protocol."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from linesvc.camera.base import Frame
from linesvc.errors import CameraError

MAX_CONSECUTIVE_BAD_FRAMES = 20


@dataclass(frozen=True, slots=True)
class PartFrame(Frame):
    """The image of one part, or the fault that replaces it. `counter` counts parts, not camera frames."""

    view_index: int = 0  # among this camera's views


class FrameAssembler(Protocol):
    """Converts the frames of one stream to parts. A restarted stream needs a new assembler."""

    def add_frame(self, frame: Frame) -> Iterable[PartFrame]:
        """Return the parts that `frame` completes, in order. Their images may alias `frame.image`.

        Raises `CameraError` if the stream can no longer yield parts.
        """
        ...


class BadFrameCounter:
    """For assemblers that find parts in the pixels. Without images they would report nothing at all."""

    def __init__(self) -> None:
        self._consecutive_count = 0

    def add_frame(self, frame: Frame) -> None:
        self._consecutive_count = self._consecutive_count + 1 if frame.fault else 0
        if frame.fault and self._consecutive_count >= MAX_CONSECUTIVE_BAD_FRAMES:
            raise CameraError(f"{MAX_CONSECUTIVE_BAD_FRAMES} consecutive bad frames: {frame.fault.message}")
