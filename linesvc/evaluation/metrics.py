"""Detection and grading metrics. The encoded field names are the keys of `linesvc evaluate --json`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self, get_args

import numpy as np
from msgspec import Struct, field
from scipy.stats import binomtest
from sklearn.metrics import recall_score, roc_auc_score, roc_curve

from linesvc.inspection.inspector import Inspector
from linesvc.results import InspectionResult, Outcome
from linesvc.samples import Sample

CONFIDENCE_THRESHOLDS = (0.0, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
ConfusionMatrix = dict[str, dict[str, int]]  # true class -> predicted class -> count


@dataclass(frozen=True)
class LabelledResult:
    sample: Sample
    result: InspectionResult

    @property
    def is_passed(self) -> bool:
        return self.result.verdict == "pass"

    @property
    def is_inspected(self) -> bool:
        return self.result.verdict != "uninspected"

    @property
    def is_grade_correct(self) -> bool:
        return self.result.grade == self.sample.grade

    @property
    def score(self) -> float:
        """The anomaly score. A result without one ranks as the most anomalous."""
        return np.inf if self.result.score is None else self.result.score

    @property
    def confidence(self) -> float:
        return max(self.result.probabilities.values(), default=1.0)


class Proportion(Struct):
    """`count` out of `total`, with the 95% Wilson interval. The rates are None if `total` is 0."""

    count: int
    total: int = field(name="of")
    rate: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def from_flags(cls, flags: Iterable[bool]) -> Self:
        values = list(flags)
        count, total = sum(values), len(values)
        if not total:
            return cls(0, 0)
        interval = binomtest(count, total).proportion_ci(method="wilson")
        return cls(count, total, count / total, float(interval.low), float(interval.high))

    def __str__(self) -> str:
        if not self.total:
            return "no such parts"
        interval = f"95% interval {self.low:.1%} to {self.high:.1%}"
        return f"{self.count} of {self.total} ({self.rate:.1%}; {interval})"


class DefectMetrics(Struct):
    threshold: float | None
    misses: Proportion  # defective parts that passed
    false_rejects: Proportion  # good parts that did not pass, including uninspected ones
    auroc: float | None  # over the inspected parts; None unless both classes are present
    confusion: ConfusionMatrix  # label against verdict
    kinds: ConfusionMatrix  # label against the strongest defect's class; empty if the model has one class


class ConfidencePoint(Struct):
    """A point on the curve of grading accuracy against the confidence threshold."""

    confidence: float
    unsure: float  # the fraction of parts below `confidence`
    accuracy: float | None  # on the other parts


class GradeMetrics(Struct):
    accuracy: Proportion  # top-1, over all parts
    balanced_accuracy: float  # mean recall over the grades
    unsure: Proportion  # under the recipe's rules, including uninspected parts
    accuracy_when_sure: Proportion
    confusion: ConfusionMatrix
    by_confidence: list[ConfidencePoint]


class Metrics(Struct):
    model: str
    method: str
    parts: int
    uninspected: dict[str, str | None]  # path -> reason
    median_ms: float
    defects: DefectMetrics | None
    grades: GradeMetrics | None


def compute_metrics(inspector: Inspector, parts: Sequence[LabelledResult]) -> Metrics:
    labelled_parts = [part for part in parts if part.sample.label]
    graded_parts = [part for part in parts if part.sample.grade]
    return Metrics(
        model=inspector.id,
        method=inspector.method,
        parts=len(parts),
        uninspected={str(part.sample.path): part.result.reason for part in parts if not part.is_inspected},
        median_ms=float(np.median([part.result.ms for part in parts])),
        defects=_compute_defect_metrics(labelled_parts, inspector) if labelled_parts else None,
        grades=_compute_grade_metrics(graded_parts, inspector.grades) if graded_parts else None,
    )


def split_scores(parts: Sequence[LabelledResult]) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of the good parts and of the defective parts, without the invalid frames."""
    scored = [part for part in parts if part.is_inspected or part.result.score is not None]
    return (
        np.array([part.score for part in scored if part.sample.is_good]),
        np.array([part.score for part in scored if part.sample.is_defective]),
    )


