"""Measurement of what a trained model can see, by planting defects on good parts."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linesvc.config.rules import Rules
from linesvc.errors import DatasetError
from linesvc.inspection.detection_limits import DetectionLimit, ProbeKind
from linesvc.inspection.detector import Detector
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import Progress, parallel_map
from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.preprocessing.part_image import PartImage
from linesvc.results import InspectionResult
from linesvc.samples import Sample
from linesvc.training.optics_guard import fit_optics_guard
from linesvc.training.planted_defects import plant_defect

PROBE_PART_COUNT = 8
# Steps of about 30%.
CONTRASTS = (
    0.01,
    0.015,
    0.02,
    0.03,
    0.04,
    0.05,
    0.07,
    0.09,
    0.12,
    0.16,
    0.2,
    0.26,
    0.34,
    0.44,
    0.56,
    0.7,
    0.85,
)
CHIP_SIZES_PX = (4, 5, 6, 8, 10, 13, 17, 22, 28, 36, 48)
PROBES: tuple[tuple[ProbeKind, float], ...] = (("spot", 3), ("spot", 8), ("line", 1), ("stain", 30))
GROSS_DEFECT_FRACTION = 0.12  # of the face's shorter side


@dataclass(frozen=True)
class DetectionTester:
    """Runs the detector alone on modified frames of good parts that it passes."""

    inspector: Inspector
    parts: list[PartImage]

    def is_rejected(self, image: np.ndarray) -> bool:
        part = _localize_frame(self.inspector, image)
        return part is None or _detect_defects(self.inspector, part).verdict == "reject"

    def detects_defect(self, kind: ProbeKind, size_px: float, contrast: float, index: int) -> bool:
        return self.is_rejected(
            plant_defect(self.parts[index % len(self.parts)], kind, size_px, contrast, index)
        )


def measure_detectability(
    inspector: Inspector, samples: Sequence[Sample], progress: Progress, mm_per_pixel: float | None = None
) -> tuple[Inspector, list[str]]:
    """Return the model with its detection limits and its optics guard, and notes. Refuse a useless model."""
    good = [sample for sample in samples if not sample.is_defective]
    limits: list[DetectionLimit] = []
    prober = None
    if isinstance(inspector.detector, Detector) and good:
        prober = DetectionTester(inspector, _select_passing_parts(inspector, good))
        _check_gross_defects(prober)
        probes = [*PROBES, ("chip", 0)] if prober.parts[0].rectifier else PROBES
        limits = list(parallel_map(partial(_find_limit, prober), probes, "Planting defects", progress))
    notes = [
        f"It detected, planted on each of {PROBE_PART_COUNT} good parts: "
        f"{'; '.join(limit.describe(mm_per_pixel) for limit in limits)}. Smaller or fainter ones may pass."
    ] * bool(limits)
    # The finest defects that the model is trusted to detect.
    test_frames = [
        plant_defect(prober.parts[index], limit.kind, limit.size_px, min(1.15 * limit.contrast, 0.9), index)
        for limit in limits
        if prober and limit.is_detected and limit.contrast and limit.size_px <= 3
        for index in range(min(2, len(prober.parts)))
    ]
    is_rejected = prober.is_rejected if prober else None
    guard, guard_notes = fit_optics_guard(
        inspector.localizer, good or samples, test_frames, is_rejected, progress
    )
    return replace(inspector, detection_limits=tuple(limits), optics_guard=guard), notes + guard_notes


def _localize_frame(inspector: Inspector, image: np.ndarray) -> PartImage | None:
    try:
        return inspector.localizer.localize_part(image)
    except InvalidFrameError:
        return None


def _detect_defects(inspector: Inspector, part: PartImage) -> InspectionResult:
    assert inspector.detector
    inspector.detector.update_result(part, Rules(), result := InspectionResult(verdict="pass"))
    return result


def _select_passing_parts(inspector: Inspector, good: Sequence[Sample]) -> list[PartImage]:
    parts, failures = [], []
    for sample in good[: 2 * PROBE_PART_COUNT]:
        try:
            result = _detect_defects(
                inspector, part := inspector.localizer.localize_part(sample.load_image())
            )
        except InvalidFrameError as error:
            failures.append(f"{sample.path} ({error})")
            continue
        if result.verdict == "reject":
            failures.append(f"{sample.path} ({result.reason})")
            continue
        parts.append(part.with_image(part.image))
        if len(parts) == PROBE_PART_COUNT:
            break
    if len(failures) > len(parts):
        raise DatasetError(
            f"the model would fail {len(failures)} of {len(failures) + len(parts)} good parts, such as "
            f"{failures[0]}. The good parts may be of several products or camera setups, or too few"
        )
    return parts


def _check_gross_defects(prober: DetectionTester) -> None:
    size_px = max(GROSS_DEFECT_FRACTION * min(prober.parts[0].face.shape[:2]), 12)
    trial_count = 4
    missed_count = sum(not prober.detects_defect("spot", size_px, 0.9, index) for index in range(trial_count))
    if missed_count > trial_count / 2:
        raise DatasetError(
            f"the model would pass a spot of {size_px:.0f} px at 90% contrast on {missed_count} of "
            f"{trial_count} good parts (threshold {prober.inspector.threshold:.1f}). The good images "
            "probably include defective parts, other products, or augmented copies: remove those"
        )


def _find_limit(prober: DetectionTester, probe: tuple[ProbeKind, float]) -> DetectionLimit:
    kind, size_px = probe
    if kind == "chip":
        size, is_detected = _search_min_detected_value(
            CHIP_SIZES_PX, lambda size, index: prober.detects_defect(kind, size, 1, index)
        )
        return DetectionLimit(kind, size, None, is_detected)
    contrast, is_detected = _search_min_detected_value(
        CONTRASTS, partial(prober.detects_defect, kind, size_px)
    )
    return DetectionLimit(kind, size_px, contrast, is_detected)


def _search_min_detected_value(
    levels: Sequence[float], is_detected: Callable[[float, int], bool]
) -> tuple[float, bool]:
    """Return the lowest level that every trial detects. The first trial bisects; the others raise it."""
    level_index = bisect_left(levels, True, key=lambda level: is_detected(level, 0))
    for trial in range(1, PROBE_PART_COUNT):
        while level_index < len(levels) and not is_detected(levels[level_index], trial):
            level_index += 1
    return levels[min(level_index, len(levels) - 1)], level_index < len(levels)
