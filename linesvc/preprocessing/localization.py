"""Localisation of the part in a frame."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import cv2
import numpy as np

from linesvc.preprocessing.frame_validation import MIN_SIDE_PX, Exposure, FrameLimits, InvalidFrameError
from linesvc.preprocessing.part_geometry import SizeLimits
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import ReasonCode
from linesvc.vision.background import measure_border_level
from linesvc.vision.background_map import Background
from linesvc.vision.contour_fit import downsample_frame, find_blobs, fit_outline, merge_blobs
from linesvc.vision.notches import hide_bars
from linesvc.vision.outline import Outline, compute_border_margin
from linesvc.vision.rectification import Rectifier
from linesvc.vision.shape_template import ShapeTemplate

MAX_DEBRIS_AREA_RATIO = 0.08  # of the largest blob; a larger second blob is another part
MAX_PART_AREA_RATIO = 1.3  # of `BackgroundModel.part_area`
MERGED_AREA_RATIOS = (0.6, 1.1)  # of `BackgroundModel.part_area`: pieces that together are one part
GAIN_RANGE = (0.6, 1.5)  # of the illumination, within which the background follows it
MIN_VISIBLE_FRACTION = 0.3  # of each side
MIN_TEMPLATE_INLIER_FRACTION = 0.4


@dataclass(frozen=True)
class BackgroundPattern:
    """A background that is not of one colour. The fields are those of `Background`."""

    type_key: ClassVar[str] = "background_pattern"
    schema_version: ClassVar[int] = 1

    low: np.ndarray
    high: np.ndarray
    is_two_tone: bool = False
    ambiguous: np.ndarray | None = None


@dataclass(frozen=True)
class BackgroundModel:
    type_key: ClassVar[str] = "background"
    schema_version: ClassVar[int] = 1

    colour: np.ndarray  # one 8-bit level per channel
    threshold: float  # a pixel further than this from the background belongs to the part
    part_area: float = 0.0  # of a large training part, in pixels; 0 accepts any
    allows_cut_off: bool = False  # the training parts extended beyond the frame too
    stride: int | None = None  # of the thumbnail and of `pattern`; None: by the frame's size
    pattern: BackgroundPattern | None = None  # replaces `colour`
    border_level: np.ndarray | None = (
        None  # under nominal light; None if the background is too dark to follow
    )
    template: ShapeTemplate | None = None  # None for a four-sided part
    hides_bars: bool = False

    def get_background(self, thumbnail: np.ndarray) -> Background:
        """Return the background under the illumination of `thumbnail`."""
        if self.border_level is None:
            return self._nominal_background
        gain = np.clip(measure_border_level(thumbnail) / self.border_level, *GAIN_RANGE)
        return replace(self._nominal_background, gain=tuple(gain.tolist()))

    def find_part(
        self, image: np.ndarray, thumbnail: np.ndarray, stride: int
    ) -> tuple[PartImage, np.ndarray]:
        """Return the part in `image`, and its mask in `thumbnail`."""
        background = self.get_background(thumbnail)
        blob = self._select_blob(background.compute_distances(thumbnail, stride) > self.threshold, stride)
        outline = self._fit_outline(image, blob, stride, background)
        if not self.allows_cut_off and outline.is_cut_off:
            raise InvalidFrameError(ReasonCode.PART_CUT_OFF, "part cut off by the frame")
        (width, height), area = outline.size, cv2.contourArea(blob) * stride**2
        if min(width, height) < MIN_SIDE_PX or not 0.5 < width * height / area < (6 if self.template else 3):
            raise _make_outline_error(f"fitted {width:.0f} x {height:.0f} px to an area of {area:.0f} px")
        if self.hides_bars:
            outline = hide_bars(image, background, outline)
        margin = self.template.border_margin if self.template else compute_border_margin(max(outline.size))
        part = PartImage(image, Rectifier(outline, margin), background=background)
        return part, cv2.fillPoly(np.zeros(thumbnail.shape[:2], np.uint8), [blob], 1)

    @cached_property
    def _nominal_background(self) -> Background:
        if (pattern := self.pattern) is None:
            return Background.from_colour(self.colour, self.threshold)
        low, high = pattern.low.astype(np.float32), pattern.high.astype(np.float32)
        return Background(
            low, high, self.threshold, self.stride or 1, pattern.is_two_tone, ambiguous=pattern.ambiguous
        )

    def _select_blob(self, mask: np.ndarray, stride: int) -> np.ndarray:
        blobs, expected_area = find_blobs(mask), self.part_area / stride**2
        if len(blobs) > 1 and cv2.contourArea(blobs[0]) < 0.97 * expected_area:
            min_ratio, max_ratio = MERGED_AREA_RATIOS
            blobs = merge_blobs(blobs, mask.shape, (min_ratio * expected_area, max_ratio * expected_area))
        area, second_area, *_ = [cv2.contourArea(blob) * stride**2 for blob in blobs[:2]] + [0.0, 0.0]
        if area < (limit := max(0.03 * self.part_area, MIN_SIDE_PX**2)):
            raise InvalidFrameError(
                ReasonCode.NO_PART, f"no part in the frame: largest object {area:.0f} px, minimum {limit:.0f}"
            )
        if second_area > (limit := MAX_DEBRIS_AREA_RATIO * area):
            raise InvalidFrameError(
                ReasonCode.MULTIPLE_PARTS,
                f"more than one part in the frame: second object {second_area:.0f} px, maximum {limit:.0f}",
            )
        if self.part_area and area > (limit := MAX_PART_AREA_RATIO * self.part_area):
            raise InvalidFrameError(
                ReasonCode.PART_TOO_LARGE,
                f"larger than any part taught: area {area:.0f} px, maximum {limit:.0f}; "
                "two parts touch, or the belt is not visible",
            )
        return blobs[0]

    def _fit_outline(
        self, image: np.ndarray, blob: np.ndarray, stride: int, background: Background
    ) -> Outline:
        if self.template:
            outline = self.template.fit_outline(image, blob, stride, background)
            if (fraction := outline.inlier_fraction) < MIN_TEMPLATE_INLIER_FRACTION:
                raise _make_outline_error(
                    f"{fraction:.0%} of the edge fits the trained shape, "
                    f"minimum {MIN_TEMPLATE_INLIER_FRACTION:.0%}"
                )
            return outline
        quad = fit_outline(image, blob, stride, background)
        if background.ambiguous is not None:
            fraction = min(np.mean(~side.is_hidden | side.at_frame_border) for side in quad.sides)
            if fraction < MIN_VISIBLE_FRACTION:
                raise _make_outline_error(
                    f"{fraction:.0%} of one side differs from the belt beside it, "
                    f"minimum {MIN_VISIBLE_FRACTION:.0%}"
                )
        return quad


@dataclass(frozen=True)
class PartLocalizer:
    """Without a background model, the whole frame is the surface."""

    type_key: ClassVar[str] = "localizer"
    schema_version: ClassVar[int] = 1

    limits: FrameLimits = field(default_factory=FrameLimits)
    background: BackgroundModel | None = None
    size_limits: SizeLimits | None = None

    def localize_part(self, image: np.ndarray) -> PartImage:
        """Validate `image` and find its part, or raise `InvalidFrameError`."""
        limits = self.limits
        limits.check_size(*image.shape[:2])
        background_level = float(self.background.colour.max()) if self.background else None
        if limits.is_colour and image.ndim == 2:
            limits.check_illumination(downsample_frame(image)[0], background_level)
            raise InvalidFrameError(
                ReasonCode.COLOUR_MISSING,
                "colour missing: the model was trained in colour and the frame is grey",
            )
        if limits.is_colour is False and image.ndim == 3:
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        thumbnail, stride = downsample_frame(image, self.background.stride if self.background else None)
        if self.background is None:
            limits.check_exposure(Exposure.from_thumbnail(thumbnail))
            return PartImage(image)
        try:
            part, mask = self.background.find_part(image, thumbnail, stride)
        except InvalidFrameError:
            limits.check_illumination(thumbnail, background_level)
            raise
        limits.check_exposure(Exposure.from_thumbnail(thumbnail, mask))
        return part


def _make_outline_error(detail: str) -> InvalidFrameError:
    return InvalidFrameError(ReasonCode.OUTLINE_NOT_FOUND, f"the part's outline cannot be followed: {detail}")
