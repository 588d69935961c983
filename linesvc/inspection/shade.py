"""A part's mean colour, its distance from the reference colour, and its shade class."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from linesvc.config.rules import Rules
from linesvc.config.shade import Lab, ShadeRules
from linesvc.inspection.colour_range import ColourRange
from linesvc.inspection.white_reference import TrainingScene, measure_gains
from linesvc.preprocessing.part_colour import (
    compute_mean_colour,
    convert_to_bgr,
    convert_to_lab,
    round_colour,
)
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import InspectionResult
from linesvc.vision.ciede2000 import ciede2000

CLASS_LIGHTNESS_OFFSETS = (0, 2, -2, 4, -4)  # of classes 1 to 5, in multiples of the tolerance


@dataclass(frozen=True)
class ShadeClassifier:
    type_key: ClassVar[str] = "shade_classifier"
    schema_version: ClassVar[int] = 1

    reference: tuple[float, float, float]  # the CIELAB median of the good training parts
    colour_range: ColourRange | None = None
    scene: TrainingScene | None = None
    # Format version 1 has no `colour_range`. It is estimated from the darkest training part's level, unless
    # the model has grades, which may differ in colour.
    min_level: float = 255.0
    checks_colour: bool = True

    def update_result(self, part: PartImage, rules: Rules, result: InspectionResult) -> None:
        colour, reference = compute_mean_colour(part), rules.shade.reference or self.reference
        if white_reference := rules.shade.white_reference:
            gains = measure_gains(part, white_reference, self.scene)
            colour = round_colour(convert_to_lab(convert_to_bgr(np.array(colour)) / gains))
        result.lab, result.shade_offset = colour, round_colour(np.subtract(colour, reference))
        result.shade_distance = distance = round(ciede2000(reference, colour), 2)
        result.shade = classify_shade(colour, reference, rules.shade)
        if result.verdict != "pass":
            return
        reason = None
        if (limit := rules.shade.reject_beyond) and distance > limit:
            message = f"off shade: {distance:g} from the reference, and the limit is {limit:g}"
            reason = Reason(ReasonCode.OFF_SHADE, message)
        elif not result.shade and self.checks_colour:
            reason = self._effective_range.find_violation(part, colour, white_reference is not None)
        if reason:
            result.verdict = "reject"
            result.set_reason(reason)

    @cached_property
    def _effective_range(self) -> ColourRange:
        return self.colour_range or ColourRange.from_darkest_level(self.reference, self.min_level)


def classify_shade(colour: Lab, reference: Lab, rules: ShadeRules) -> int:
    """Return the nearest class, 1-based, or 0 if none is within the tolerance."""
    if rules.classes:
        distances = [ciede2000(class_colour, colour) for class_colour in rules.classes]
        return distances.index(min(distances)) + 1 if min(distances) <= rules.tolerance else 0
    # The offset is signed, since lighter and darker tiles at one distance must not share a class.
    lightness, *chroma = reference
    offset = np.sign(colour[0] - lightness) * ciede2000(reference, (colour[0], *chroma)) / rules.tolerance
    if ciede2000((colour[0], *chroma), colour) > rules.tolerance:
        return 0
    return next(
        (number for number, centre in enumerate(CLASS_LIGHTNESS_OFFSETS, 1) if abs(offset - centre) <= 1), 0
    )
