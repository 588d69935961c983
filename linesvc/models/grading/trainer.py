"""Trains the grade classifier: extracts the training set's features, then fits the ensembles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from sklearn.metrics import accuracy_score

from linesvc.config.rules import GradeRules
from linesvc.models.dinov2.backbone import Backbone
from linesvc.models.feature_extraction import extract_features
from linesvc.models.grading.classifier import FeatureExtractor, GradeClassifier
from linesvc.models.grading.ensemble_trainer import fit_ensemble, fit_stacking
from linesvc.models.grading.hyperparameters import GraderHyperparameters
from linesvc.models.grading.label_encoding import encode_grades
from linesvc.models.grading.scaler_trainer import SampleFeatures
from linesvc.parallel import Progress
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.preprocessing.part_image import PartImage
from linesvc.samples import Sample
from linesvc.vision.fingerprint import compute_fingerprint
from linesvc.vision.validation import get_max_level


@dataclass(frozen=True)
class GradingDataset:
    """The features of the valid training samples."""

    grades: tuple[str, ...]
    classes: np.ndarray
    fingerprints: np.ndarray
    feature_sets: list[tuple[FeatureExtractor | Backbone, list[SampleFeatures]]]  # one per ensemble


def extract_dataset(
    samples: Sequence[Sample],
    grades: tuple[str, ...],
    localizer: PartLocalizer,
    progress: Progress,
    backbone: Backbone | None,
    hyperparameters: GraderHyperparameters,
) -> GradingDataset:
    subset = samples[:: math.ceil(len(samples) / hyperparameters.augmented_sample_count)]
    _, face_shapes = extract_features(_get_face_shape, subset, localizer, "Measuring face sizes", progress)
    extractor = _create_feature_extractor(face_shapes, hyperparameters)
    subset, subset_features = extract_features(
        partial(_extract_augmented_features, extractor), subset, localizer, "Augmenting images", progress
    )
    augmented_features = dict(zip(subset, subset_features, strict=True))
    samples, features = extract_features(
        partial(_extract_part_features, extractor, backbone),
        samples,
        localizer,
        "Extracting features",
        progress,
    )
    fingerprints, feature_groups, backbone_groups = zip(*features, strict=True)

    sample_features = [
        SampleFeatures(groups, augmented_features.get(sample, ()))
        for sample, groups in zip(samples, feature_groups, strict=True)
    ]
    return GradingDataset(
        grades,
        encode_grades(samples, grades),
        np.array(fingerprints),
        [(extractor, sample_features)]
        + ([(backbone, [SampleFeatures(groups) for groups in backbone_groups])] if backbone else []),
    )


def fit_grade_classifier(
    dataset: GradingDataset, duplicate_groups: np.ndarray, hyperparameters: GraderHyperparameters
) -> tuple[GradeClassifier, list[str]]:
    """Return the classifier, and notes on its cross-validated accuracy."""
    classes = dataset.classes
    ensembles, held_out_logits = zip(
        *(
            fit_ensemble(extractor, features, classes, duplicate_groups, hyperparameters)
            for extractor, features in dataset.feature_sets
        ),
        strict=True,
    )
    stacking = fit_stacking(np.dstack(held_out_logits), classes)

    notes = [_describe_cross_validation(stacking.held_out_probabilities, classes)]
    if len(ensembles) > 1:
        probabilities = fit_stacking(held_out_logits[0], classes).held_out_probabilities
        notes.append(f"Without the backbone, {_describe_accuracy(probabilities, classes)}.")
    return GradeClassifier(dataset.grades, ensembles, stacking.weights, stacking.intercepts), notes


def _get_face_shape(part: PartImage) -> tuple[int, ...]:
    return part.face.shape[:2]


def _create_feature_extractor(
    face_shapes: list[tuple[int, ...]], hyperparameters: GraderHyperparameters
) -> FeatureExtractor:
    """Choose the scales for the median of `face_shapes`. They then apply to parts of every size."""
    short_side, long_side = np.median(np.sort(face_shapes), axis=0)
    downsample_factor = math.ceil(math.sqrt(short_side * long_side / hyperparameters.max_face_area_px))
    halving_count = int(math.log2(short_side / downsample_factor / hyperparameters.min_octave_side_px))
    return FeatureExtractor(max(halving_count, 0) + 1, downsample_factor)


def _extract_part_features(
    extractor: FeatureExtractor, backbone: Backbone | None, part: PartImage
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    return (
        compute_fingerprint(part.grey),
        extractor.extract_features(part),
        backbone.extract_features(part) if backbone else [],
    )


def _extract_augmented_features(extractor: FeatureExtractor, part: PartImage) -> list[list[np.ndarray]]:
    """Return the features with noise of one grey level, with blur, and 10% darker. Only texture changes."""
    grey, max_level = part.grey, get_max_level(part.grey)
    noise = np.random.default_rng(0).standard_normal(grey.shape, np.float32) * (max_level / 255)
    images = (
        np.clip(np.rint(grey + noise), 0, max_level).astype(grey.dtype),
        cv2.GaussianBlur(grey, (3, 3), 0.5),
        cv2.addWeighted(grey, 0.9, grey, 0, 0),
    )
    return [[extractor.extract_colour(part), *extractor.extract_texture(image)] for image in images]


def _describe_accuracy(probabilities: np.ndarray, classes: np.ndarray) -> str:
    correct_count = int(accuracy_score(classes, probabilities.argmax(axis=1), normalize=False))
    return (
        f"{correct_count} of {len(classes)} parts are graded correctly ({correct_count / len(classes):.0%})"
    )


def _describe_cross_validation(probabilities: np.ndarray, classes: np.ndarray) -> str:
    min_confidence = GradeRules().confidence
    is_confident = probabilities.max(axis=1) >= min_confidence
    error_count = (is_confident & (probabilities.argmax(axis=1) != classes)).sum()
    return (
        f"In cross-validation, {_describe_accuracy(probabilities, classes)}. At a confidence of "
        f"{min_confidence:g}, {(~is_confident).sum()} are unsure and {error_count} misclassified."
    )
