"""Non-rigid registration of a part to a template, by Lucas-Kanade steps on a mesh."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from linesvc.models.print_template.affine import create_scaling, fit_transform, transform_points
from linesvc.models.print_template.identification import BASE_STEP, compute_base_level
from linesvc.models.print_template.planes import (
    BLUR_RADIUS,
    LOG_SCALE,
    LUMA_STEP,
    MESH_STEP,
    Planes,
    compute_log_frames,
    create_lattice,
    sample_planes,
)
from linesvc.preprocessing.part_image import PartImage

INITIAL_POINT_COUNT, FINAL_POINT_COUNT, MIN_POINT_COUNT = 32, 64, 8  # in the block around a node
MAX_ITERATIONS = 5  # per resolution
COARSE_TOLERANCE, FINE_TOLERANCE = 0.5, 0.25  # in samples of the image
MAX_STALE_FRACTION = 0.005  # of the nodes, at which the iterations end
MIN_RESIDUAL_STD = 0.002  # nepers; it bounds the weight of a saturated block


class AlignedPart(NamedTuple):
    planes: Planes  # in print coordinates
    mask: np.ndarray  # uint8, 255 on the luma samples that lie on the part's face
    transform: np.ndarray  # the affine part of the map from print coordinates to face coordinates
    frame_mesh: np.ndarray  # the frame position of each node


def sample_part(part: PartImage, transform: np.ndarray, luma_shape: tuple[int, ...]) -> AlignedPart:
    """Resample `part` through the affine `transform` alone."""
    mesh = transform_points(transform, create_nodes(luma_shape))
    return _sample_face(part, mesh, part.map_to_frame(mesh).astype(np.float32))


def register_part(
    part: PartImage, transform: np.ndarray, luma: np.ndarray, coverage: np.ndarray
) -> AlignedPart:
    """Refine `transform` against a template's `luma`, which is valid where the uint8 `coverage` is 255."""
    mesh = transform_points(transform, create_nodes(luma.shape))
    mask = coverage & _draw_face_mask(part, transform, luma.shape)

    base = (part.get_cached(compute_base_level) * np.float32(LOG_SCALE)).astype(np.int16)
    base_mesh = ((mesh - 0.5) / BASE_STEP).astype(np.float32)
    _refine_mesh(base, base_mesh, cv2.pyrDown(luma), np.ascontiguousarray(mask[::2, ::2]), COARSE_TOLERANCE)
    mesh = BASE_STEP * base_mesh.astype(float) + 0.5

    # The frame itself is sampled, since the rectified face has errors of up to half a pixel.
    initial_frame_mesh = part.map_to_frame(mesh)
    frame_mesh = initial_frame_mesh.astype(np.float32)
    _refine_mesh(part.get_cached(compute_log_frames)[0], frame_mesh, luma, mask, FINE_TOLERANCE)
    to_face = fit_transform(initial_frame_mesh, mesh)
    to_face[:2, 2] = 0
    return _sample_face(part, mesh + transform_points(to_face, frame_mesh - initial_frame_mesh), frame_mesh)


