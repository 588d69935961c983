"""The repeatability of the dimensions over passes of one part, compared with the tolerances."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from linesvc.config.size import SizeRules
from linesvc.errors import DatasetError
from linesvc.results import Dimensions

MIN_PASS_COUNT = 5
CONFIDENCE = 0.9  # of the upper bound on the standard deviation, so that few passes cannot flatter
MAX_PRECISION_TO_TOLERANCE = 0.3


class Repeatability(NamedTuple):
    quantity: str  # a field of `Dimensions`
    mean_mm: float
    standard_deviation_mm: float
    range_mm: float
    precision_to_tolerance: float | None  # six standard deviations over the tolerance's full width

    @property
    def is_sufficient(self) -> bool:
        return (self.precision_to_tolerance or 0) <= MAX_PRECISION_TO_TOLERANCE


def measure_repeatability(passes: Sequence[Dimensions], rules: SizeRules) -> list[Repeatability]:
    if len(passes) < MIN_PASS_COUNT:
        raise DatasetError(f"repeatability needs at least {MIN_PASS_COUNT} passes, got {len(passes)}")
    if all(dimensions == passes[0] for dimensions in passes):
        raise DatasetError("all passes give identical dimensions: capture each pass separately")
    size_width = 2 * (rules.tolerance_mm or np.inf)
    tolerance_widths = {
        "length_mm": min([size_width, *(calibre.max_mm - calibre.min_mm for calibre in rules.calibres)]),
        "width_mm": size_width,
        "straightness_mm": 2 * (rules.straightness_mm or np.inf),
        "rectangularity_mm": 2 * (rules.rectangularity_mm or np.inf),
    }
    bound_factor = np.sqrt((len(passes) - 1) / chdtri(len(passes) - 1, CONFIDENCE))
    rows = []
    for quantity, tolerance_width in tolerance_widths.items():
        values = [getattr(dimensions, quantity) for dimensions in passes]
        if None not in values:
            deviation = float(np.std(values, ddof=1))
            ratio = (
                float(6 * bound_factor * deviation / tolerance_width) if tolerance_width < np.inf else None
            )
            rows.append(
                Repeatability(quantity, float(np.mean(values)), deviation, float(np.ptp(values)), ratio)
            )
    return rows
