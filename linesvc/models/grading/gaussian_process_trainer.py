"""Gaussian process regression on one-hot grades.

The kernel is exp(-sum of inverse length scale x squared distance) over the feature groups. The inverse length
scales and the noise variance are MAP estimates, so colour dominates where grades differ in colour, and fine
texture where they differ in cracks.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, inv
from scipy.optimize import minimize

from linesvc.models.grading.hyperparameters import GraderHyperparameters


class GaussianProcessFit(NamedTuple):
    inverse_length_scales: np.ndarray  # per feature group
    dual_coefficients: np.ndarray  # samples x grades
    held_out_logits: np.ndarray  # samples x grades


def fit_gaussian_process(
    squared_distances: np.ndarray,
    classes: np.ndarray,
    duplicate_groups: np.ndarray,
    hyperparameters: GraderHyperparameters,
) -> GaussianProcessFit:
    """Fit to `squared_distances`, feature groups x samples x samples.

    The held-out logits are leave-one-group-out predictions over `duplicate_groups`, in closed form.
    """
    class_count = classes.max() + 1
    targets = np.eye(class_count)[classes] - 1 / class_count

    subset = _select_tuning_indices(classes, duplicate_groups, hyperparameters.max_tuning_sample_count)
    inverse_length_scales, noise_variance = _optimize_kernel(
        squared_distances[:, subset[:, None], subset].astype(float), targets[subset], hyperparameters
    )
    kernel = np.exp(-np.einsum("g,gij", inverse_length_scales, squared_distances))
    precision = inv(_compute_covariance(kernel, noise_variance), assume_a="pos")
    dual_coefficients = precision @ targets
    held_out_logits = np.empty_like(targets)
    for group in range(duplicate_groups.max() + 1):
        (indices,) = (duplicate_groups == group).nonzero()
        residuals = np.linalg.solve(precision[np.ix_(indices, indices)], dual_coefficients[indices])
        held_out_logits[indices] = targets[indices] - residuals
    return GaussianProcessFit(inverse_length_scales, dual_coefficients, held_out_logits)


def _select_tuning_indices(classes: np.ndarray, duplicate_groups: np.ndarray, max_count: int) -> np.ndarray:
    """Select one sample per class and duplicate group, with `max_count` divided equally among the classes."""
    class_count = classes.max() + 1
    indices = np.sort(np.unique(np.c_[classes, duplicate_groups], axis=0, return_index=True)[1])
    max_per_class = max(max_count // class_count, 2)
    return np.concatenate(
        [indices[classes[indices] == grade][:max_per_class] for grade in range(class_count)]
    )


def _compute_covariance(kernel: np.ndarray, noise_variance: float) -> np.ndarray:
    """Add the noise to `kernel`, and a constant term that gives each grade its own mean."""
    return kernel + 1 + noise_variance * np.eye(len(kernel))


def _optimize_kernel(
    squared_distances: np.ndarray, targets: np.ndarray, hyperparameters: GraderHyperparameters
) -> tuple[np.ndarray, float]:
    """Return the MAP inverse length scales and noise variance.

    The parameters are log factors with standard normal priors: one per feature group, one shared by all
    groups, and one for the noise.
    """
    sample_count, degrees_of_freedom = len(targets), targets.shape[1] - 1
    group_count = len(squared_distances)

    def decode_parameters(log_factors: np.ndarray) -> tuple[np.ndarray, float]:
        group_factors = np.exp(log_factors[:-2] + log_factors[-2])
        return (
            hyperparameters.prior_inverse_length_scale / group_count * group_factors,
            hyperparameters.prior_noise_variance * np.exp(log_factors[-1]),
        )

    def compute_loss_and_gradient(log_factors: np.ndarray) -> tuple[float, np.ndarray]:
        inverse_length_scales, noise_variance = decode_parameters(log_factors)
        kernel = np.exp(-np.tensordot(inverse_length_scales, squared_distances, 1))
        covariance = _compute_covariance(kernel, noise_variance)
        precision = inv(covariance, assume_a="pos")
        weights = precision @ targets
        amplitude = np.sum(weights * targets) / (sample_count * degrees_of_freedom)
        half_log_determinant = np.log(cho_factor(covariance)[0].diagonal()).sum()
        loss = degrees_of_freedom * (sample_count / 2 * np.log(amplitude) + half_log_determinant)
        covariance_gradient = (degrees_of_freedom * precision - weights @ weights.T / amplitude) / 2
        group_gradient = -inverse_length_scales * np.tensordot(
            squared_distances, covariance_gradient * kernel, 2
        )
        gradient = np.r_[group_gradient, group_gradient.sum(), noise_variance * np.trace(covariance_gradient)]
        return loss + log_factors @ log_factors / 2, gradient + log_factors

    initial_factors = np.zeros(group_count + 2)
    bounds = [(-4, 4)] * len(initial_factors)
    solution = minimize(compute_loss_and_gradient, initial_factors, jac=True, bounds=bounds, tol=1e-6)
    return decode_parameters(solution.x)
