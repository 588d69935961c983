"""Fitting of the defect classifier, on the trained detector's own detections."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np

from linesvc.inspection.detector import Detector
from linesvc.models.ground_truth import GroundTruth
from linesvc.models.trainer import TrainingPart
from linesvc.parallel import Progress, parallel_map
from linesvc.postprocessing.defect_classifier import KnnDefectClassifier, compute_descriptor
from linesvc.postprocessing.segmentation import segment_defects

MAX_PARTS_PER_KIND = 60
MAX_DETECTIONS_PER_PART = 30


def fit_defect_classifier(
    detector: Detector, defective: Sequence[TrainingPart], progress: Progress
) -> KnnDefectClassifier | None:
    parts: list[TrainingPart] = []
    for kind in detector.kinds:
        parts += islice((part for part in defective if part.sample.label == kind), MAX_PARTS_PER_KIND)
    descriptors = list(
        parallel_map(partial(_describe_detections, detector), parts, "Fitting defect kinds", progress)
    )
    kinds = [str(part.sample.label) for part, rows in zip(parts, descriptors, strict=True) for _ in rows]
    return (
        KnnDefectClassifier(np.array([row for rows in descriptors for row in rows]), kinds) if kinds else None
    )


def _describe_detections(detector: Detector, training_part: TrainingPart) -> list[np.ndarray]:
    """Use the detections that overlap an annotation; without annotations, the highest one."""
    part = training_part.load_part()
    coverage = GroundTruth.from_part(training_part, part).coverage
    detections = segment_defects(part, detector.score_part(part), detector.threshold)
    return [
        compute_descriptor(region, properties, part.patch_features)
        for region, properties, _ in islice(detections, 1 if coverage is None else MAX_DETECTIONS_PER_PART)
        if coverage is None or coverage[region.window][region.mask].any()
    ]
