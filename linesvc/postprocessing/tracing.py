"""The pixels of the defects in a region: those beyond half of a defect's contrast."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from linesvc.postprocessing.regions import HALO_CELLS, Region
from linesvc.postprocessing.score_map import Window
from linesvc.vision.surface import CELL_SIZE, CHROMA_STEP, Surface

MAX_TRACED_AREA_PX = 400 * 400  # a larger region is measured in whole cells
MIN_PEAK_RATIO = 0.7  # of the region's contrast; a weaker component is taken for texture
MAX_SPOT_ELONGATION = 6  # length squared over area
MAX_SPOT_COUNT = 16  # per region
RING_WIDTH_PX = 6  # of a spot's own background
_KERNEL = np.ones((3, 3), np.uint8)


class PixelMask(NamedTuple):
    mask: np.ndarray  # uint8
    origin: tuple[int, int]  # x, y in `Surface.luma`
    step: int  # pixels per element
    contrast: float  # log(brightness / background); 0 if the mask is of whole cells

    @classmethod
    def from_region(cls, region: Region) -> "PixelMask":
        return cls(region.mask.view(np.uint8), _get_origin(region), CELL_SIZE, 0.0)

    @property
    def box(self) -> tuple[int, int, int, int]:
        x, y, width, height = (self.step * value for value in cv2.boundingRect(self.mask))
        return x + self.origin[0], y + self.origin[1], x + width + self.origin[0], y + height + self.origin[1]


def get_surface_contrast(surface: Surface, window: Window) -> np.ndarray:
    """Return the window's luma, or a chroma plane if the defect is mainly a change of colour."""
    luma = surface.luma[_scale_window(window, CELL_SIZE)]
    if surface.chroma is None:
        return luma
    chroma = max(
        (plane[_scale_window(window, CELL_SIZE // CHROMA_STEP)] for plane in surface.chroma), key=np.ptp
    )
    size = luma.shape[::-1]
    if np.ptp(chroma) > 1.5 * np.ptp(cv2.resize(luma, chroma.shape[::-1], interpolation=cv2.INTER_AREA)):
        return cv2.resize(chroma, size)
    return luma


def trace_defects(
    region: Region, cell_scores: np.ndarray, threshold: float, get_contrast: Callable[[Window], np.ndarray]
) -> list[PixelMask]:
    """Return a mask for each spot, and one for all else. Empty if no contrast explains the region."""
    if region.mask.all() or np.count_nonzero(region.mask) * CELL_SIZE**2 > MAX_TRACED_AREA_PX:
        return []
    plane = get_contrast(region.window)
    step = 1 if plane.size <= MAX_TRACED_AREA_PX else 2
    smoothed = cv2.GaussianBlur(plane[::step, ::step], (3, 3), 0.6)

    def upsample_cells(cells: np.ndarray) -> np.ndarray:
        return cv2.resize(cells, smoothed.shape[::-1], interpolation=cv2.INTER_NEAREST)

    cells = region.mask.view(np.uint8)
    inside = upsample_cells(cells)
    background = _compute_median(smoothed[inside == 0])
    seed_cells = cells * cv2.dilate((cell_scores > (threshold + region.score) / 2).view(np.uint8), _KERNEL)
    low, high, *_ = cv2.minMaxLoc(smoothed, upsample_cells(seed_cells) if seed_cells.any() else inside)
    contrast = low - background if background - low > high - background else high - background
    mask = inside & _exceeds_fraction(smoothed, background, contrast, 0.5)
    coverage = cv2.resize(mask * np.uint8(255), cells.shape[::-1], interpolation=cv2.INTER_AREA)
    is_explained = cv2.dilate(coverage, np.ones((2 * HALO_CELLS + 1,) * 2, np.uint8))[region.mask] > 0
    if is_explained.mean() < 0.9:  # a change of texture, or a faint line with one dark spot
        return []

    origin = _get_origin(region)
    peaks = mask & _exceeds_fraction(smoothed, background, contrast, MIN_PEAK_RATIO)
    peaks[upsample_cells(cv2.dilate((cell_scores > threshold).view(np.uint8), _KERNEL)) == 0] = 0
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask)
    strong_labels = set(labels[peaks.view(bool)].tolist())
    solid_labels = set(labels[cv2.erode(mask, _KERNEL).view(bool)].tolist())
    lengths, areas = boxes[:, 2:4].max(axis=1).tolist(), boxes[:, 4].tolist()
    spot_labels = [
        label
        for label in sorted(strong_labels & solid_labels)
        if lengths[label] ** 2 < MAX_SPOT_ELONGATION * areas[label]
    ]
    if step > 1 or not 0 < len(spot_labels) <= MAX_SPOT_COUNT:
        return [PixelMask(mask, origin, step, contrast)]
    traced = [_refine_spot(plane, labels, label, boxes[label], origin) for label in spot_labels]
    if sum(areas[label] for label in strong_labels.difference(spot_labels)) > min(
        areas[label] for label in spot_labels
    ):
        mask[np.isin(labels, spot_labels)] = 0
        traced.append(PixelMask(mask, origin, step, contrast))
    return traced


def _refine_spot(
    plane: np.ndarray, labels: np.ndarray, label: int, box: np.ndarray, origin: tuple[int, int]
) -> PixelMask:
    """Trace again between the spot's own plateau and its own background, which noise and shading spare."""
    x, y, width, height, _ = box.tolist()
    left, top = max(x - RING_WIDTH_PX, 0), max(y - RING_WIDTH_PX, 0)
    window = np.s_[top : y + height + RING_WIDTH_PX, left : x + width + RING_WIDTH_PX]
    pixels, mask = cv2.GaussianBlur(plane[window], (3, 3), 0.5), (labels[window] == label).view(np.uint8)
    vicinity = cv2.dilate(mask, _KERNEL, iterations=2)
    ring = pixels[vicinity == 0]
    plateau = pixels[cv2.erode(mask, _KERNEL, iterations=1 + (min(width, height) > 8)).view(bool)]
    contrast = 0.0
    if len(ring) and len(plateau):
        background = _compute_median(ring)
        contrast = _compute_median(plateau) - background
        refined = vicinity & _exceeds_fraction(pixels, background, contrast, 0.5)
        mask = refined if refined.any() else mask
    return PixelMask(mask, (origin[0] + left, origin[1] + top), 1, contrast)


def _exceeds_fraction(pixels: np.ndarray, background: float, contrast: float, fraction: float) -> np.ndarray:
    """A blurred edge lies at half the linear contrast, not at half the log contrast."""
    level = background + math.log1p(fraction * math.expm1(contrast))
    return pixels < level if contrast < 0 else pixels > level


def _compute_median(values: np.ndarray) -> float:
    sample = np.sort(values[:: len(values) // 500 + 1])
    return float(sample[len(sample) // 2])


def _scale_window(window: Window, factor: int) -> Window:
    rows, columns = (slice(factor * side.start, factor * side.stop) for side in window)
    return rows, columns


def _get_origin(region: Region) -> tuple[int, int]:
    rows, columns = region.window
    return CELL_SIZE * int(columns.start), CELL_SIZE * int(rows.start)
