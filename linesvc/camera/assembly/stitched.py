"""Frame assembly for a line-scan camera that streams strips: finds each part, and joins its lines.

A part's image has the full sensor width, and `margin_lines` of belt before and after the part.
Nothing depends on time, so the belt may stop anywhere.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from linesvc.camera.assembly.base import BadFrameCounter, PartFrame
from linesvc.camera.base import Frame
from linesvc.config.camera import StitchConfig
from linesvc.errors import CameraError
from linesvc.reasons import Reason, ReasonCode

SAMPLE_COLUMN_COUNT = 256
BELT_COLUMN_INDICES = [0, 1, -2, -1]  # of the samples; the belt must be visible on both sides
MIN_LINE_FILL = 0.03  # the fraction of a line that differs from the belt; less is dust
MIN_PART_FILL = 0.1  # in the widest line; a narrower object is debris

ENTRY_NOT_OBSERVED = Reason(
    ReasonCode.LOST_STRIP, "lost strip: the part was already under the camera when the stream started"
)


@dataclass
class OpenPart:
    """Positions are line numbers in the stream."""

    start: int
    end: int
    max_fill: float = 0.0
    fault: Reason | None = None
    is_emitted: bool = False


@dataclass
class LineBuffer:
    """The most recent consecutive lines, with the shape (line, view, column[, channel])."""

    start: int = 0
    end: int = 0
    strips: deque[np.ndarray] = field(default_factory=deque)

    def discard_before(self, position: int) -> None:
        while self.strips and self.start + len(self.strips[0]) <= position:
            self.start += len(self.strips.popleft())

    def copy_lines(self, start: int, end: int, view_index: int) -> np.ndarray:
        pieces, position = [], self.start
        for strip in self.strips:
            pieces.append(strip[max(0, start - position) : max(0, end - position), view_index])
            position += len(strip)
        return np.concatenate(pieces)


class StitchedAssembler:
    """With several views, consecutive sensor lines belong to consecutive views."""

    def __init__(self, config: StitchConfig, view_count: int = 1) -> None:
        self._config, self._view_count = config, view_count
        self._bad_frames = BadFrameCounter()
        self._lines = LineBuffer()
        self._part: OpenPart | None = None
        self._part_count = self._last_counter = 0
        self._shortest_part_length: int | None = None
        # The latest unobserved lines: their end, their number, and the fault of a part that touches them.
        self._gap_end, self._gap_length, self._gap_fault = 0, 0, ENTRY_NOT_OBSERVED

    def add_frame(self, frame: Frame) -> list[PartFrame]:
        self._bad_frames.add_frame(frame)
        if frame.image is None:
            return []  # the next strip's counter reveals the gap
        if len(frame.image) % self._view_count:
            raise CameraError(
                f"a strip has {len(frame.image)} lines, which is no multiple of the {self._view_count} views:"
                " change Height"
            )
        strip = frame.image.reshape(-1, self._view_count, *frame.image.shape[1:]).copy()
        if (lost_count := frame.counter - self._last_counter - 1) > 0:
            self._skip_lines(lost_count * len(strip), self._last_counter + 1)
        self._last_counter = frame.counter
        parts = []
        for outcome in self._add_strip(strip):
            self._part_count += 1
            for view_index in range(self._view_count):
                image, fault = (None, outcome) if isinstance(outcome, Reason) else (outcome[view_index], None)
                parts.append(PartFrame(self._part_count, frame.arrival_time, image, fault, view_index))
        return parts

    def _skip_lines(self, line_count: int, first_counter: int) -> None:
        self._gap_end, self._gap_length = self._lines.end + line_count, line_count
        self._gap_fault = Reason(
            ReasonCode.LOST_STRIP, f"lost strip: {line_count} lines are missing from strip {first_counter} on"
        )
        self._lines = LineBuffer(self._gap_end, self._gap_end)
        if self._part:  # it may continue after the gap
            self._part.end, self._part.fault = self._gap_end, self._part.fault or self._gap_fault
        elif line_count >= (
            self._shortest_part_length or self._config.min_lines
        ):  # it may have hidden a part
            self._part = OpenPart(self._gap_end - line_count, self._gap_end, fault=self._gap_fault)

    def _add_strip(self, strip: np.ndarray) -> Iterator[list[np.ndarray] | Reason]:
        """Yield the views, or the fault, of each part that `strip` completes."""
        margin, first_line = self._config.margin_lines, self._lines.end
        self._lines.strips.append(strip)
        self._lines.end += len(strip)
        fills = self._measure_fills(strip)
        edges = np.flatnonzero(np.diff(fills > MIN_LINE_FILL, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2).tolist():
            yield from self._close_part(first_line + start)
            if not self._part:
                fault = self._gap_fault if first_line + start - margin < self._gap_end else None
                self._part = OpenPart(first_line + start, first_line + end, fault=fault)
            self._part.end = first_line + end
            self._part.max_fill = max(self._part.max_fill, fills[start:end].max())
            yield from self._check_length(self._part)
        yield from self._close_part(self._lines.end)
        is_needed = self._part and not self._part.fault
        self._lines.discard_before(
            (self._part.start if self._part and is_needed else self._lines.end) - margin
        )

    def _measure_fills(self, strip: np.ndarray) -> np.ndarray:
        """Return the fraction of each line that differs from the belt, in the view that shows the most."""
        columns = np.linspace(0, strip.shape[2] - 1, SAMPLE_COLUMN_COUNT).astype(int)
        samples = strip[:, :, columns].reshape(len(strip), self._view_count, SAMPLE_COLUMN_COUNT, -1)
        min_difference = self._config.contrast * np.iinfo(strip.dtype).max
        fills = np.zeros(len(strip))
        for view_index in range(self._view_count):
            view = np.ascontiguousarray(samples[:, view_index])
            belt = np.median(view[:, BELT_COLUMN_INDICES], axis=(0, 1))
            is_belt = cv2.inRange(view, belt - min_difference, belt + min_difference)
            fills = np.maximum(fills, 1 - np.count_nonzero(is_belt, axis=1) / SAMPLE_COLUMN_COUNT)
        return fills

    def _check_length(self, part: OpenPart) -> Iterator[Reason]:
        """Report an overlong part at once, since its end may never come."""
        if not part.is_emitted and part.end - part.start > self._config.max_lines:
            message = f"part too long: more than stitch.max_lines ({self._config.max_lines})"
            part.fault, part.is_emitted = part.fault or Reason(ReasonCode.PART_TOO_LONG, message), True
            yield part.fault

    def _close_part(self, position: int) -> Iterator[list[np.ndarray] | Reason]:
        """Close the open part if its trailing margin ends at or before `position`."""
        part, margin = self._part, self._config.margin_lines
        if not part or position < part.end + margin:
            return
        self._part, length = None, part.end - part.start
        if part.fault:
            if not part.is_emitted:
                yield part.fault
        elif length >= self._config.min_lines and part.max_fill >= MIN_PART_FILL:
            self._shortest_part_length = min(length, self._shortest_part_length or length)
            yield [
                self._lines.copy_lines(part.start - margin, part.end + margin, view_index)
                for view_index in range(self._view_count)
            ]
