"""A part's dimensions, its calibre, and the limits on its size and shape."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from linesvc.config.rules import Rules
from linesvc.config.size import SizeRules
from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.preprocessing.part_geometry import SizeLimits, fit_part_edges
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import Dimensions, InspectionResult
from linesvc.vision.dimensions import PartSize, PointMap

CORNER_INSET_MM = 5.0  # ISO 10545-2 measures this far from the corners


def update_dimensions(
    part: PartImage, rules: Rules, result: InspectionResult, limits: SizeLimits | None
) -> None:
    """Set `dimensions` and `calibre`, and reject a passing part that violates `rules.size` or `limits`."""
    map_to_plane = _get_plane_map(part, rules)
    if map_to_plane is None and rules.size.needs_scale:
        raise InvalidFrameError(ReasonCode.SCALE_MISSING, "`size` has limits in mm, and there is no scale")
    if map_to_plane is None and limits is None:
        return
    if (edges := part.get_cached(fit_part_edges)) is None:
        if result.verdict == "pass" and (rules.size.needs_scale or limits):
            raise InvalidFrameError(
                ReasonCode.OUTLINE_NOT_FOUND,
                "the size cannot be measured: the part's edge must be visible against the belt all around",
            )
        return
    reasons: list[Reason] = []
    if map_to_plane:
        size = edges.measure_size(map_to_plane, CORNER_INSET_MM)
        result.dimensions = dimensions = Dimensions(
            length_mm=round(size.length, 3),
            width_mm=round(size.width, 3),
            straightness_mm=round(size.straightness, 3),
            rectangularity_mm=size.rectangularity and round(size.rectangularity, 3),
        )
        result.calibre = classify_calibre(dimensions, rules.size)
        reasons += find_tolerance_violations(dimensions, rules.size)
    if limits:
        reasons += _find_limit_violations(edges.measure_size(), limits, rules.size)
    if reasons and result.verdict == "pass":
        result.verdict = "reject"
        result.set_reason(reasons[0])


def classify_calibre(dimensions: Dimensions, rules: SizeRules) -> int | None:
    """Return the first class, 1-based, that holds the length."""
    numbered = enumerate(rules.calibres, 1)
    return next((number for number, c in numbered if c.min_mm <= dimensions.length_mm <= c.max_mm), None)


def find_tolerance_violations(dimensions: Dimensions, rules: SizeRules) -> Iterator[Reason]:
    if rules.nominal_mm and rules.tolerance_mm:
        measured = {"width": dimensions.width_mm, "length": dimensions.length_mm}
        for (name, value), nominal in zip(measured.items(), sorted(rules.nominal_mm), strict=True):
            if abs(value - nominal) > rules.tolerance_mm:
                yield Reason(
                    ReasonCode.SIZE_OUT_OF_TOLERANCE,
                    f"wrong size: {name} {value:.2f} mm, expected {nominal:g} +/- {rules.tolerance_mm:g}",
                )
    if rules.calibres and classify_calibre(dimensions, rules) is None:
        message = f"wrong size: length {dimensions.length_mm:.2f} mm is in no calibre class"
        yield Reason(ReasonCode.SIZE_OUT_OF_TOLERANCE, message)
    for name, deviation, limit in (
        ("straightness", dimensions.straightness_mm, rules.straightness_mm),
        ("rectangularity", dimensions.rectangularity_mm, rules.rectangularity_mm),
    ):
        if limit and deviation is None:
            raise InvalidFrameError(ReasonCode.INVALID_RULES, f"size.{name}_mm needs a four-sided part")
        if limit and deviation and deviation > limit:
            message = f"wrong shape: {name} {deviation:.2f} mm, maximum {limit:g}"
            yield Reason(ReasonCode.SHAPE_OUT_OF_TOLERANCE, message)


def _find_limit_violations(size: PartSize, limits: SizeLimits, rules: SizeRules) -> Iterator[Reason]:
    """Each tolerance in `rules` replaces the learnt limit on its quantity."""
    ranges = [("length", size.length, limits.length_range), ("width", size.width, limits.width_range)]
    for name, value, (low, high) in [] if rules.tolerance_mm else ranges:
        if not low <= value <= high:
            yield Reason(
                ReasonCode.SIZE_OUT_OF_TOLERANCE,
                f"wrong size: {name} {value:.1f} px, expected {low:.1f} to {high:.1f} as in training",
            )
    if not rules.straightness_mm and size.straightness > limits.max_straightness:
        yield Reason(
            ReasonCode.SHAPE_OUT_OF_TOLERANCE,
            f"wrong shape: straightness {size.straightness:.1f} px, "
            f"maximum {limits.max_straightness:.1f} as in training",
        )


def _get_plane_map(part: PartImage, rules: Rules) -> PointMap | None:
    if (calibration := rules.calibration) is None:
        return partial(np.multiply, rules.mm_per_pixel) if rules.mm_per_pixel else None
    if (columns := part.image.shape[1]) != calibration.frame_width:
        raise InvalidFrameError(
            ReasonCode.FRAME_SIZE_MISMATCH,
            f"other camera geometry: {columns} columns, and the calibration is for {calibration.frame_width}",
        )
    return calibration.map_to_plane
