from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from linesvc.evaluation.metrics import LabelledResult, Proportion, compute_auroc, compute_metrics
from linesvc.results import Defect, InspectionResult
from linesvc.samples import Sample

INSPECTOR = SimpleNamespace(
    id="0", method="linesvc", threshold=1.0, grades=["A", "B"], kinds=["crack", "dot"]
)


def create_labelled_part(label, verdict, score=None):
    sample = Sample(Path(f"{label}{score}"), label)
    return LabelledResult(sample, InspectionResult(verdict=verdict, score=score))


def create_graded_part(true_grade, predicted_grade, confidence):
    probabilities = {predicted_grade: confidence, "AB".replace(predicted_grade, ""): 1 - confidence}
    result = InspectionResult(
        verdict="pass", grade=predicted_grade, probabilities=probabilities, unsure=confidence < 0.6
    )
    return LabelledResult(Sample(Path(), None, grade=true_grade), result)


@pytest.mark.parametrize("seed", range(5))
def test_auroc_matches_pairwise_definition_with_ties(seed):
    rng = np.random.default_rng(seed)
    good_scores, defective_scores = rng.integers(8, size=30), rng.integers(3, 12, size=11)
    expected = np.mean(np.sign(defective_scores[:, None] - good_scores) + 1) / 2
    assert compute_auroc(good_scores, defective_scores) == pytest.approx(expected)


def test_auroc_ranks_missing_score_as_most_anomalous():
    parts = [create_labelled_part("good", "pass", 0.1), create_labelled_part("dot", "reject")]
    assert compute_metrics(INSPECTOR, parts).defects.auroc == 1


@pytest.mark.parametrize(("count", "total"), [(0, 20), (3, 50), (7, 7)])
def test_interval_matches_wilson_formula(count, total):
    proportion = Proportion.from_flags(index < count for index in range(total))
    z = 1.96
    centre = (count + z**2 / 2) / (total + z**2)
    radius = z * np.sqrt(count * (total - count) / total + z**2 / 4) / (total + z**2)
    assert (proportion.low, proportion.high) == pytest.approx((centre - radius, centre + radius), abs=1e-4)
    assert list(msgspec.to_builtins(proportion)) == ["count", "of", "rate", "low", "high"]


def test_uninspected_part_counts_as_false_reject_but_not_as_miss():
    parts = [
        create_labelled_part("good", "pass", 0.1),
        create_labelled_part("good", "uninspected"),
        create_labelled_part("dot", "uninspected"),
        create_labelled_part("dot", "pass", 0.5),
        create_labelled_part("dot", "reject", 2),
    ]
    metrics = compute_metrics(INSPECTOR, parts)
    assert (metrics.defects.false_rejects.count, metrics.defects.misses.count) == (1, 1)
    assert metrics.defects.auroc == 1
    assert len(metrics.uninspected) == 2


def test_predicted_class_is_that_of_strongest_defect():
    part = create_labelled_part("dot", "reject", 3)
    for kind, strength in (("dot", 2), ("crack", 3)):
        part.result.defects.append(
            Defect(box=(0, 0, 1, 1), area_px=1, zone="face", kind=kind, strength=strength)
        )
    metrics = compute_metrics(INSPECTOR, [part, create_labelled_part("dot", "pass", 0)])
    assert metrics.defects.kinds == {"dot": {"crack": 1}}


def test_auroc_and_miss_rate_are_none_without_defective_parts():
    metrics = compute_metrics(INSPECTOR, [create_labelled_part("good", "pass", 0.1)]).defects
    assert (metrics.auroc, metrics.misses.rate, metrics.false_rejects.rate) == (None, None, 0)


def test_grade_metrics_include_accuracy_by_confidence():
    predictions = [("A", "A", 0.99), ("A", "A", 0.75), ("A", "B", 0.55), ("B", "B", 0.65)]
    metrics = compute_metrics(INSPECTOR, [create_graded_part(*row) for row in predictions]).grades
    curve = {point.confidence: (point.unsure, point.accuracy) for point in metrics.by_confidence}
    assert (curve[0], curve[0.6], curve[0.9]) == ((0, 0.75), (0.25, 1), (0.75, 1))
    assert (metrics.unsure.rate, metrics.accuracy_when_sure.rate) == (0.25, 1)
    assert metrics.balanced_accuracy == pytest.approx((2 / 3 + 1) / 2)
    assert metrics.confusion == {"A": {"A": 2, "B": 1}, "B": {"A": 0, "B": 1}}


@pytest.mark.filterwarnings("error")
def test_uninspected_part_counts_as_wrong_grade():
    uninspected_part = LabelledResult(
        Sample(Path(), None, grade="A"), InspectionResult(verdict="uninspected")
    )
    metrics = compute_metrics(INSPECTOR, [create_graded_part("A", "A", 0.9), uninspected_part]).grades
    assert metrics.balanced_accuracy == metrics.accuracy.rate == 0.5
    assert metrics.confusion == {"A": {"A": 1, "B": 0, "uninspected": 1}}
