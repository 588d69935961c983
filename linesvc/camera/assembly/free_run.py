"""Frame assembly for a free-running camera: tracks each part, and selects its most centred frame."""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from linesvc.camera.assembly.base import BadFrameCounter, PartFrame
from linesvc.camera.base import Frame
from linesvc.config.camera import FreeRunConfig
from linesvc.reasons import Reason, ReasonCode
from linesvc.vision.background import estimate_background_colour

GRID_LENGTH, GRID_WIDTH = 256, 64  # samples per frame, along and across the direction of travel
MIN_WIDTH_FRACTION, MIN_LENGTH_FRACTION = 0.1, 0.05  # of the frame; smaller objects are debris
MAX_UNOBSERVED_TRAVEL = GRID_LENGTH / 3  # during lost frames, in samples

PART_CUT_OFF = Reason(
    ReasonCode.PART_CUT_OFF,
    "part cut off: no frame contained the whole part; check the frame rate and free_run.travel",
)
ENTRY_NOT_OBSERVED = Reason(
    ReasonCode.LOST_FRAME, "lost frame: the part was already past the frame centre when tracking started"
)


@dataclass
class PartSpan:
    """A part's interval along the belt, in samples from 0 (entry side) to `GRID_LENGTH`."""

    trailing_edge: float
    leading_edge: float
    is_emitted: bool = False

    @property
    def has_min_length(self) -> bool:
        return self.leading_edge - self.trailing_edge > MIN_LENGTH_FRACTION * GRID_LENGTH

    @property
    def is_entering(self) -> bool:
        return self.trailing_edge == 0

    @property
    def is_leaving(self) -> bool:
        return self.leading_edge == GRID_LENGTH

    def compute_overlap(self, other: "PartSpan", shift: float) -> float:
        """Return the length of the overlap with `other`, after moving this span forward by `shift`."""
        end = min(self.leading_edge + shift, other.leading_edge)
        return end - max(self.trailing_edge + shift, other.trailing_edge)


