"""Trains the whole-part classifiers: the graders and the baseline defect detectors."""

from collections.abc import Sequence

import numpy as np

from linesvc.errors import DatasetError
from linesvc.models.baselines.features import FEATURE_EXTRACTORS
from linesvc.models.baselines.predictors import BASELINE_METHODS, BaselineDetector, BaselineGrader
from linesvc.models.baselines.trainer import fit_classifier
from linesvc.models.dinov2.backbone import Backbone
from linesvc.models.feature_extraction import extract_features
from linesvc.models.grading.classifier import GradeClassifier
from linesvc.models.grading.hyperparameters import GraderHyperparameters
from linesvc.models.grading.label_encoding import MIN_SAMPLES_PER_CLASS, encode_grades, list_grades
from linesvc.models.grading.trainer import extract_dataset, fit_grade_classifier
from linesvc.parallel import Progress
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.samples import GOOD_LABEL, Sample
from linesvc.training.duplicates import group_near_duplicates


def fit_grader(
    samples: Sequence[Sample],
    localizer: PartLocalizer,
    method: str,
    progress: Progress,
    backbone: Backbone | None = None,
    hyperparameters: GraderHyperparameters | None = None,
) -> tuple[GradeClassifier | BaselineGrader, list[str]]:
    """Return the grader of `method`, and notes for the user. Baselines ignore `hyperparameters`."""
    samples = [sample for sample in samples if sample.grade]
    grades = list_grades(samples)
    notes = ["Grade numbers: " + ", ".join(f"{number} = {grade}" for number, grade in enumerate(grades, 1))]
    if method in BASELINE_METHODS:
        samples, vectors = _extract_baseline_features(samples, localizer, method, progress)
        classifier = fit_classifier(method, vectors, encode_grades(samples, grades), progress)
        return BaselineGrader(method, classifier, grades), notes

    hyperparameters = hyperparameters or GraderHyperparameters()
    max_per_grade = hyperparameters.max_sample_count // len(grades)
    samples_by_grade = ([sample for sample in samples if sample.grade == grade] for grade in grades)
    selected_samples = [sample for group in samples_by_grade for sample in group[:max_per_grade]]
    if excluded_count := len(samples) - len(selected_samples):
        notes.append(
            f"The grader uses at most {max_per_grade} parts per grade, and excluded {excluded_count}."
        )

    dataset = extract_dataset(selected_samples, grades, localizer, progress, backbone, hyperparameters)
    progress("Fitting the grader", 0, 1)
    duplicate_groups = group_near_duplicates(dataset.fingerprints, dataset.classes)
    grader, accuracy_notes = fit_grade_classifier(dataset, duplicate_groups, hyperparameters)
    return grader, notes + accuracy_notes


def fit_baseline_detector(
    samples: Sequence[Sample], localizer: PartLocalizer, method: str, progress: Progress
) -> BaselineDetector:
    samples, vectors = _extract_baseline_features(samples, localizer, method, progress)
    classes = np.array([sample.is_defective for sample in samples], int)
    good_count, defective_count = np.bincount(classes, minlength=2)
    if min(good_count, defective_count) < MIN_SAMPLES_PER_CLASS:
        raise DatasetError(
            f"{method} needs {MIN_SAMPLES_PER_CLASS} or more parts in '{GOOD_LABEL}' and "
            f"{MIN_SAMPLES_PER_CLASS} or more defective ones, and has {good_count} and {defective_count}. "
            "The default method needs only good parts"
        )
    classifier = fit_classifier(method, vectors, classes, progress)
    kinds = sorted({sample.label for sample in samples if sample.label and sample.is_defective})
    return BaselineDetector(method, classifier, classifier.DECISION_THRESHOLD, tuple(kinds))


def _extract_baseline_features(
    samples: Sequence[Sample], localizer: PartLocalizer, method: str, progress: Progress
) -> tuple[list[Sample], np.ndarray]:
    extractor = FEATURE_EXTRACTORS[method]
    valid_samples, vectors = extract_features(extractor, samples, localizer, "Extracting features", progress)
    return valid_samples, np.array(vectors)
