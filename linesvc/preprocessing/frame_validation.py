"""Checks that a frame's size, channels and exposure are within the range of the training set."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import cv2
import numpy as np

from linesvc.reasons import Reason, ReasonCode

MIN_SIDE_PX = 24
MIN_LEVEL_RATIO = 0.35  # of the darkest training part's level
MIN_CHANNEL_BALANCE_RATIO = 0.3  # of the lowest balance in the training set


class InvalidFrameError(Exception):
    """The frame cannot be inspected, so the verdict is `uninspected`."""

    def __init__(self, code: ReasonCode, message: str) -> None:
        super().__init__(code, message)
        self.reason = Reason(code, message)

    def __str__(self) -> str:
        return self.reason.message


class Exposure(NamedTuple):
    level: float  # the median of the brightest channel, in 8-bit levels
    weakest_level: float  # the median of the darkest channel
    saturated_fraction: float

    @classmethod
    def from_thumbnail(cls, thumbnail: np.ndarray, mask: np.ndarray | None = None) -> "Exposure":
        counts = [cv2.calcHist([plane], [0], mask, [256], [0, 256]).ravel() for plane in cv2.split(thumbnail)]
        cumulative = np.cumsum(counts, axis=1) / max(1, counts[0].sum())
        medians = (cumulative < 0.5).sum(axis=1)
        return cls(float(medians.max()), float(medians.min()), float(1 - cumulative[:, 252].max()))

    @property
    def channel_balance(self) -> float:
        return (self.weakest_level + 1) / (self.level + 1)


@dataclass(frozen=True)
class FrameLimits:
    """The range of the training frames. The defaults accept any frame."""

    type_key: ClassVar[str] = "frame_limits"
    schema_version: ClassVar[int] = 1

    side_ranges: tuple[int, int, int, int] | None = None  # minimum and maximum short side, then long side
    is_colour: bool | None = None
    min_level: float = 0.0
    min_channel_balance: float = 0.0
    max_saturated_fraction: float = 1.0
    line_scan_size: tuple[int, int, int] | None = None  # also accepted: columns, minimum and maximum rows

    def check_size(self, rows: int, columns: int) -> None:
        short, long = sorted((rows, columns))
        if short < MIN_SIDE_PX:
            raise InvalidFrameError(
                ReasonCode.FRAME_TOO_SMALL,
                f"the frame is too small: {columns} x {rows}, minimum side {MIN_SIDE_PX} px",
            )
        if self.side_ranges is None:
            return
        if (size := self.line_scan_size) and columns == size[0] and size[1] <= rows <= size[2]:
            return
        min_short, max_short, min_long, max_long = self.side_ranges
        if not (min_short <= short <= max_short and min_long <= long <= max_long):
            expected = " to ".join(dict.fromkeys((f"{min_long} x {min_short}", f"{max_long} x {max_short}")))
            if size:
                expected += f", or {size[0]} columns and {size[1]} to {size[2]} rows"
            raise InvalidFrameError(
                ReasonCode.FRAME_SIZE_MISMATCH,
                f"other camera geometry: {columns} x {rows}, expected {expected}",
            )

    def check_exposure(self, exposure: Exposure) -> None:
        if exposure.level < MIN_LEVEL_RATIO * self.min_level:
            raise self._make_underexposure_error(exposure)
        limit = min(self.max_saturated_fraction + 0.3, (self.max_saturated_fraction + 1) / 2)
        if exposure.saturated_fraction > limit:
            raise _make_saturation_error(exposure, limit)
        if exposure.channel_balance < (limit := MIN_CHANNEL_BALANCE_RATIO * self.min_channel_balance):
            raise InvalidFrameError(
                ReasonCode.COLOUR_MISSING,
                f"colour missing: one channel is dark, at {exposure.channel_balance:.0%} of the brightest, "
                f"minimum {limit:.0%}",
            )

    def check_illumination(self, thumbnail: np.ndarray, background_level: float | None) -> None:
        """Check the whole frame. A failed lamp also hides the part and its colour, and is the real cause."""
        exposure = Exposure.from_thumbnail(thumbnail)
        background_level = self.min_level if background_level is None else background_level
        if (
            thumbnail.max() < MIN_LEVEL_RATIO * self.min_level
            and np.quantile(thumbnail, 0.05) < MIN_LEVEL_RATIO * background_level
        ):
            raise self._make_underexposure_error(exposure)
        if exposure.saturated_fraction > (limit := 0.9) and background_level < 240:
            raise _make_saturation_error(exposure, limit)

    def _make_underexposure_error(self, exposure: Exposure) -> InvalidFrameError:
        return InvalidFrameError(
            ReasonCode.FRAME_TOO_DARK,
            f"the frame is too dark: median level {exposure.level:.0f}, "
            f"minimum {MIN_LEVEL_RATIO * self.min_level:.0f}",
        )


def _make_saturation_error(exposure: Exposure, limit: float) -> InvalidFrameError:
    return InvalidFrameError(
        ReasonCode.FRAME_OVEREXPOSED,
        f"the frame is blown out: {exposure.saturated_fraction:.0%} saturated, maximum {limit:.0%}",
    )