def create_nodes(luma_shape: tuple[int, ...]) -> np.ndarray:
    """Return the print coordinates of the mesh that covers a template."""
    rows, columns = (side * LUMA_STEP // MESH_STEP + 1 for side in luma_shape)
    nodes = np.empty((rows, columns, 2))
    nodes[..., 0], nodes[..., 1] = MESH_STEP * np.arange(columns), MESH_STEP * np.arange(rows)[:, None]
    return nodes


def _get_luma_shape(mesh: np.ndarray) -> tuple[int, ...]:
    return tuple((side - 1) * MESH_STEP // LUMA_STEP for side in mesh.shape[:2])


def _sample_face(part: PartImage, mesh: np.ndarray, frame_mesh: np.ndarray) -> AlignedPart:
    transform = fit_transform(create_nodes(_get_luma_shape(mesh)), mesh)
    planes = sample_planes(part.get_cached(compute_log_frames), frame_mesh)
    return AlignedPart(planes, _draw_face_mask(part, transform, planes[0].shape, mesh), transform, frame_mesh)


def _draw_face_mask(
    part: PartImage, transform: np.ndarray, luma_shape: tuple[int, ...], mesh: np.ndarray | None = None
) -> np.ndarray:
    """Return the samples that lie on the face. With `mesh`, its outline follows the warp."""
    margin = BLUR_RADIUS + LUMA_STEP / 2
    size = np.subtract(part.grey.shape[::-1], 1 + 2 * margin)
    inverse = np.linalg.inv(transform)
    border = margin + size * _get_unit_outline(1 if mesh is None else max(mesh.shape[:2]) // 2)
    if mesh is not None:
        indices = np.round(transform_points(inverse, border) / MESH_STEP).astype(int)
        indices = np.minimum(np.maximum(indices, 0), (mesh.shape[1] - 1, mesh.shape[0] - 1))
        border -= mesh[indices[:, 1], indices[:, 0]] - transform_points(transform, MESH_STEP * indices)
    polygon = np.round(transform_points(inverse, border) / LUMA_STEP).astype(np.int32)
    mask = cv2.fillPoly(np.zeros(luma_shape, np.uint8), [polygon], 255)
    if part.rectifier and (shape_mask := part.rectifier.mask) is not None:  # the part is not four-sided
        to_face, flags = transform @ create_scaling(LUMA_STEP), cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        on_part = cv2.warpAffine(shape_mask, to_face[:2], luma_shape[::-1], flags=flags)
        return cv2.copyTo(mask, cv2.erode(on_part, np.ones((5, 5), np.uint8)))
    return mask


@cache
def _get_unit_outline(side_point_count: int) -> np.ndarray:
    positions = np.arange(4 * side_point_count) / side_point_count
    return np.c_[
        np.interp(positions, range(5), (0, 1, 1, 0, 0)), np.interp(positions, range(5), (0, 0, 1, 1, 0))
    ]


def _refine_mesh(
    image: np.ndarray, mesh: np.ndarray, template: np.ndarray, mask: np.ndarray, tolerance: float
) -> None:
    """Move the nodes of `mesh`, which are positions in the int16 `image`, in place.

    A block is measured again only when its node has moved by more than `tolerance` since.
    """
    cell_size = len(template) // (len(mesh) - 1)
    moments = np.zeros((5, *mesh.shape[:2]), np.float32)
    travel = np.full((2, *mesh.shape[:2]), np.inf, np.float32)
    for iteration in range(MAX_ITERATIONS):
        is_stale = np.abs(travel).max(axis=0) > tolerance
        if np.count_nonzero(is_stale) <= MAX_STALE_FRACTION * is_stale.size:
            break
        moments[3:] = 0  # the other blocks hold their nodes in place
        pattern = _get_block_pattern(cell_size, FINAL_POINT_COUNT if iteration else INITIAL_POINT_COUNT)
        _update_block_moments(image, mesh, template, mask, *pattern, is_stale, moments)
        step = _solve_step(moments)
        mesh += step.transpose(1, 2, 0)
        travel = np.where(is_stale, step, travel + step)


@cache
def _get_block_pattern(cell_size: int, point_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column offsets of a block's points, and their weights of the 3 x 3 nearest nodes."""
    if point_count < cell_size**2:
        offsets = (create_lattice(point_count).T * cell_size).astype(np.int32) - cell_size // 2
    else:
        offsets = np.indices((cell_size, cell_size), np.int32).reshape(2, -1) - cell_size // 2
    rows, columns = np.maximum(0, 1 - np.abs(offsets[:, None] / cell_size - np.arange(-1, 2)[:, None]))
    return np.ascontiguousarray(offsets), (rows[:, None] * columns).reshape(9, -1).astype(np.float32, "C")


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _update_block_moments(
    image: np.ndarray,
    mesh: np.ndarray,
    template: np.ndarray,
    mask: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    is_stale: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Set the normal equations (xx, xy, yy, x, y) of the displacement of the block around each stale node."""
    row_count, column_count = is_stale.shape
    height, width = template.shape
    cell_size, count = height // (row_count - 1), offsets.shape[1]
    pixels, stride, one = image.ravel(), np.uint64(image.shape[1]), np.uint64(1)
    max_x, max_y, zero = np.float32(image.shape[1] - 1.01), np.float32(image.shape[0] - 1.01), np.float32(0)
    samples, is_covered, scale = template.ravel(), mask.ravel(), np.float32(1 / LOG_SCALE)
    # The rows of `terms`: x and y, which become the derivatives; the error; the template; the validity.
    terms, indices = np.empty((5, count), np.float32), np.empty((2, count), np.uint32)
    for row in range(row_count):
        for column in range(column_count):
            if not is_stale[row, column]:
                continue
            terms[:2] = 0
            for node in range(9):
                i = min(max(row + node // 3 - 1, 0), row_count - 1)
                j = min(max(column + node % 3 - 1, 0), column_count - 1)
                for axis in range(2):
                    position = mesh[i, j, axis]
                    for k in range(count):
                        terms[axis, k] += position * weights[node, k]
            for k in range(count):
                x, y = min(max(terms[0, k], zero), max_x), min(max(terms[1, k], zero), max_y)
                i, j = row * cell_size + offsets[0, k], column * cell_size + offsets[1, k]
                is_inside = (i >= 0) & (i < height) & (j >= 0) & (j < width)
                terms[4, k] = is_inside & (x == terms[0, k]) & (y == terms[1, k])
                terms[0, k], terms[1, k] = x - np.floor(x), y - np.floor(y)
                indices[0, k] = np.int32(y) * np.int32(stride) + np.int32(x)
                indices[1, k] = (i * width + j) * is_inside
            for k in range(count):
                pixel, sample, x, y = np.uint64(indices[0, k]), indices[1, k], terms[0, k], terms[1, k]
                upper, lower = np.int32(pixels[pixel]), np.int32(pixels[pixel + stride])
                upper_slope = np.float32(np.int32(pixels[pixel + one]) - upper)
                lower_slope = np.float32(np.int32(pixels[pixel + stride + one]) - lower)
                top = np.float32(upper) + x * upper_slope
                dy = np.float32(lower) + x * lower_slope - top
                terms[0, k], terms[1, k] = scale * (upper_slope + y * (lower_slope - upper_slope)), scale * dy
                terms[2, k], terms[3, k] = scale * (top + y * dy) - samples[sample], samples[sample]
                terms[4, k] *= np.float32(is_covered[sample] & 1)
            _reduce_block(terms, moments, row, column)


@njit(inline="always")
def _reduce_block(terms: np.ndarray, moments: np.ndarray, row: int, column: int) -> None:
    """A block has its own gain and offset, and counts by its inverse residual variance: a defect little."""
    x_sum = y_sum = error_sum = value_sum = count = np.float32(0)
    for k in range(terms.shape[1]):
        x_sum, y_sum = x_sum + terms[4, k] * terms[0, k], y_sum + terms[4, k] * terms[1, k]
        error_sum, value_sum = error_sum + terms[4, k] * terms[2, k], value_sum + terms[4, k] * terms[3, k]
        count += terms[4, k]
    scale = np.float32(1) / (count + np.float32(1e-6))
    ee = ev = vv = xx = xy = yy = xe = ye = xv = yv = np.float32(0)
    for k in range(terms.shape[1]):
        x, y = terms[4, k] * (terms[0, k] - scale * x_sum), terms[4, k] * (terms[1, k] - scale * y_sum)
        e, v = (
            terms[4, k] * (terms[2, k] - scale * error_sum),
            terms[4, k] * (terms[3, k] - scale * value_sum),
        )
        ee, ev, vv, xx, xy = ee + e * e, ev + e * v, vv + v * v, xx + x * x, xy + x * y
        yy, xe, ye, xv, yv = yy + y * y, xe + x * e, ye + y * e, xv + x * v, yv + y * v
    gain = min(max(float(ev / (vv + 1e-12)), -0.3), 0.3)
    variance = scale * (ee - 2 * gain * ev + gain * gain * vv) + MIN_RESIDUAL_STD**2
    weight = (count >= MIN_POINT_COUNT) / variance
    for index, value in enumerate((float(xx), float(xy), float(yy))):
        moments[index, row, column] = weight * value
    moments[3, row, column], moments[4, row, column] = weight * (gain * xv - xe), weight * (gain * yv - ye)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _solve_step(moments: np.ndarray) -> np.ndarray:
    """Return the nodes' displacements, as a sum of fields from smooth to local. It alters `moments`.

    Each field pools the normal equations over its neighbourhood, with a prior of one sample. So where the
    print is plain, or has one direction, a node follows its neighbours.
    """
    _, row_count, column_count = moments.shape
    step, scratch = np.zeros((2, row_count, column_count), np.float32), moments.copy()
    for column_passes, row_passes in ((4, 4), (5, 1), (2, 2), (1, 1), (1, 1), (1, 1)):  # (5, 1): belt speed
        pooled = moments.copy()
        for index in range(column_passes):
            _pool_neighbours(pooled.reshape(-1, column_count), scratch.reshape(-1, column_count), 2**index)
            pooled, scratch = scratch, pooled
        for index in range(row_passes):
            _pool_neighbours(pooled.reshape(5, -1), scratch.reshape(5, -1), 2**index * column_count)
            pooled, scratch = scratch, pooled
        for i in range(row_count):
            for j in range(column_count):
                xx, xy, yy = pooled[0, i, j], pooled[1, i, j], pooled[2, i, j]
                damping = np.float32(1) + np.float32(0.003) * (xx + yy)
                xx, yy = xx + damping, yy + damping
                x = (yy * pooled[3, i, j] - xy * pooled[4, i, j]) / (xx * yy - xy * xy)
                y = (xx * pooled[4, i, j] - xy * pooled[3, i, j]) / (xx * yy - xy * xy)
                step[0, i, j] += x
                step[1, i, j] += y
                moments[3, i, j] -= moments[0, i, j] * x + moments[1, i, j] * y
                moments[4, i, j] -= moments[1, i, j] * x + moments[2, i, j] * y
    return step


@njit(fastmath=True, error_model="numpy")
def _pool_neighbours(source: np.ndarray, target: np.ndarray, distance: int) -> None:
    """Filter each row with (1/2, 1, 1/2) at `distance`, padded with zeros."""
    half = np.float32(0.5)
    for row in range(len(source)):
        values, output = source[row], target[row]
        for i in range(len(values)):
            output[i] = values[i]
        later_values, later_output = values[distance:], output[distance:]
        for i in range(len(later_values)):
            output[i] += half * later_values[i]
        for i in range(len(later_values)):
            later_output[i] += half * values[i]
