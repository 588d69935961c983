"""Fits the grade classifier's base estimators, and their stacking weights from held-out predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import ridge_regression
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import PredefinedSplit

from linesvc.models.dinov2.backbone import Backbone
from linesvc.models.grading.classifier import (
    COLOUR_GROUP_INDEX,
    FeatureExtractor,
    GradeEnsemble,
    LinearDiscriminant,
)
from linesvc.models.grading.gaussian_process_trainer import fit_gaussian_process
from linesvc.models.grading.hyperparameters import GraderHyperparameters
from linesvc.models.grading.scaler_trainer import SampleFeatures, fit_scaler

MIN_NEIGHBOUR_SQUARED_DISTANCE = 0.1  # keeps the out-of-distribution threshold above 0 for identical samples


class StackingFit(NamedTuple):
    weights: np.ndarray  # per base estimator
    intercepts: np.ndarray  # per grade
    held_out_probabilities: np.ndarray  # samples x grades


def fit_ensemble(
    feature_extractor: FeatureExtractor | Backbone,
    samples: Sequence[SampleFeatures],
    classes: np.ndarray,
    duplicate_groups: np.ndarray,
    hyperparameters: GraderHyperparameters,
) -> tuple[GradeEnsemble, np.ndarray]:
    """Return the ensemble, and its held-out logits: samples x grades x estimators."""
    scaler, points = fit_scaler(samples, classes, hyperparameters)
    squared_distances = np.array(
        [euclidean_distances(points[:, group], squared=True) for group in scaler.group_slices]
    )
    process = fit_gaussian_process(squared_distances, classes, duplicate_groups, hyperparameters)

    # Shades differ by less than the variation within one, so colour has a weakly regularised estimator.
    splitter = _create_splitter(classes, duplicate_groups, hyperparameters.fold_count)
    colour_points = points[:, scaler.group_slices[COLOUR_GROUP_INDEX]]
    colour_discriminant, colour_logits = _cross_validate_discriminant(
        colour_points, np.ones(colour_points.shape[1]), hyperparameters.colour_shrinkage, classes, splitter
    )
    feature_weights = np.repeat(np.sqrt(process.inverse_length_scales), np.diff(scaler.group_bounds))
    full_discriminant, full_logits = _cross_validate_discriminant(
        points, feature_weights, hyperparameters.shrinkage / min(len(points), 100), classes, splitter
    )

    squared_distances[:, duplicate_groups[:, None] == duplicate_groups] = np.inf
    neighbour_distances = np.quantile(squared_distances.min(axis=2), hyperparameters.ood_quantile, axis=1)
    ensemble = GradeEnsemble(
        feature_extractor,
        scaler,
        points,
        process.inverse_length_scales,
        process.dual_coefficients,
        (colour_discriminant, full_discriminant),
        hyperparameters.ood_factor * np.maximum(neighbour_distances, MIN_NEIGHBOUR_SQUARED_DISTANCE),
    )
    return ensemble, np.dstack([process.held_out_logits, colour_logits, full_logits])


def _create_splitter(classes: np.ndarray, duplicate_groups: np.ndarray, fold_count: int) -> PredefinedSplit:
    """Assign the duplicate groups to folds round-robin, in class order."""
    group_classes = classes[np.unique(duplicate_groups, return_index=True)[1]]
    group_ranks = np.argsort(np.argsort(group_classes, kind="stable"))
    return PredefinedSplit(group_ranks[duplicate_groups] % fold_count)


def _cross_validate_discriminant(
    points: np.ndarray,
    feature_weights: np.ndarray,
    shrinkage: float,
    classes: np.ndarray,
    splitter: PredefinedSplit,
) -> tuple[LinearDiscriminant, np.ndarray]:
    """Return the discriminant of all `points`, and held-out logits (0 where training lacks a class)."""
    class_count = classes.max() + 1
    held_out_logits = np.zeros((len(points), class_count))
    for training, test in splitter.split():
        if len(set(classes[training])) == class_count:
            discriminant = _fit_discriminant(points[training], feature_weights, shrinkage, classes[training])
            held_out_logits[test] = discriminant.compute_logits(points[test])
    return _fit_discriminant(
        np.ascontiguousarray(points), feature_weights, shrinkage, classes
    ), held_out_logits


def _fit_discriminant(
    points: np.ndarray, feature_weights: np.ndarray, shrinkage: float, classes: np.ndarray
) -> LinearDiscriminant:
    """Fit with `shrinkage` times the total within-class variance added to each feature's variance."""
    weighted_points = points * feature_weights
    means = np.array([weighted_points[classes == grade].mean(axis=0) for grade in range(classes.max() + 1)])
    residuals = (weighted_points - means[classes]) / np.sqrt(max(len(points) - len(means), 1))
    ridge = shrinkage * max(np.sum(residuals**2), 0.01 * np.sum(feature_weights**2) / len(feature_weights))
    # (residuals' residuals + ridge)^-1 means', solved in the primal or the dual, whichever is smaller.
    weights = (means - ridge_regression(residuals, residuals @ means.T, ridge)) / ridge
    return LinearDiscriminant((weights * feature_weights).T, -np.sum(weights * means, axis=1) / 2)


def fit_stacking(held_out_logits: np.ndarray, classes: np.ndarray) -> StackingFit:
    """Fit a multinomial logistic regression to `held_out_logits`: samples x grades x estimators.

    As in Platt scaling, the target probability of a grade with n samples is (n + 1) / (n + 2).
    """
    _, class_count, estimator_count = held_out_logits.shape
    smoothing = 1 / (np.bincount(classes)[classes, None] + 2)
    targets = np.where(np.eye(class_count)[classes], 1 - smoothing, smoothing / (class_count - 1))

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, intercepts = parameters[:estimator_count], parameters[estimator_count:]
        log_probabilities = log_softmax(held_out_logits @ weights + intercepts, axis=1)
        errors = np.exp(log_probabilities) - targets
        gradient = np.r_[np.tensordot(errors, held_out_logits), errors.sum(axis=0) + intercepts]
        return intercepts @ intercepts / 2 - np.sum(targets * log_probabilities), gradient

    bounds = [(0, 30)] * estimator_count + [(-30, 30)] * class_count
    initial_parameters = np.r_[np.ones(estimator_count), np.zeros(class_count)]
    parameters = minimize(compute_loss_and_gradient, initial_parameters, jac=True, bounds=bounds).x
    weights, intercepts = parameters[:estimator_count], parameters[estimator_count:]
    return StackingFit(weights, intercepts, softmax(held_out_logits @ weights + intercepts, axis=1))
