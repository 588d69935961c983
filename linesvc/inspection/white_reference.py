"""The frame's illumination, measured on a white patch beside the part."""

from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np

from linesvc.config.shade import WhiteReference
from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.preprocessing.part_colour import convert_to_bgr
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import ReasonCode
from linesvc.vision.contour_fit import get_full_scale

MAX_CELL_COUNT = 16  # per side of the patch; averaging over cells removes the sensor's noise
MIN_CELL_SIZE_PX = 3
MAX_CELL_DEVIATION = 0.08  # from the patch's median
MAX_SOILED_FRACTION = 0.03  # of the cells
LEVEL_RANGE = (100, 252)  # of a usable patch, in 8-bit levels
GAIN_RANGE = (0.78, 1.28)  # beyond it, the patch or the lamp has failed
MAX_COLOUR_CAST = 1.22  # the ratio between the gains of two channels


@dataclass(frozen=True)
class TrainingScene:
    """The median of the training frames, from which any white patch's nominal colour can be read."""

    type_key: ClassVar[str] = "training_scene"
    schema_version: ClassVar[int] = 1

    thumbnail: np.ndarray
    stride: int

    def get_colour(self, box: tuple[int, int, int, int]) -> np.ndarray | None:
        x0, y0, x1, y1 = (-(-side // self.stride) for side in box)
        pixels = np.atleast_3d(self.thumbnail)[y0:y1, x0:x1]
        return np.median(pixels, axis=(0, 1)) if pixels.size else None


def measure_gains(part: PartImage, reference: WhiteReference, scene: TrainingScene | None) -> np.ndarray:
    """Return the illumination relative to nominal, per channel, or raise `InvalidFrameError`."""
    levels = _measure_patch(part, reference.box)
    nominal = scene.get_colour(reference.box) if scene else None
    if reference.colour:
        nominal = convert_to_bgr(np.array(reference.colour))[: len(levels)]
    if nominal is None or nominal.max() < LEVEL_RANGE[0]:
        raise _make_error(f"the training images show no white at {list(reference.box)}: set its `colour`")
    gains = levels / np.maximum(nominal, 1)
    if not GAIN_RANGE[0] <= gains.mean() <= GAIN_RANGE[1]:
        raise _make_error(
            f"it has {gains.mean():.0%} of its nominal level, "
            f"expected {GAIN_RANGE[0]:.0%} to {GAIN_RANGE[1]:.0%}"
        )
    if gains.max() > MAX_COLOUR_CAST * gains.min():
        cast = gains.max() / max(gains.min(), 0.01) - 1
        raise _make_error(f"its colour cast is {cast:.0%}, maximum {MAX_COLOUR_CAST - 1:.0%}")
    return gains


def _measure_patch(part: PartImage, box: tuple[int, int, int, int]) -> np.ndarray:
    """Return the median 8-bit level per channel, if the patch is visible, even and not saturated."""
    x0, y0, x1, y1 = box
    rows, columns = part.image.shape[:2]
    if x1 > columns or y1 > rows:
        raise _make_error(f"its box {list(box)} is outside the frame of {columns} x {rows}")
    if part.rectifier:
        contour = part.rectifier.outline.edge.points.astype(np.float32)
        if any(cv2.pointPolygonTest(contour, (x, y), False) > 0 for x in (x0, x1 - 1) for y in (y0, y1 - 1)):
            raise _make_error("the part covers it")
    cell_counts = [min(MAX_CELL_COUNT, side // MIN_CELL_SIZE_PX) for side in (x1 - x0, y1 - y0)]
    cells = cv2.resize(part.image[y0:y1, x0:x1].astype(np.float32), cell_counts, interpolation=cv2.INTER_AREA)
    cells = cells.reshape(cell_counts[0] * cell_counts[1], -1) * (255 / get_full_scale(part.image))
    levels = np.median(cells, axis=0)
    if levels.max() > LEVEL_RANGE[1]:
        raise _make_error(f"it is saturated: level {levels.max():.0f}, maximum {LEVEL_RANGE[1]}")
    soiled_fraction = np.mean((np.abs(cells - levels) > MAX_CELL_DEVIATION * levels).any(axis=1))
    if soiled_fraction > MAX_SOILED_FRACTION:
        raise _make_error(
            f"{soiled_fraction:.0%} of it is soiled or covered, maximum {MAX_SOILED_FRACTION:.0%}"
        )
    return levels


def _make_error(detail: str) -> InvalidFrameError:
    return InvalidFrameError(ReasonCode.WHITE_REFERENCE_INVALID, f"invalid white reference: {detail}")
