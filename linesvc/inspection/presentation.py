"""The orientation and brightness of the training parts, which a recipe may require."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from linesvc.config.rules import DefectRules
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason, ReasonCode
from linesvc.vision.fingerprint import SAME_FACE_SIMILARITY, compute_fingerprint, compute_similarity


@dataclass(frozen=True)
class PresentationReference:
    type_key: ClassVar[str] = "presentation_reference"
    schema_version: ClassVar[int] = 1

    fingerprints: np.ndarray
    orientations: list[int]  # the values of `classify_orientation` in the training set
    level: float  # median brightness, as a fraction of full scale

    def find_violation(self, part: PartImage, rules: DefectRules) -> Reason | None:
        change = part.surface.level / self.level - 1
        if rules.light_tolerance and abs(change) > rules.light_tolerance:
            direction = "brighter" if change > 0 else "darker"
            return Reason(
                ReasonCode.BRIGHTNESS_OUT_OF_TOLERANCE,
                f"{abs(change):.0%} {direction} than taught, tolerance {rules.light_tolerance:.0%}",
            )
        if rules.turn == "as_taught" and self._is_rotated(part):
            return Reason(ReasonCode.WRONG_ORIENTATION, "turned")
        return None

    def _is_rotated(self, part: PartImage) -> bool:
        similarities = compute_similarity(compute_fingerprint(part.grey)[None], self.fingerprints).max(
            axis=(1, 2)
        )
        if similarities.max() > SAME_FACE_SIMILARITY:
            return bool(similarities[0] < similarities.max() - 0.15)
        return classify_orientation(part.grey, part.surface.rotation_quarters) not in self.orientations


def classify_orientation(grey: np.ndarray, rotation_quarters: int) -> int:
    """Return 0 or 1 for the axis of the long side; on a square face, 2 or 3 for that of the texture."""
    aspect_ratio = grey.shape[1] / grey.shape[0]
    return int(aspect_ratio > 1) if abs(aspect_ratio - 1) > 0.05 else 2 + rotation_quarters % 2
