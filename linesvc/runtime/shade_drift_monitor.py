"""Detects colour drift from the reference. It runs in the line process, so it uses no NumPy."""

from collections import deque
from math import hypot, sqrt
from operator import add, sub
from statistics import median

from linesvc.config.shade import Lab, ShadeRules
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import InspectionResult
from linesvc.vision.ciede2000 import ciede2000

HYSTERESIS_FACTOR = 0.8  # the alarm clears at this fraction of `drift_limit`
# The standard error of a median of n values is this factor * median absolute deviation / sqrt(n).
STANDARD_ERROR_FACTOR = 1.2533 * 1.4826
MIN_Z_SCORE = 4
DIRECTION_NAMES = (("darker", "lighter"), ("greener", "redder"), ("bluer", "yellower"))  # L*, a*, b*


class ShadeDriftMonitor:
    """Monitors one recipe's parts. It only reports drift, and never updates the reference."""

    def __init__(self) -> None:
        self._offsets: deque[Lab] = deque()
        self._alarm: Reason | None = None

    def add_result(self, result: InspectionResult, rules: ShadeRules) -> Reason | None:
        """Return the alarm after this part, or None if there is no drift."""
        if result.lab is None or result.shade_offset is None:
            return self._alarm
        self._offsets.append(result.shade_offset)
        while len(self._offsets) > rules.drift_parts:
            self._offsets.popleft()
        if len(self._offsets) < rules.drift_parts:
            return self._alarm

        axis_offsets = list(zip(*self._offsets, strict=True))
        shift = [median(offsets) for offsets in axis_offsets]
        reference = list(map(sub, result.lab, result.shade_offset))
        distance = ciede2000(reference, list(map(add, reference, shift)))
        if distance <= rules.drift_limit * (HYSTERESIS_FACTOR if self._alarm else 1):
            self._alarm = None
        elif self._alarm or _is_shift_significant(axis_offsets, shift):
            dominant_axis = max(range(3), key=lambda axis: abs(shift[axis]))
            direction = DIRECTION_NAMES[dominant_axis][shift[dominant_axis] > 0]
            self._alarm = Reason(
                ReasonCode.SHADE_DRIFT,
                f"The last {rules.drift_parts} parts are {direction} than the reference, "
                f"by {distance:.1f} (CIEDE2000; the limit is {rules.drift_limit:g}). Run a reference tile: "
                "if it is off too, check the lamps and the lens, and otherwise the process upstream.",
            )
        return self._alarm


def _is_shift_significant(axis_offsets: list[tuple[float, ...]], shift: list[float]) -> bool:
    """Natural stone varies enough for the median to exceed the limit by chance."""
    for offsets, axis_shift in zip(axis_offsets, shift, strict=True):
        deviation = median(abs(offset - axis_shift) for offset in offsets)
        min_shift = MIN_Z_SCORE * STANDARD_ERROR_FACTOR * deviation / sqrt(len(offsets))
        if abs(axis_shift) > max(min_shift, hypot(*shift) / 2):
            return True
    return False
