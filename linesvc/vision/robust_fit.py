"""Polynomial fits to an edge, which chips, lugs and dust do not move."""

from itertools import combinations

import numpy as np
from numba import njit

MIN_TOLERANCE_PX = 0.3  # of an inlier of `fit_subpixel_curve`
QUARTIC_LOSS_RATIO = 0.6  # a quartic replaces the parabola only if it fits this much better
MIN_QUARTIC_GAIN_PX = 0.1  # root mean square; the texture at the edge explains less
_PROBE_TRIPLES = np.array([triple for triple in combinations(range(9), 3) if min(np.diff(triple)) > 1])


@njit(cache=True, nogil=True, error_model="numpy")
def fit_parabola(
    offsets: np.ndarray, is_found: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fit by consensus over fixed triples of samples. Return the coefficients and a 0 or 1 per sample.

    The coefficients, constant first, are those of the sample's index divided by the number of samples.
    """
    count = len(offsets)
    positions, weights = np.empty(count), np.empty(count)
    for index in range(count):
        positions[index] = index / count
    best, candidate, best_loss = np.zeros(3), np.zeros(3), np.inf
    for triple in _PROBE_TRIPLES:
        i, j, k = _get_probe(triple[0], count), _get_probe(triple[1], count), _get_probe(triple[2], count)
        slope = (offsets[j] - offsets[i]) / (positions[j] - positions[i])
        next_slope = (offsets[k] - offsets[j]) / (positions[k] - positions[j])
        candidate[2] = (next_slope - slope) / (positions[k] - positions[i])
        candidate[1] = slope - candidate[2] * (positions[i] + positions[j])
        candidate[0] = offsets[i] - positions[i] * (candidate[1] + candidate[2] * positions[i])
        loss = 0.0
        for index in range(0, count, count // 100 + 1):
            if is_found[index]:
                loss += min(
                    abs(_evaluate_polynomial(candidate, positions[index]) - offsets[index]), tolerance
                )
        if loss < best_loss:
            best, candidate, best_loss = candidate, best, loss
    for _ in range(2):
        for index in range(count):
            weights[index] = abs(_evaluate_polynomial(best, positions[index]) - offsets[index]) < tolerance
        best = _solve_least_squares(positions, offsets, weights, 3)
    return best, weights


def fit_subpixel_curve(positions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Fit a parabola, or a quartic if it is much better. Return five coefficients, constant first."""
    ordered = np.sort(offsets)
    return _fit_subpixel_curve(positions, offsets, ordered[len(ordered) // 2])


@njit(cache=True, nogil=True, error_model="numpy")
def _fit_subpixel_curve(positions: np.ndarray, offsets: np.ndarray, median: float) -> np.ndarray:
    """Iteratively reweighted least squares with Tukey's weights."""
    errors, weights, parabola, curve = (
        np.empty(len(offsets)),
        np.empty(len(offsets)),
        np.zeros(5),
        np.zeros(5),
    )
    curve[0] = median
    tolerance = 0.0
    for term_count in (3, 3, 3, 3, 5, 5):
        for index in range(len(offsets)):
            errors[index] = abs(_evaluate_polynomial(curve, positions[index]) - offsets[index])
        tolerance = MIN_TOLERANCE_PX
        while 2 * _count_below(errors, tolerance / 5) < len(errors):  # five times the median error
            tolerance *= 1.15
        for index in range(len(offsets)):
            weights[index] = max(1 - (errors[index] / tolerance) ** 2, 0) ** 2
        curve = _solve_least_squares(positions, offsets, weights, term_count)
        for index in range(3 if term_count == 3 else 0):
            parabola[index] = curve[index]
    parabola_loss = quartic_loss = 0.0
    for index in range(len(offsets)):
        parabola_loss += (
            min(abs(_evaluate_polynomial(parabola, positions[index]) - offsets[index]), tolerance) ** 2
        )
        quartic_loss += (
            min(abs(_evaluate_polynomial(curve, positions[index]) - offsets[index]), tolerance) ** 2
        )
    min_gain = max((1 - QUARTIC_LOSS_RATIO) * parabola_loss, len(offsets) * MIN_QUARTIC_GAIN_PX**2)
    return curve if parabola_loss - quartic_loss > min_gain else parabola


@njit(cache=True)
def _get_probe(number: int, count: int) -> int:
    """Return the index of one of nine evenly spaced samples."""
    return int(0.06 * count + number * ((0.94 * count - 0.06 * count) / 8))


@njit(cache=True)
def _count_below(values: np.ndarray, limit: float) -> int:
    count = 0
    for value in values:
        count += not value > limit
    return count


@njit(cache=True)
def _evaluate_polynomial(coefficients: np.ndarray, position: float) -> float:
    value = 0.0
    for index in range(len(coefficients) - 1, -1, -1):
        value = value * position + coefficients[index]
    return value


@njit(cache=True, error_model="numpy")
def _solve_least_squares(x: np.ndarray, y: np.ndarray, weights: np.ndarray, term_count: int) -> np.ndarray:
    """Solve the normal equations of a polynomial by elimination. A tiny ridge term keeps them regular."""
    moments, solution = np.zeros(2 * term_count), np.zeros(term_count)
    for index in range(len(x)):
        term = weights[index]
        for power in range(2 * term_count - 1):
            moments[power] += term
            if power < term_count:
                solution[power] += term * y[index]
            term *= x[index]
    matrix = np.empty((term_count, term_count))
    for row in range(term_count):
        for column in range(term_count):
            matrix[row, column] = moments[row + column] + 1e-9 * (row == column)
    for pivot in range(term_count):
        for row in range(term_count):
            factor = matrix[row, pivot] / matrix[pivot, pivot] * (row != pivot)
            solution[row] -= factor * solution[pivot]
            for column in range(term_count):
                matrix[row, column] -= factor * matrix[pivot, column]
    for row in range(term_count):
        solution[row] /= matrix[row, row]
    return solution
