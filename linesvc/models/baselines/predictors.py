"""Baseline inference: features of the whole part, followed by a classifier."""

from dataclasses import dataclass
from typing import ClassVar

from linesvc.config.rules import Rules
from linesvc.models.baselines.classifiers import NearestNeighbourClassifier, SvmClassifier
from linesvc.models.baselines.features import FEATURE_EXTRACTORS
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import InspectionResult

BASELINE_METHODS = tuple(FEATURE_EXTRACTORS)


@dataclass(frozen=True)
class BaselineDetector:
    """Classifies a part as good (class 0) or defective (class 1). It does not localise defects."""

    type_key: ClassVar[str] = "baseline_detector"
    schema_version: ClassVar[int] = 1

    method: str
    classifier: NearestNeighbourClassifier | SvmClassifier
    threshold: float
    kinds: tuple[str, ...]

    def update_result(self, part: PartImage, rules: Rules, result: InspectionResult) -> None:
        result.score = self.classifier.compute_score(part.get_cached(FEATURE_EXTRACTORS[self.method]))
        result.threshold = self.threshold
        if result.score >= self.threshold:
            result.verdict = "reject"
            message = f"classified as defective: score {result.score:.2f}, threshold {self.threshold:.2f}"
            result.set_reason(Reason(ReasonCode.DEFECT, message))


@dataclass(frozen=True)
class BaselineGrader:
    """Predicts a grade without probabilities, so it never sets `unsure`."""

    type_key: ClassVar[str] = "baseline_grader"
    schema_version: ClassVar[int] = 1

    method: str
    classifier: NearestNeighbourClassifier | SvmClassifier
    grades: tuple[str, ...]

    def update_result(self, part: PartImage, rules: Rules, result: InspectionResult) -> None:
        grade_index = self.classifier.predict_class(part.get_cached(FEATURE_EXTRACTORS[self.method]))
        result.grade, result.grade_number = self.grades[grade_index], grade_index + 1
