"""What good tiles vary by at each spot, as a function of the print there. It is pooled over all faces.

Two samples cannot estimate a variance per pixel. But sensor noise follows the level, and what registration
and focus leave follows the print's derivatives, in the same way on every face.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import nnls

from linesvc.models.print_template.planes import Planes, build_pyramid, create_lattice
from linesvc.models.print_template.responses import LUMA_BAND_COUNT, get_band_layout

# The visibility limit of each level in nepers, so that a flawless glaze does not amplify the noise.
MIN_STDS = (0.0016, 0.001, 0.0008, 0.0008, 0.0008)
POINT_COUNT = 1200  # per band of one tile, and a third as many again on its strongest edges
MAX_FITTED_Z = 5  # a larger residual may be a defect
# Misregistration differs from tile to tile and place to place, so its tail is longer than its variance says.
STRUCTURE_GAIN = 4.0
LEVEL_FEATURE_COUNT = 3  # the leading features, which describe plain noise
GRADIENT_INDEX = 7
SATURATION_RANGE = 0.15  # nepers under full scale
BORDER_WIDTHS = (2, 8)  # luma samples


class NoiseSamples(NamedTuple):
    features: np.ndarray  # features x points
    squared_residuals: np.ndarray  # scaled to an exact template


def compute_features(template: Planes, coverage: np.ndarray) -> Iterator[np.ndarray]:
    """Yield for each band the non-negative features, first axis, that its variance is linear in."""
    pyramids = [build_pyramid(plane, LUMA_BAND_COUNT) for plane in template]
    gradients = [[_compute_gradient_energy(level) for level in pyramid] for pyramid in pyramids]
    darkest = brightest = template[0]
    if len(template) > 1:
        blue, red = map(cv2.pyrUp, template[1:])
        green = template[0] - 0.114 * blue - 0.299 * red
        darkest, brightest = (green + f(f(blue, red), 0) for f in (np.minimum, np.maximum))
    distance = cv2.distanceTransform(np.pad(coverage, 1), cv2.DIST_L1, 3)[1:-1, 1:-1]
    shared = [
        build_pyramid(feature, LUMA_BAND_COUNT)
        for feature in (
            np.exp(-2 * template[0]),
            np.exp(-2 * darkest),
            np.square(np.clip(brightest / SATURATION_RANGE + 1, 0, 1)),
            *(np.exp(-distance / width) for width in BORDER_WIDTHS),
            gradients[0][0],
        )
    ]
    for index, level in get_band_layout(len(template)):
        plane, luma_level = pyramids[index][level], level + (index > 0)
        yield np.stack(
            [
                np.ones_like(plane),
                *(pyramid[luma_level] for pyramid in shared),
                gradients[index][level],
                cv2.pyrDown(gradients[index][level - 1]) if level else gradients[0][luma_level],
                gradients[index][level] * shared[-2][luma_level],
                _smooth_square(cv2.Laplacian(plane, -1)),
                _smooth_square(plane - cv2.GaussianBlur(plane, (0, 0), 2.5)),
            ]
        )


def sample_noise(features: np.ndarray, band: np.ndarray, variance_gain: np.ndarray) -> NoiseSamples:
    """`variance_gain` is 1 + 1/n for a template of n tiles, and 0 where `band` is not valid."""
    rows, columns = (create_lattice(min(8 * POINT_COUNT, band.size)) * band.shape).astype(int).T
    is_valid = variance_gain[rows, columns] > 0
    rows, columns = rows[is_valid], columns[is_valid]
    strongest = np.argsort(-features[GRADIENT_INDEX, rows, columns], kind="stable")[
        : min(POINT_COUNT // 3, len(rows) // 20)
    ]
    chosen = np.union1d(strongest, np.arange(0, len(rows), len(rows) // POINT_COUNT + 1))
    rows, columns = rows[chosen], columns[chosen]
    return NoiseSamples(features[:, rows, columns], band[rows, columns] ** 2 / variance_gain[rows, columns])


def fit_coefficients(samples: Sequence[NoiseSamples]) -> np.ndarray:
    """Fit one band's variance by a non-negative gamma regression, which ignores outliers."""
    features = np.hstack([item.features for item in samples]).T.astype(float)
    targets = np.concatenate([item.squared_residuals for item in samples])
    if not len(targets):
        return np.zeros(features.shape[1])
    scales = features.mean(axis=0) + 1e-12
    features /= scales
    variances = (2.2 * np.median(targets) + 1e-10) * features.mean(axis=1)
    for _ in range(6):
        weights = (targets < MAX_FITTED_Z**2 * variances) / variances
        orthogonal, triangular = np.linalg.qr(features * weights[:, None])
        coefficients = nnls(triangular, orthogonal.T @ (targets * weights))[0]
        variances = features @ coefficients + 0.02 * np.median(targets) + 1e-10
    return coefficients / scales


def predict_variances(
    template: Planes, coverage: np.ndarray, coefficients: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return each band's variance against an exact template."""
    variances = []
    for features, weights, (_, level) in zip(
        compute_features(template, coverage), coefficients, get_band_layout(len(template)), strict=True
    ):
        noise, structure = (
            np.tensordot(weights[terms].astype(np.float32), features[terms], 1)
            for terms in (slice(LEVEL_FEATURE_COUNT), slice(LEVEL_FEATURE_COUNT, None))
        )
        total = noise + structure + np.float32(1e-12)
        variances.append(
            np.maximum(total + STRUCTURE_GAIN * structure * structure / total, MIN_STDS[level] ** 2)
        )
    return variances


def _smooth_square(values: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(values * values, (3, 3), 0)


def _compute_gradient_energy(plane: np.ndarray) -> np.ndarray:
    return _smooth_square(cv2.magnitude(*(cv2.Sobel(plane, -1, dx, 1 - dx, ksize=1) for dx in (0, 1))))
