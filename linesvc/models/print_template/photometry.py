"""The difference of an aligned part from a template, after allowing for light, ink density and focus."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from linesvc.models.print_template.planes import (
    LOG_OFFSET,
    Planes,
    create_lattice,
    get_quadratic_basis,
    reduce_mask,
)

POINT_COUNT = 2400  # in the luma fit; a chroma fit has half
LIGHT_TERM_COUNT = 9  # a biquadratic
PLANE_TERM_COUNT = 5
MAX_LOG_LUMA = float(np.log(1 + LOG_OFFSET))  # saturation
MAX_CHROMA = 10.0  # beyond any log ratio


class TemplateResidual(NamedTuple):
    planes: Planes  # 0 outside the mask
    masks: list[np.ndarray]  # uint8, one per plane
    log_contrast: float  # of the print, relative to the template
    chroma_shift: np.ndarray  # the mean difference of each chroma plane


def compute_residual(
    planes: Planes, template: Planes, mask: np.ndarray, fit_mask: np.ndarray | None = None
) -> TemplateResidual:
    """Subtract from each plane a robust regression on `template`, where the uint8 `mask` is 255.

    The terms are the illumination, a tone curve, the second derivatives for the focus, and the other planes,
    since each ink's density varies by itself. They are fitted within `fit_mask`, by default `mask`.
    """
    fit_mask = mask if fit_mask is None else fit_mask
    luma, contrast, _ = _subtract_regression(planes[0], template[0], template[1:], mask, fit_mask)
    residuals, masks, shifts = [luma], [mask], []
    if len(planes) > 1:
        chroma_mask, coarse_luma = reduce_mask(mask), cv2.pyrDown(template[0])
        for index in (1, 2):
            others = [coarse_luma, template[3 - index]]
            chroma, _, shift = _subtract_regression(
                planes[index], template[index], others, chroma_mask, fit_mask
            )
            residuals.append(chroma)
            masks.append(chroma_mask)
            shifts.append(shift)
    return TemplateResidual(residuals, masks, float(np.log(max(contrast, 0.01))), np.array(shifts))


def _subtract_regression(
    plane: np.ndarray, template: np.ndarray, others: Planes, mask: np.ndarray, luma_fit_mask: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """Return the residual, the gain of `template` in `plane`, and their mean difference."""
    is_luma = plane.shape == luma_fit_mask.shape
    ceiling = MAX_LOG_LUMA if is_luma else MAX_CHROMA
    rows, columns, light_terms = _get_fit_points(plane.shape, POINT_COUNT if is_luma else POINT_COUNT // 2)
    level = np.float32(template[rows, columns].mean())
    other_values = [other[rows >> is_luma, columns >> is_luma] for other in others]
    other_levels = [values.mean() for values in other_values]
    design = np.vstack(
        [
            light_terms,
            _gather_plane_terms(template, level, rows, columns),
            *(values - mean for values, mean in zip(other_values, other_levels, strict=True)),
        ]
    )
    values = plane[rows, columns]
    differences = values - template[rows, columns]
    is_valid = mask[rows, columns] & luma_fit_mask[rows << (not is_luma), columns << (not is_luma)] > 0
    coefficients = _fit_robustly(design, differences, is_valid & (values < ceiling - 0.01))

    other_coefficients = coefficients[LIGHT_TERM_COUNT + PLANE_TERM_COUNT :]
    row_basis, column_basis = map(get_quadratic_basis, others[0].shape if others else plane.shape)
    baseline = row_basis @ coefficients[:LIGHT_TERM_COUNT].reshape(3, 3) @ column_basis.T
    baseline -= other_coefficients @ np.array(other_levels, np.float32)
    for other, coefficient in zip(others, other_coefficients, strict=True):
        cv2.scaleAdd(other, float(coefficient), baseline, baseline)
    residual = baseline if baseline.shape == plane.shape else cv2.pyrUp(baseline)
    _subtract_prediction(plane, template, level, coefficients[LIGHT_TERM_COUNT:], ceiling, mask, residual)

    pattern = design[LIGHT_TERM_COUNT] * is_valid
    pattern_change = coefficients[LIGHT_TERM_COUNT:] @ design[LIGHT_TERM_COUNT:]
    gain = 1 + pattern_change @ pattern / (pattern @ pattern + 1e-9)
    return residual, float(gain), float(differences @ is_valid / max(1, is_valid.sum()))


@cache
def _get_fit_points(shape: tuple[int, int], count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, columns and light terms of `count` interior points."""
    rows, columns = 1 + (create_lattice(count) * np.subtract(shape, 2)).astype(int).T.copy()
    terms = get_quadratic_basis(shape[0])[rows].T[:, None] * get_quadratic_basis(shape[1])[columns].T
    return rows, columns, np.ascontiguousarray(terms.reshape(LIGHT_TERM_COUNT, count))


