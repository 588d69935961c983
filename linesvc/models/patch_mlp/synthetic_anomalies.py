"""Synthetic anomalies on a product's own surface, for training from good parts alone.

Shape, size and contrast have broad distributions. The good cells outweigh the anomalies that resemble the
product's pattern, so an MLP learns only those that do not.
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from linesvc.vision.surface import CELL_SIZE, CHROMA_STEP, Surface

PIXELS_PER_ANOMALY = 130 * 130  # of the surface
MAX_ANOMALY_COUNT = 200  # per surface
SUBPIXEL_BITS = 3  # of OpenCV's drawing coordinates


class AnomalyMask(NamedTuple):
    window: tuple[slice, slice]  # on whole cells
    alpha: np.ndarray  # 0 to 1
    width: float  # of its finest detail


def synthesize_anomalies(surface: Surface, rng: Generator) -> tuple[Surface, np.ndarray]:
    """Return an anomalous copy, and each cell's sampling weight, which grows with contrast and area."""
    anomalous = replace(
        surface, luma=surface.luma.copy(), chroma=None if surface.chroma is None else surface.chroma.copy()
    )
    weights = np.zeros(surface.grid_shape)
    shape = surface.luma.shape
    for _ in range(compute_anomaly_count(surface)):
        draw = (_draw_spot, _draw_line, _draw_chip, _draw_patch)[rng.choice(4, p=[0.33, 0.37, 0.17, 0.13])]
        if (mask := draw(shape, rng)) is None:
            continue
        if draw is _draw_patch:
            _apply_texture_change(anomalous, mask, rng)
        contrast = _apply_contrast(anomalous, mask, rng, is_faint=draw is _draw_patch)
        cells = tuple(slice(side.start // CELL_SIZE, side.stop // CELL_SIZE) for side in mask.window)
        rows, columns = weights[cells].shape
        alpha = (
            mask.alpha.reshape(rows, CELL_SIZE, -1).max(axis=1).reshape(rows, columns, CELL_SIZE).max(axis=2)
        )
        covered = alpha > 0.6 * alpha.max()
        weights[cells][covered] = (contrast * alpha[covered]) ** 0.8 / covered.sum() ** 0.75
    return anomalous, weights


def compute_anomaly_count(surface: Surface) -> int:
    return int(np.clip(surface.luma.size / PIXELS_PER_ANOMALY, 3, MAX_ANOMALY_COUNT))


def _sample_log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(low * (high / low) ** rng.random())


def _sample_position(shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    return rng.random(2) * shape[::-1]


def _sample_contour(centre: np.ndarray, radii: np.ndarray, angle: float, rng: Generator) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    harmonics = sum(rng.normal(0, 0.2 / k) * np.cos(k * angles + rng.uniform(0, 7)) for k in (2, 3, 5))
    x, y = radii[:, None] * np.exp(harmonics) * [np.cos(angles), np.sin(angles)]
    return centre + np.c_[x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle)]


def _draw_spot(shape: tuple[int, ...], rng: Generator) -> AnomalyMask | None:
    radius = _sample_log_uniform(1.5, 16, rng)
    outline = _sample_contour(
        _sample_position(shape, rng),
        radius * np.array([_sample_log_uniform(1, 3, rng), 1]),
        rng.uniform(0, 7),
        rng,
    )
    return _rasterize_mask(shape, outline, 0, _sample_log_uniform(0.5, 0.6 + radius / 5, rng), radius)


def _draw_chip(shape: tuple[int, ...], rng: Generator) -> AnomalyMask | None:
    centre, axis = _sample_position(shape, rng), rng.integers(2)
    for border_axis in (axis, 1 - axis)[: 1 + (rng.random() < 0.3)]:
        centre[border_axis] = rng.integers(2) * shape[1 - border_axis]
    depth = _sample_log_uniform(6, 45, rng)
    radii = depth * np.array([_sample_log_uniform(0.5, 4, rng), 1])
    return _rasterize_mask(
        shape,
        _sample_contour(centre, radii, (1 - axis) * np.pi / 2, rng),
        0,
        _sample_log_uniform(0.5, 1.5, rng),
        depth / 2,
    )


def _draw_patch(shape: tuple[int, ...], rng: Generator) -> AnomalyMask | None:
    radius = _sample_log_uniform(12, max(13, min(70, min(shape) / 4)), rng)
    outline = _sample_contour(
        _sample_position(shape, rng),
        radius * np.array([_sample_log_uniform(1, 2, rng), 1]),
        rng.uniform(0, 7),
        rng,
    )
    return _rasterize_mask(shape, outline, 0, _sample_log_uniform(0.7, radius / 5, rng), radius / 2)


def _draw_line(shape: tuple[int, ...], rng: Generator) -> AnomalyMask | None:
    step_count = int(_sample_log_uniform(25, 350, rng) / 5)
    heading = rng.uniform(0, 7) if rng.random() < 0.6 else rng.integers(4) * np.pi / 2 + rng.normal(0, 0.06)
    curvature_std = _sample_log_uniform(0.02, 0.5, rng)
    headings = (
        heading
        + np.cumsum(rng.normal(0, curvature_std / 4, step_count))
        + rng.normal(0, curvature_std, step_count)
    )
    path = np.cumsum(5 * np.c_[np.cos(headings), np.sin(headings)], axis=0)
    width = round(_sample_log_uniform(0.8, 5, rng))
    mask = _rasterize_mask(
        shape,
        path - path.mean(axis=0) + _sample_position(shape, rng),
        width,
        _sample_log_uniform(0.5, 1.5, rng),
        width / 2,
    )
    if mask:
        mask.alpha[:] *= np.clip(
            1 + rng.uniform(0, 0.5) * _sample_smooth_noise(mask.alpha.shape, 8, rng), 0, 1.5
        )
    return mask


def _rasterize_mask(
    shape: tuple[int, ...], points: np.ndarray, thickness: int, blur: float, width: float
) -> AnomalyMask | None:
    """Draw `points` as a line of `thickness` pixels, or as a filled polygon if that is 0."""
    margin = 3 * blur + thickness + 2
    low = np.clip((points.min(axis=0) - margin) // CELL_SIZE * CELL_SIZE, 0, shape[::-1]).astype(int)
    high = np.clip(((points.max(axis=0) + margin) // CELL_SIZE + 1) * CELL_SIZE, 0, shape[::-1]).astype(int)
    if (high <= low).any():
        return None
    canvas = np.zeros((high - low)[::-1], np.uint8)
    fixed_points = [np.round((points - low) * 2**SUBPIXEL_BITS).astype(np.int32)]
    if thickness:
        cv2.polylines(canvas, fixed_points, False, 255, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
    else:
        cv2.fillPoly(canvas, fixed_points, 255, cv2.LINE_AA, SUBPIXEL_BITS)
    alpha = cv2.GaussianBlur(canvas.astype(np.float32), (0, 0), blur)
    if alpha.max() < 40:
        return None
    return AnomalyMask(np.s_[low[1] : high[1], low[0] : high[0]], alpha / alpha.max(), width)


def _sample_smooth_noise(shape: tuple[int, ...], size: float, rng: Generator) -> np.ndarray:
    coarse = rng.standard_normal((int(shape[0] / size) + 2, int(shape[1] / size) + 2), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _apply_contrast(surface: Surface, mask: AnomalyMask, rng: Generator, is_faint: bool) -> float:
    """Darken or brighten by more than the local texture, and return the absolute log contrast."""
    luma, alpha = surface.luma[mask.window], mask.alpha
    kernel_size = 2 * int(mask.width) + 1
    detail = np.abs(
        cv2.blur(luma, (kernel_size, kernel_size))
        - cv2.blur(luma, (3 * kernel_size + 4, 3 * kernel_size + 4))
    )
    min_contrast = min(max(0.05, 6 * float(np.median(detail[::2, ::2]))), 0.4)
    contrast = _sample_log_uniform(
        min_contrast, max(4 * min_contrast, 0.3) if is_faint else max(8 * min_contrast, 0.8), rng
    )
    contrast *= -1 if rng.random() < 0.75 else 0.6
    if mask.width > 2:
        alpha = alpha * (
            1 + rng.uniform(0, 0.3) * _sample_smooth_noise(alpha.shape, _sample_log_uniform(2, 12, rng), rng)
        )
    if mask.width > 2 and not is_faint and rng.random() < 0.5:  # a chip or a deposit hides the pattern
        luma += mask.alpha * (cv2.blur(luma, (9, 9)) - luma)
    luma += contrast * alpha
    if surface.chroma is not None and rng.random() < 0.5:
        rows, columns = (slice(side.start // CHROMA_STEP, side.stop // CHROMA_STEP) for side in mask.window)
        chroma_alpha = cv2.resize(
            alpha, None, fx=1 / CHROMA_STEP, fy=1 / CHROMA_STEP, interpolation=cv2.INTER_AREA
        )
        surface.chroma[:, rows, columns] += (
            rng.normal(0, 0.05 + 0.2 * abs(contrast), (2, 1, 1)) * chroma_alpha
        )
    return abs(contrast)


def _apply_texture_change(surface: Surface, mask: AnomalyMask, rng: Generator) -> None:
    """Attenuate, amplify, displace or replace the high-frequency detail."""
    luma = surface.luma[mask.window]
    size = 2 * int(_sample_log_uniform(2, 8, rng)) + 1
    detail = luma - cv2.blur(luma, (size, size))
    match rng.integers(4):
        case 0:
            new_detail = detail * _sample_log_uniform(0.2, 0.6, rng)
        case 1:
            new_detail = detail * _sample_log_uniform(1.6, 3, rng)
        case 2:
            new_detail = np.roll(detail, rng.integers(8, 64, 2), (0, 1)) * _sample_log_uniform(1.3, 2.5, rng)
        case _:
            new_detail = 0.5 * detail + _sample_smooth_noise(
                luma.shape, _sample_log_uniform(1.5, 5, rng), rng
            ) * detail.std() * _sample_log_uniform(0.7, 2, rng)
    luma += mask.alpha * (new_detail - detail + rng.normal(0, 0.06))
