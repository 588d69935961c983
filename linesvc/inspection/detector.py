"""The defect detector: scorers, then the shared normalisation and segmentation."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from linesvc.config.rules import Rules
from linesvc.inspection.decision import apply_defect_rules, find_quality_class
from linesvc.inspection.presentation import PresentationReference
from linesvc.inspection.regions import (
    PartCoordinates,
    apply_cell_weights,
    compute_cell_weights,
    erase_excluded_marks,
)
from linesvc.models.base import AnomalyScorer, ResultAnnotator
from linesvc.postprocessing.defect_classifier import (
    DefectKind,
    KnnDefectClassifier,
    classify_shape,
    compute_descriptor,
)
from linesvc.postprocessing.detection import Detection
from linesvc.postprocessing.erasure import erase_points, get_face_points
from linesvc.postprocessing.normalization import PartScores, ScoreNormalizer
from linesvc.postprocessing.region_properties import RegionProperties
from linesvc.postprocessing.score_map import ScoreMap
from linesvc.postprocessing.segmentation import relax_threshold, segment_score_maps
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import MAX_DEFECTS_PER_PART, Defect, InspectionResult
from linesvc.vision.threads import run_tasks

MAX_PASS_COUNT = 4
IGNORED_SCORE = -1e3


@dataclass(frozen=True, eq=False)
class Detector:
    type_key: ClassVar[str] = "detector"
    schema_version: ClassVar[int] = 1

    scorers: list[AnomalyScorer]
    normalizer: ScoreNormalizer
    threshold: float
    presentation: PresentationReference
    kinds: tuple[str, ...] = ()  # of the labelled defects
    defect_classifier: KnnDefectClassifier | None = None

    def update_result(self, part: PartImage, rules: Rules, result: InspectionResult) -> None:
        for scorer in self.scorers:
            if isinstance(scorer, ResultAnnotator):
                scorer.annotate_result(part, rules, result)
        result.threshold = self.threshold
        result.score, result.defects = self._find_defects(
            part, rules, PartCoordinates.from_part(part, result.face_rotation)
        )
        apply_defect_rules(result, rules)
        reason = self.presentation.find_violation(part, rules.defects)
        if result.score > self.threshold and not result.defects:
            reason = Reason(ReasonCode.DEFECT, "defect")
        if reason and result.verdict == "pass":
            result.verdict = "reject"
            result.set_reason(reason)

    def score_part(self, part: PartImage, ignored_kinds: Collection[str] = ()) -> PartScores:
        return self.normalizer.score_part(
            ScoreMap.from_scalar(item.spec, IGNORED_SCORE) if item.spec.defect_kind in ignored_kinds else item
            for item in part.get_cached(self._compute_score_maps)
        )

    def _compute_score_maps(self, part: PartImage) -> list[ScoreMap]:
        part.patch_features  # noqa: B018 (shared by the scorers, so computed before they run in parallel)
        tasks = [partial(scorer.compute_score_maps, part) for scorer in self.scorers]
        return [score_map for maps in run_tasks(tasks, part.thread_count) for score_map in maps]

    def _find_defects(
        self, part: PartImage, rules: Rules, coordinates: PartCoordinates
    ) -> tuple[float, list[Defect]]:
        """Return the score and the defects, strongest first.

        A defect masks weaker ones near it and disturbs the statistics of the whole part. So while the defects
        found would let the part pass, they are erased and the rest of the part is scored again.
        """
        part = erase_excluded_marks(part, rules.defects.regions, coordinates)
        defects: list[Defect] = []
        erased: list[np.ndarray] = []
        threshold = relax_threshold(self.threshold) / max([1, *rules.defects.sensitivity.values()])
        for pass_index in range(MAX_PASS_COUNT):
            score, score_maps = self._compute_weighted_maps(part, rules, coordinates, erased, threshold)
            if not pass_index:
                part_score = score
            if not score_maps:
                break
            is_last = pass_index == MAX_PASS_COUNT - 1
            segmentation = segment_score_maps(part, score_maps, threshold, trace_pixels=not is_last)
            local, spanning, side_effects = (
                self._describe_defects(detections, part, rules, coordinates) for detections in segmentation
            )
            if not pass_index and rules.defects.sensitivity:
                part_score = max(
                    (defect.strength for defect in local + spanning + side_effects), default=score
                )
            defects += self._drop_weak_defects(local)
            if isinstance(find_quality_class(defects + self._drop_weak_defects(spanning), rules), Reason):
                defects += self._drop_weak_defects(spanning)
                break
            if is_last or not any(
                self.threshold < detection.region.score for detection in segmentation.local
            ):
                defects += self._drop_weak_defects(spanning + side_effects)
                break
            point_sets = [
                get_face_points(detection.properties.pixels, part) for detection in segmentation.local
            ]
            part = erase_points(part, point_sets)
            erased += point_sets
        return part_score, sorted(defects, key=lambda defect: -defect.strength)[:MAX_DEFECTS_PER_PART]

    def _compute_weighted_maps(
        self,
        part: PartImage,
        rules: Rules,
        coordinates: PartCoordinates,
        erased: list[np.ndarray],
        threshold: float,
    ) -> tuple[float, list[ScoreMap]]:
        """Return the score, and the normalised maps that may exceed `threshold`, after the regions."""
        scores = self.score_part(part, _get_superseded_kinds(rules))
        score_maps = scores.normalize_maps(
            threshold / max([1, *(region.sensitivity for region in rules.defects.regions)])
        )
        if not score_maps or not (rules.defects.regions or erased):
            return scores.score, score_maps
        weights = compute_cell_weights(part, rules.defects.regions, coordinates, erased)
        score_maps = [apply_cell_weights(score_map, weights) for score_map in score_maps]
        return max(0.0, *(float(score_map.values.max()) for score_map in score_maps)), score_maps

    def _describe_defects(
        self, detections: list[Detection], part: PartImage, rules: Rules, coordinates: PartCoordinates
    ) -> list[Defect]:
        if not detections:
            return []
        kinds = [item.defect_kind or classify_shape(item.properties) for item in detections]
        if self.defect_classifier:
            descriptors = [
                compute_descriptor(item.region, item.properties, part.patch_features) for item in detections
            ]
            labelled_kinds = self.defect_classifier.predict_kinds(np.array(descriptors))
            kinds = [labelled or kind for labelled, kind in zip(labelled_kinds, kinds, strict=True)]
        positions = coordinates.map_from_face(np.array([item.properties.centre for item in detections]))
        scales = (
            rules.calibration.axis_scales
            if rules.calibration
            else rules.mm_per_pixel and (rules.mm_per_pixel,) * 2
        )
        defects = []
        for (region, properties, _), kind, (u, v) in zip(
            detections, kinds, positions.clip(0, 1).round(4).tolist(), strict=True
        ):
            defect = Defect(
                box=properties.box,
                area_px=properties.area,
                zone=properties.zone,
                kind=str(kind),
                strength=region.score * rules.defects.get_sensitivity(kind),
                position=(u, v),
            )
            if scales:
                defect.area_mm2, defect.length_mm = _convert_to_mm(properties, *scales)
            defects.append(defect)
        return defects

    def _drop_weak_defects(self, defects: list[Defect]) -> list[Defect]:
        """Drop those that their kind's sensitivity leaves under the threshold."""
        return [defect for defect in defects if defect.strength > relax_threshold(self.threshold)]


def _get_superseded_kinds(rules: Rules) -> list[DefectKind]:
    """A limit that the recipe states replaces the learnt one."""
    limits = (
        (DefectKind.WRONG_SIZE, rules.size.tolerance_mm),
        (DefectKind.WRONG_SHAPE, rules.size.rectangularity_mm),
        (DefectKind.WRONG_COLOUR, rules.shade.white_reference or rules.shade.classes),
    )
    return [kind for kind, limit in limits if limit]


def _convert_to_mm(properties: RegionProperties, x_scale: float, y_scale: float) -> tuple[float, float]:
    """Return the area and the length. A line scan has two different scales."""
    x0, y0, x1, y1 = properties.box
    length_scale = math.hypot((x1 - x0) * x_scale, (y1 - y0) * y_scale) / math.hypot(x1 - x0, y1 - y0)
    return properties.area * x_scale * y_scale, properties.length * length_scale
