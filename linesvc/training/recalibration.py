"""Recalibration of a trained model's threshold, from parts that the line has inspected."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from linesvc.errors import DatasetError, ModelError
from linesvc.inspection.detector import Detector
from linesvc.inspection.inspector import Inspector
from linesvc.models.feature_extraction import extract_features
from linesvc.parallel import Progress, ignore_progress, limit_library_threads
from linesvc.postprocessing.threshold import find_outliers, fit_threshold, impute_truncated_scores
from linesvc.preprocessing.part_image import PartImage
from linesvc.samples import Sample
from linesvc.training.detectability import measure_detectability
from linesvc.training.trainer import DEFAULT_FALSE_REJECT_RATE, TrainingResult

MIN_GOOD_PART_COUNT = 30


def recalibrate_threshold(
    inspector: Inspector,
    samples: Sequence[Sample],
    progress: Progress = ignore_progress,
    *,
    false_reject_rate: float | None = None,
    passed_only: bool = False,
) -> TrainingResult:
    """Return `inspector` with a threshold for `false_reject_rate`, by default the one it was trained for.

    The good `samples` must be a random sample that training did not see. With `passed_only` they were drawn
    from the parts that `inspector` passed, so that the scores above its threshold are missing.
    """
    detector = inspector.detector
    if not isinstance(detector, Detector):
        raise ModelError(
            f"a model of method {inspector.method!r} without a score threshold cannot be recalibrated"
        )
    false_reject_rate = false_reject_rate or inspector.false_reject_rate or DEFAULT_FALSE_REJECT_RATE
    samples = [item for item in samples if item.is_defective or (item.is_good and item.use_for_calibration)]
    _check_good_count(samples)
    with limit_library_threads():
        score_part = partial(_compute_score, detector)
        samples, values = extract_features(score_part, samples, inspector.localizer, "Scoring", progress)
        _check_good_count(samples)
        scores, is_good = np.array(values), np.array([sample.is_good for sample in samples])
        good_scores, defect_scores = scores[is_good], scores[~is_good]
        inlier_scores = good_scores[~find_outliers(good_scores, np.arange(len(good_scores)))]
        if passed_only:
            inlier_scores = impute_truncated_scores(inlier_scores, detector.threshold)
        threshold = fit_threshold(
            inlier_scores, np.arange(len(inlier_scores)), false_reject_rate, defect_scores
        )
        inspector = replace(inspector.with_threshold(threshold), false_reject_rate=false_reject_rate)
        inspector, detectability_notes = measure_detectability(inspector, samples, progress)
    notes = [
        f"The threshold moves from {detector.threshold:.2f} to {threshold:.2f}, for "
        f"{100 * false_reject_rate:g}% false rejects."
    ] + [
        f"Of {len(group)} {name} parts, {(group > threshold).sum()} are over it, and "
        f"{(group > detector.threshold).sum()} were before."
        for name, group in (("good", good_scores), ("defective", defect_scores))
        if len(group)
    ]
    outlier_paths = [samples[i].path for i in np.argsort(-scores) if is_good[i] and scores[i] > threshold]
    return TrainingResult(inspector, notes + detectability_notes, outlier_paths)


def _check_good_count(samples: Sequence[Sample]) -> None:
    if (count := sum(sample.is_good for sample in samples)) < MIN_GOOD_PART_COUNT:
        raise DatasetError(
            f"recalibration needs {MIN_GOOD_PART_COUNT} randomly sampled good parts that the model can "
            f"inspect, and has {count}"
        )


def _compute_score(detector: Detector, part: PartImage) -> float:
    return detector.score_part(part).score