def compute_roc_curve(good_scores: np.ndarray, defective_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false reject rate and the recall at each threshold, from the highest to the lowest."""
    false_reject_rates, recalls, _ = roc_curve(*_rank_scores(good_scores, defective_scores))
    return false_reject_rates, recalls


def compute_auroc(good_scores: np.ndarray, defective_scores: np.ndarray) -> float | None:
    if not len(good_scores) or not len(defective_scores):
        return None
    return float(roc_auc_score(*_rank_scores(good_scores, defective_scores)))


def _rank_scores(good_scores: np.ndarray, defective_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return binary labels and dense ranks. Ranks replace scores because scikit-learn rejects infinity."""
    labels = np.repeat([0, 1], [len(good_scores), len(defective_scores)])
    return labels, np.unique(np.r_[good_scores, defective_scores], return_inverse=True)[1]


def _compute_defect_metrics(parts: list[LabelledResult], inspector: Inspector) -> DefectMetrics:
    good_parts = [part for part in parts if part.sample.is_good]
    defective_parts = [part for part in parts if part.sample.is_defective]
    verdict_pairs = [(part.sample.label, part.result.verdict) for part in good_parts + defective_parts]
    kind_pairs = [
        (part.sample.label, max(part.result.defects, key=lambda defect: defect.strength).kind)
        for part in defective_parts
        if part.result.defects and len(inspector.kinds) > 1
    ]
    return DefectMetrics(
        threshold=inspector.threshold,
        misses=Proportion.from_flags(part.is_passed for part in defective_parts),
        false_rejects=Proportion.from_flags(not part.is_passed for part in good_parts),
        auroc=compute_auroc(*split_scores(parts)),
        confusion=_build_confusion_matrix(verdict_pairs, get_args(Outcome)),
        kinds=_build_confusion_matrix(kind_pairs, sorted({kind for _, kind in kind_pairs})),
    )


def _compute_grade_metrics(parts: list[LabelledResult], grades: Sequence[str]) -> GradeMetrics:
    true_grades = [part.sample.grade for part in parts]
    predicted_grades = [part.result.grade or "uninspected" for part in parts]
    predicted_parts = [part for part in parts if part.result.grade]
    columns = grades if len(predicted_parts) == len(parts) else [*grades, "uninspected"]
    curve = []
    for threshold in CONFIDENCE_THRESHOLDS:
        accuracy = Proportion.from_flags(
            part.is_grade_correct for part in predicted_parts if part.confidence >= threshold
        )
        curve.append(ConfidencePoint(threshold, 1 - accuracy.total / len(parts), accuracy.rate))
    return GradeMetrics(
        accuracy=Proportion.from_flags(part.is_grade_correct for part in parts),
        # balanced_accuracy_score would warn about every predicted class that the test set lacks.
        balanced_accuracy=float(
            recall_score(true_grades, predicted_grades, labels=[*dict.fromkeys(true_grades)], average="macro")
        ),
        unsure=Proportion.from_flags(part.result.unsure or not part.result.grade for part in parts),
        accuracy_when_sure=Proportion.from_flags(
            part.is_grade_correct for part in predicted_parts if not part.result.unsure
        ),
        confusion=_build_confusion_matrix(zip(true_grades, predicted_grades, strict=True), columns),
        by_confidence=curve,
    )


def _build_confusion_matrix(
    pairs: Iterable[tuple[str | None, str]], columns: Sequence[str]
) -> ConfusionMatrix:
    """Count (true, predicted) pairs. Rows and columns may be different sets of classes."""
    counts = Counter(pairs)
    rows = dict.fromkeys(true_class for true_class, _ in counts if true_class)
    return {row: {column: counts[row, column] for column in columns} for row in rows}
