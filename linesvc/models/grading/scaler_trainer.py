"""Fits the grade classifier's feature scaler."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linesvc.models.grading.classifier import FeatureScaler
from linesvc.models.grading.hyperparameters import GraderHyperparameters


class SampleFeatures(NamedTuple):
    """A sample's feature groups, and those of each of its augmented images, if it has any."""

    groups: list[np.ndarray]
    augmented_groups: Sequence[list[np.ndarray]] = ()


def fit_scaler(
    samples: Sequence[SampleFeatures], classes: np.ndarray, hyperparameters: GraderHyperparameters
) -> tuple[FeatureScaler, np.ndarray]:
    """Return the scaler, and the scaled features of `samples`."""
    features = np.array([np.concatenate(sample.groups) for sample in samples])
    group_bounds = tuple(np.cumsum([0, *map(len, samples[0].groups)]).tolist())
    scaler = _fit_weighted_scaler(features, classes, group_bounds, hyperparameters.min_feature_scale)
    if augmented_samples := [sample for sample in samples if sample.augmented_groups]:
        directions = _fit_nuisance_directions(scaler, augmented_samples, hyperparameters)
        scaler = replace(scaler, nuisance_directions=directions)
    return scaler, scaler.transform(features)


def _fit_weighted_scaler(
    features: np.ndarray, classes: np.ndarray, group_bounds: tuple[int, ...], min_scale: float
) -> FeatureScaler:
    """Standardise `features`, weight each by its inverse within-class deviation, and normalise each group."""
    scale = np.hypot(features.std(axis=0), min_scale)
    unweighted_scaler = FeatureScaler(
        features.mean(axis=0), scale, np.ones_like(scale), group_bounds, np.zeros((0, len(scale)), np.float32)
    )
    points = unweighted_scaler.transform(features)
    means = np.array([points[classes == grade].mean(axis=0) for grade in range(classes.max() + 1)])
    within_class_variance = np.square(points - means[classes]).sum(axis=0) / (len(points) - len(means))
    weights = 1 / np.sqrt(within_class_variance + 0.1 + (min_scale / scale) ** 2)
    group_sizes = np.diff(group_bounds)
    group_variances = np.add.reduceat((points * weights).var(axis=0), group_bounds[:-1])
    weights /= np.repeat(np.sqrt(2 * np.maximum(group_variances, 0.25 * group_sizes)), group_sizes)
    return replace(unweighted_scaler, feature_weights=weights)


def _fit_nuisance_directions(
    scaler: FeatureScaler, samples: Sequence[SampleFeatures], hyperparameters: GraderHyperparameters
) -> np.ndarray:
    """Return the principal directions of the augmentations' displacements, scaled by their attenuation."""
    displacements = [
        scaler.transform(np.concatenate(groups)) - scaler.transform(np.concatenate(sample.groups))
        for sample in samples
        for groups in sample.augmented_groups
    ]
    factors = np.linalg.svd(displacements, full_matrices=False)
    _, singular_values, directions = (
        factor[: hyperparameters.nuisance_direction_count] for factor in factors
    )
    damping = hyperparameters.nuisance_damping * singular_values**2 / len(samples) / len(scaler.group_slices)
    gains = 1 / np.sqrt(1 + damping)
    return (np.sqrt(1 - gains)[:, None] * directions).astype(np.float32)
