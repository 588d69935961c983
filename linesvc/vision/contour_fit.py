"""Segmentation of a part from its background, and the fit of a four-sided outline."""

import cv2
import numpy as np

from linesvc.vision.background_map import Background
from linesvc.vision.outline import EDGE_SAMPLE_STEP, OutlineSide, QuadOutline
from linesvc.vision.robust_fit import fit_parabola

THUMBNAIL_SIZE = 256  # approximate pixels on the longer side
NEAREST_INVERSE_WARP = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
MAX_GAP_FRACTION = 0.2  # of the thumbnail's shorter side, between two pieces of one part
MIN_MERGED_SOLIDITY = 0.96


def get_full_scale(image: np.ndarray) -> int:
    return int(np.iinfo(image.dtype).max)


def downsample_frame(image: np.ndarray, stride: int | None = None) -> tuple[np.ndarray, int]:
    """Return an 8-bit thumbnail of every `stride`-th pixel, and `stride`."""
    stride = stride or max(1, round(max(image.shape[:2]) / THUMBNAIL_SIZE))
    rows, columns = ((side - 1) // stride + 1 for side in image.shape[:2])
    transform = np.array([[stride, 0.0, 0.0], [0.0, stride, 0.0]])
    thumbnail = cv2.warpAffine(image, transform, (columns, rows), flags=NEAREST_INVERSE_WARP)
    return thumbnail if image.dtype == np.uint8 else cv2.convertScaleAbs(thumbnail, alpha=1 / 257), stride


def find_blobs(mask: np.ndarray) -> list[np.ndarray]:
    """Return the contours in `mask`, largest first, after removing specks and thin lines."""
    return _find_contours(
        cv2.morphologyEx(cv2.medianBlur(mask.view(np.uint8), 3), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    )


def merge_blobs(
    blobs: list[np.ndarray], shape: tuple[int, ...], area_range: tuple[float, float] = (0, np.inf)
) -> list[np.ndarray]:
    """Join the pieces into which a bar, a vein or a grout line divides a part. The part is first.

    `blobs` are returned unchanged unless the union has a smooth outline and an area in `area_range`.
    """
    max_gap = int(MAX_GAP_FRACTION * min(shape[:2]))
    mask = np.zeros((shape[0] + 2 * max_gap, shape[1] + 2 * max_gap), np.uint8)
    cv2.fillPoly(mask, blobs, 1, offset=(max_gap, max_gap))
    min_solidity = min(MIN_MERGED_SOLIDITY, _compute_solidity(blobs[0]) - 0.01)
    for radius in np.unique(np.geomspace(1, max(1, max_gap / 2), 6).round().astype(int)):
        closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((2 * radius + 1,) * 2, np.uint8))
        merged = [contour - max_gap for contour in _find_contours(closed)]
        area = cv2.contourArea(merged[0])
        if (
            len(merged) < len(blobs)
            and max(area_range[0], 1.01 * cv2.contourArea(blobs[0])) <= area <= area_range[1]
            and _compute_solidity(merged[0]) >= min_solidity
        ):
            blobs = merged
        if len(blobs) == 1:
            break
    return blobs


def get_search_range(size: float, stride: int) -> tuple[int, int]:
    """Return how far outside a thumbnail's contour the rays start, and their length, for a part of `size`."""
    margin = 2 * stride + 4
    return margin, int(0.12 * (size / 2 + margin)) + 4 * stride + 16


def is_at_frame_border(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    x, y = points.T
    return (x < 0) | (y < 0) | (x > image.shape[1] - 1) | (y > image.shape[0] - 1)


def fit_outline(image: np.ndarray, blob: np.ndarray, stride: int, background: Background) -> QuadOutline:
    """Refine the thumbnail contour `blob` of a four-sided part."""
    centre, (width, height), angle = cv2.minAreaRect(blob)
    quarters = round(angle / 90)
    width, height = (height, width) if quarters % 2 else (width, height)
    angle_rad = np.radians(angle - 90 * quarters)
    tangent = np.array([np.cos(angle_rad), np.sin(angle_rad)])
    margin, depth = get_search_range(stride * min(width, height), stride)
    half_size = stride * np.array([width, height]) / 2 + margin
    sides = []
    for _ in range(4):
        normal = np.array([-tangent[1], tangent[0]])
        origin = stride * np.array(centre) - half_size[0] * tangent - half_size[1] * normal
        positions = EDGE_SAMPLE_STEP * np.arange(int(2 * half_size[0] / EDGE_SAMPLE_STEP) + 1)
        sides.append(_fit_side(image, background, origin, tangent, positions, margin, depth))
        tangent, half_size = normal, half_size[::-1]
    return QuadOutline(sides)


def _fit_side(
    image: np.ndarray,
    background: Background,
    origin: np.ndarray,
    tangent: np.ndarray,
    positions: np.ndarray,
    margin: int,
    depth: int,
) -> OutlineSide:
    """Search inward for the edge, from `positions` along the line through `origin`."""
    normal = np.array([-tangent[1], tangent[0]])
    origins = origin + positions[:, None] * tangent
    is_ambiguous = background.is_ambiguous(origins + margin * normal)
    offsets = background.trace_rays(image, origins, normal, depth)
    coefficients, inlier_fraction = _fit_parabola(offsets, depth, is_ambiguous)
    # A rail or a holder beside the part may exceed the threshold, but is seldom as bright as the part.
    if inlier_fraction < 0.8:
        contrast = _measure_contrast(image, background, origins + (depth - 1) * normal)
        high_offsets = background.trace_rays(
            image, origins, normal, depth, max(background.threshold, 0.6 * contrast)
        )
        candidate, candidate_fraction = _fit_parabola(high_offsets, depth, is_ambiguous)
        if candidate_fraction > inlier_fraction:
            coefficients = candidate
            starts = np.polyval(coefficients, positions) - 2
            offsets = background.trace_rays(image, origins, normal, depth, starts=starts)
    at_frame_border = np.zeros(len(origins), bool)
    if is_at_frame_border(image, origins[:: len(origins) - 1] - 2 * normal).any():
        at_frame_border = is_at_frame_border(image, origins + (offsets[:, None] - 1) * normal)
    if background.ambiguous is not None:
        is_ambiguous = background.is_ambiguous(
            origins + np.polyval(coefficients, positions)[:, None] * normal
        )
    return OutlineSide(
        origin, tangent, coefficients, offsets, at_frame_border, at_frame_border | is_ambiguous
    )


def _measure_contrast(image: np.ndarray, background: Background, points: np.ndarray) -> float:
    """Return the median distance from the background, taken at their middle, of the pixels at `points`."""
    x, y = np.clip(np.rint(points), 0, np.subtract(image.shape[1::-1], 1)).astype(int).T
    middle = int(x[len(x) // 2]), int(y[len(y) // 2])
    return float(np.median(background.compute_distances(image[y, x][None], 0, middle)))


def _fit_parabola(offsets: np.ndarray, depth: int, is_ambiguous: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the coefficients of the offset as a function of the distance, and the inlier fraction."""
    length = EDGE_SAMPLE_STEP * len(offsets)
    is_found = (offsets < depth - 2) & ~is_ambiguous
    if is_ambiguous.any() and is_found.any():
        bridged = np.interp(np.arange(len(offsets)), np.flatnonzero(is_found), offsets[is_found])
        offsets = np.where(is_ambiguous, bridged, offsets)
    (constant, linear, quadratic), inliers = fit_parabola(offsets, is_found, 1.5 + length / 2000)
    inlier_fraction = float(inliers @ ~is_ambiguous) / max(1, int(np.count_nonzero(is_found)))
    return np.array([quadratic / length**2, linear / length, constant]), inlier_fraction


def _find_contours(mask: np.ndarray) -> list[np.ndarray]:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return sorted(contours, key=cv2.contourArea, reverse=True)


def _compute_solidity(contour: np.ndarray) -> float:
    return cv2.contourArea(contour) / max(1, cv2.contourArea(cv2.convexHull(contour)))