def _fit_robustly(design: np.ndarray, targets: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Iteratively reweighted least squares, with Geman-McClure weights. `design` has a row per term."""
    weights = is_valid.astype(np.float32)
    for iteration in range(3):
        weighted = design * weights
        gram = (weighted @ design.T).astype(float)
        gram.flat[:: len(gram) + 1] = gram.diagonal() * (1 + 1e-5) + 1e-4
        coefficients = np.linalg.solve(gram, weighted @ targets).astype(np.float32)
        if iteration < 2:
            _update_weights(targets - coefficients @ design, is_valid, weights)
    return coefficients


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _update_weights(errors: np.ndarray, is_valid: np.ndarray, weights: np.ndarray) -> None:
    """The scale is a repeatedly winsorised mean square, which a few outliers do not move."""
    scale = np.float32(1)
    for _ in range(6):
        total, count = np.float32(0), np.float32(1e-6)
        for i in range(len(errors)):
            total += np.float32(is_valid[i]) * min(errors[i] * errors[i], np.float32(2) * scale)
            count += np.float32(is_valid[i])
        scale = total / count + np.float32(1e-9)
    for i in range(len(errors)):
        attenuation = np.float32(1) + errors[i] * errors[i] / (np.float32(16) * scale)
        weights[i] = np.float32(is_valid[i]) / (attenuation * attenuation)


@njit(inline="always")
def _compute_plane_terms(
    above: np.ndarray, row: np.ndarray, below: np.ndarray, index: int, level: np.float32
) -> tuple[float, float, float, float, float]:
    """At column `index` + 1. Blur changes a logarithm by its curvature and its squared gradient."""
    left, centre, right = row[index], row[index + 1], row[index + 2]
    upper, lower, value = above[index + 1], below[index + 1], centre - level
    gradient = (right - left) * (right - left) + (lower - upper) * (lower - upper)
    return value, value * value, left + right - centre - centre, upper + lower - centre - centre, gradient


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _gather_plane_terms(
    template: np.ndarray, level: np.float32, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    terms = np.empty((PLANE_TERM_COUNT, len(rows)), np.float32)
    for i, row in enumerate(rows):
        terms[0, i], terms[1, i], terms[2, i], terms[3, i], terms[4, i] = _compute_plane_terms(
            template[row - 1], template[row], template[row + 1], columns[i] - 1, level
        )
    return terms


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _subtract_prediction(
    plane: np.ndarray,
    template: np.ndarray,
    level: np.float32,
    coefficients: np.ndarray,
    ceiling: float,
    mask: np.ndarray,
    baseline: np.ndarray,
) -> None:
    """Replace `baseline` with the residual."""
    height, width = plane.shape
    a, b, c, d, e = coefficients[0], coefficients[1], coefficients[2], coefficients[3], coefficients[4]
    limit, line = np.float32(ceiling), np.empty(width, np.float32)
    for y in range(height):
        above, row, below = template[max(y - 1, 0)], template[y], template[min(y + 1, height - 1)]
        for x in range(width - 2):
            terms = _compute_plane_terms(above, row, below, x, level)
            line[x + 1] = a * terms[0] + b * terms[1] + c * terms[2] + d * terms[3] + e * terms[4]
        line[0], line[width - 1] = line[1], line[width - 2]
        values, is_valid, output = plane[y], mask[y], baseline[y]
        for x in range(width):
            output[x] = (values[x] - min(row[x] + output[x] + line[x], limit)) * np.float32(is_valid[x] > 0)