class FreeRunAssembler:
    def __init__(self, config: FreeRunConfig) -> None:
        self._config = config
        self._tracks: list[PartSpan] | None = None  # None until the first frame
        self._last_frame_counter = 0
        self._travel_per_frame = 0.0  # in samples
        self._part_count = 0
        self._bad_frames = BadFrameCounter()

    def add_frame(self, frame: Frame) -> list[PartFrame]:
        self._bad_frames.add_frame(frame)
        if frame.image is None:
            return []
        parts = []
        for selection in self._select_parts(frame.counter, frame.image):
            self._part_count += 1
            image, fault = (None, selection) if isinstance(selection, Reason) else (selection, None)
            parts.append(PartFrame(self._part_count, frame.arrival_time, image, fault))
        return parts

    def _select_parts(self, counter: int, image: np.ndarray) -> list[np.ndarray | Reason]:
        """Return an image or a fault for each part that reaches the frame centre or is lost."""
        elapsed_frames, self._last_frame_counter = counter - self._last_frame_counter, counter
        spans, background = self._detect_spans(image)
        selections: list[np.ndarray | Reason] = []
        travel = elapsed_frames * self._travel_per_frame
        if self._tracks is not None and elapsed_frames > 1 and travel > MAX_UNOBSERVED_TRAVEL:
            message = (
                f"lost frame: the belt moved {travel / GRID_LENGTH:.0%} of the frame during"
                f" {elapsed_frames - 1} lost frames, maximum {MAX_UNOBSERVED_TRAVEL / GRID_LENGTH:.0%}"
            )
            self._tracks, selections = None, [Reason(ReasonCode.LOST_FRAME, message)]
        is_first_frame = self._tracks is None
        selections += [PART_CUT_OFF] * self._update_tracks(spans, elapsed_frames)
        for span in reversed(self._tracks or []):
            centre_offset = (span.trailing_edge + span.leading_edge - GRID_LENGTH) / 2
            is_approaching_centre = centre_offset + self._travel_per_frame / 2 < 0 and not span.is_leaving
            if span.is_emitted or span.is_entering or is_approaching_centre:
                continue
            span.is_emitted = True
            if is_first_frame:  # the previous process may already have emitted this part
                selections.append(ENTRY_NOT_OBSERVED)
            elif span.is_leaving:
                selections.append(PART_CUT_OFF)
            else:
                selections.append(self._mask_neighbours(image, span, spans, background))
        return selections

    def _orient_downward(self, image: np.ndarray) -> np.ndarray:
        """Return a view of `image` in which the belt moves from top to bottom."""
        image = image.swapaxes(0, 1) if self._config.travel in ("left", "right") else image
        return image[::-1] if self._config.travel in ("up", "left") else image

    def _detect_spans(self, image: np.ndarray) -> tuple[list[PartSpan], np.ndarray]:
        """Return the foreground spans, and the background colour estimated at both sides of the belt."""
        is_horizontal = self._config.travel in ("left", "right")
        size = (GRID_LENGTH, GRID_WIDTH) if is_horizontal else (GRID_WIDTH, GRID_LENGTH)
        grid = np.atleast_3d(self._orient_downward(cv2.resize(image, size)))
        background = estimate_background_colour(grid[::8, :: GRID_WIDTH - 1]).astype(image.dtype)
        margin = self._config.contrast * np.iinfo(image.dtype).max
        foreground = np.zeros(grid.shape[:2], bool)
        for channel, level in enumerate(background.tolist()):
            foreground |= (grid[..., channel] > level + margin) | (grid[..., channel] < level - margin)
        occupied_rows = np.zeros(GRID_LENGTH + 2, bool)
        occupied_rows[1:-1] = foreground.sum(axis=1) > MIN_WIDTH_FRACTION * GRID_WIDTH
        occupied_rows[1:-1] |= occupied_rows[:-2] & occupied_rows[2:]  # a crack must not split a part
        edges = np.flatnonzero(occupied_rows[1:] != occupied_rows[:-1]).reshape(-1, 2).tolist()
        spans = [PartSpan(trailing_edge, leading_edge) for trailing_edge, leading_edge in edges]
        return [
            span for span in spans if span.has_min_length or span.is_entering or span.is_leaving
        ], background

    def _update_tracks(self, spans: list[PartSpan], elapsed_frames: int) -> int:
        """Match `spans` to the previous tracks. Return the number of tracks that ended unemitted."""
        unmatched_tracks, self._tracks = self._tracks or [], []
        shifts = [
            end - start
            for track, span in product(unmatched_tracks, spans)
            for start, end in (
                (track.trailing_edge, span.trailing_edge),
                (track.leading_edge, span.leading_edge),
            )
            if not {start, end} & {0, GRID_LENGTH} and end - start > -GRID_LENGTH / 8
        ]
        expected_shift = self._travel_per_frame * elapsed_frames
        shift = min(shifts, key=lambda candidate: abs(candidate - expected_shift), default=expected_shift)
        self._travel_per_frame = max(0, shift / elapsed_frames)
        for span in spans:
            match = max(unmatched_tracks, key=lambda track: track.compute_overlap(span, shift), default=None)
            if match and match.compute_overlap(span, shift) > 0:
                unmatched_tracks.remove(match)
                span.is_emitted = match.is_emitted
            elif not span.has_min_length:
                continue
            self._tracks.append(span)
        return sum(track.has_min_length and not track.is_emitted for track in unmatched_tracks)

    def _mask_neighbours(
        self, image: np.ndarray, span: PartSpan, spans: list[PartSpan], background: np.ndarray
    ) -> np.ndarray:
        """Fill all parts but `span` with `background`, so that localisation cannot select a neighbour."""
        if len(spans) == 1:
            return image
        image = image.copy()
        view = self._orient_downward(image)
        half_scale = len(view) / GRID_LENGTH / 2
        for other in spans:
            if other.leading_edge < span.trailing_edge:
                view[: round((other.leading_edge + span.trailing_edge) * half_scale)] = background
            elif other.trailing_edge > span.leading_edge:
                view[round((span.leading_edge + other.trailing_edge) * half_scale) :] = background
        return image
