"""Frame assembly for a camera that takes several exposures after each hardware trigger."""

import math

from linesvc.camera.assembly.base import PartFrame
from linesvc.camera.base import Frame


class BurstAssembler:
    """Assigns frames to parts and views by their counter.

    A burst also ends `window_s` after its first frame. Otherwise one exposure that the camera never
    counted would shift the views of all later parts.
    """

    def __init__(self, view_count: int, window_s: float) -> None:
        self._view_count, self._window_s = view_count, window_s
        self._part_count = 0
        self._first_counter = 1 - view_count  # of the current burst's first view
        self._start_time = -math.inf

    def add_frame(self, frame: Frame) -> list[PartFrame]:
        view_index = frame.counter - self._first_counter
        if view_index >= self._view_count or frame.arrival_time - self._start_time > self._window_s:
            part_step, view_index = divmod(max(view_index, self._view_count), self._view_count)
            self._part_count += part_step
            self._first_counter, self._start_time = frame.counter - view_index, frame.arrival_time
        return [PartFrame(self._part_count, frame.arrival_time, frame.image, frame.fault, view_index)]
