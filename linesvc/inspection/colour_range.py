"""The colours of a product's good parts, and the test for a part of another product."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import cv2
import numpy as np

from linesvc.config.shade import Lab
from linesvc.preprocessing.part_colour import convert_to_bgr, convert_to_lab
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason, ReasonCode
from linesvc.vision.ciede2000 import ciede2000
from linesvc.vision.contour_fit import downsample_frame

LIGHT_GAINS = np.geomspace(0.85, 1 / 0.85, 21)  # a day's change in the illumination
BELT_GAIN_TOLERANCE = 0.06
MIN_BELT_LEVEL = 15  # a darker belt says nothing about the light
# In CIEDE2000, from the nearest training colour: as measured, and under the light that explains it best.
MIN_DISTANCE_LIMIT = 5.0
MIN_RESIDUAL_LIMIT = 0.8
RESIDUAL_LIGHTNESS_WEIGHT = 0.5  # good parts differ more in lightness than in hue
RESIDUAL_SPREAD_RATIO = 0.35
# Assumed for a model that stores only its reference colour.
RELEASED_GAIN_RANGE = 0.95
MIN_RELEASED_SPREAD = 4.8


@dataclass(frozen=True)
class ColourRange:
    type_key: ClassVar[str] = "colour_range"
    schema_version: ClassVar[int] = 1

    colours: np.ndarray  # CIELAB, a row per training part
    spread: float  # the distance from the median within which 90% of them lie

    @classmethod
    def from_colours(cls, colours: np.ndarray, keeps_outliers: bool = False) -> Self:
        """A few odd parts among the good ones are left out, so that their product does not pass."""
        median = np.median(colours, axis=0).tolist()
        distances = np.array([ciede2000(median, colour) for colour in colours])
        is_typical = keeps_outliers | (distances <= max(MIN_DISTANCE_LIMIT, 5 * np.quantile(distances, 0.75)))
        return cls(colours[is_typical], float(np.quantile(distances[is_typical], 0.9)))

    @classmethod
    def from_darkest_level(cls, reference: Lab, min_level: float) -> Self:
        """Estimate the range from the reference colour and the level of the darkest training part."""
        bgr = convert_to_bgr(np.array(reference))
        ratio = np.clip(min_level / max(bgr.max(), 1), 0.05, RELEASED_GAIN_RANGE)
        estimate = cls.from_colours(convert_to_lab(np.geomspace(ratio, 1 / ratio, 21)[:, None] * bgr))
        return cls(estimate.colours, max(estimate.spread, MIN_RELEASED_SPREAD))

    def find_violation(self, part: PartImage, colour: Lab, is_light_corrected: bool) -> Reason | None:
        distance = _find_least_distance(self.colours, colour)
        if distance <= (limit := max(MIN_DISTANCE_LIMIT, self.spread)):
            return None
        residual_limit = max(MIN_RESIDUAL_LIMIT, RESIDUAL_SPREAD_RATIO * self.spread)
        if not is_light_corrected:
            relit_colours = self._relit_colours[_select_plausible_gains(part)].reshape(-1, 3)
            if _find_least_distance(relit_colours, colour, RESIDUAL_LIGHTNESS_WEIGHT) <= residual_limit:
                return None
        return Reason(
            ReasonCode.FOREIGN_COLOUR,
            f"wrong colour: {distance:.1f} from the nearest training part, maximum {limit:.1f}, "
            "and a change of light does not explain it",
        )

    @cached_property
    def _relit_colours(self) -> np.ndarray:
        return convert_to_lab(LIGHT_GAINS[:, None, None] * convert_to_bgr(self.colours))


def _select_plausible_gains(part: PartImage) -> np.ndarray:
    """Return a mask of LIGHT_GAINS. A change of light changes a plain belt too."""
    belt = part.background
    if belt is None or not belt.is_plain or belt.low.mean() < MIN_BELT_LEVEL:
        return np.ones(len(LIGHT_GAINS), bool)
    thumbnail, stride = downsample_frame(part.image)
    is_belt = belt.compute_distances(thumbnail, stride) <= belt.threshold
    gain = sum(cv2.mean(thumbnail, is_belt.view(np.uint8))) / belt.low.sum()
    return np.abs(LIGHT_GAINS - (1 + gain) / 2) <= abs(gain - 1) / 2 + BELT_GAIN_TOLERANCE


def _find_least_distance(colours: np.ndarray, colour: Lab, lightness_weight: float = 1) -> float:
    """CIEDE2000 is evaluated only for the nearest colours by Euclidean distance."""
    offsets = (colours - colour) * (lightness_weight, 1, 1)
    nearest = colour + offsets[np.square(offsets).sum(axis=1).argsort()[:8]]
    return min(ciede2000(candidate, colour) for candidate in nearest.tolist())
