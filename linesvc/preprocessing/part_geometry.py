"""The chips and the dimensions of a localised part."""

from dataclasses import dataclass
from typing import ClassVar

from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.dimensions import QuadEdges, TemplateEdges, fit_edges
from linesvc.vision.notches import Chip, measure_chips

EDGE_CONTRAST_RATIO = 0.7  # of the background's threshold; a defocused edge is still rising on its plateaus


@dataclass(frozen=True)
class SizeLimits:
    """Beyond these, in pixels, a part is clearly unlike the training set."""

    type_key: ClassVar[str] = "size_limits"
    schema_version: ClassVar[int] = 1

    length_range: tuple[float, float]
    width_range: tuple[float, float]
    max_straightness: float


def find_chips(part: PartImage) -> list[Chip]:
    """Return the chips and broken corners of the part's outline, deepest first."""
    if part.rectifier is None or part.background is None:
        return []
    return measure_chips(part.image, part.background, part.rectifier.outline)


def fit_part_edges(part: PartImage) -> QuadEdges | TemplateEdges | None:
    """Return None if the part has no outline, or too little of it is visible."""
    if part.rectifier is None or part.background is None:
        return None
    return fit_edges(part.image, part.rectifier.outline, EDGE_CONTRAST_RATIO * part.background.threshold)
