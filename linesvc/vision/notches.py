"""Notches in a part's edge: chips, broken corners, and the ends of bars with the background's colour."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from linesvc.vision.background_map import Background
from linesvc.vision.outline import EDGE_SAMPLE_STEP, EdgeProfile, Outline
from linesvc.vision.subpixel_edges import refine_edges

MIN_CHIP_DEPTH_PX = 1.1  # the quantisation of an intact edge stays under this
MIN_BAR_DEPTH_PX = 2.5
MAX_NOTCH_COUNT = 100  # per part, deepest first
MAX_WINDOW_SIDE = 384  # elements per side of the mask in which a notch is measured
MAX_BAR_WIDTH_FRACTION = 0.1  # of the part's shorter side
FLANK_SAMPLE_COUNT = 24
SUBPIXEL_BITS = 4


class Chip(NamedTuple):
    points: np.ndarray  # its contour in the frame, N x 2
    area_px: float
    length_px: float  # the largest distance between two of its points
    depth_px: float  # from the intact outline
    is_corner: bool


class _ResampledWindow(NamedTuple):
    """A region of the frame, resampled."""

    is_background: np.ndarray
    origin: np.ndarray  # the frame coordinates of element (0, 0)
    step: float  # pixels per element

    def fill_polygon(self, points: np.ndarray) -> np.ndarray:
        fixed_point = np.rint((points - self.origin) / self.step * (1 << SUBPIXEL_BITS)).astype(np.int32)
        mask = np.zeros(self.is_background.shape, np.uint8)
        return cv2.fillPoly(mask, [fixed_point], 1, cv2.LINE_8, SUBPIXEL_BITS)

    def trace_contour(self, mask: np.ndarray) -> np.ndarray:
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return (self.origin + self.step * np.concatenate(contours)[:, 0]).astype(np.float32)


def measure_chips(image: np.ndarray, background: Background, outline: Outline) -> list[Chip]:
    """Return the areas inside `outline` that show background and are open to its edge, deepest first."""
    runs = _find_runs(outline.edge, MIN_CHIP_DEPTH_PX)
    return [chip for run in runs if (chip := _measure_chip(image, background, outline, run))]


def hide_bars(image: np.ndarray, background: Background, outline: Outline) -> Outline:
    """Hide the edge where a bar, a vein or a grout line meets it. The surface scorers judge those."""
    if outline.max_depth <= MIN_BAR_DEPTH_PX:
        return outline
    edge, max_width = outline.edge, MAX_BAR_WIDTH_FRACTION * min(outline.size)
    is_bar = np.zeros(len(edge.points), bool)
    for run in _find_runs(edge, MIN_BAR_DEPTH_PX):
        if EDGE_SAMPLE_STEP * len(run) <= max_width and _is_background_bar(image, background, edge, run):
            is_bar.put(np.arange(run[0] - 1, run[0] + len(run) + 1), True, "wrap")
    return outline.hide_samples(is_bar) if is_bar.any() else outline


def _find_runs(edge: EdgeProfile, min_depth: float) -> Iterator[np.ndarray]:
    """Yield the indices of each run of samples over `min_depth`. Gaps of two samples are bridged."""
    deep, count = np.flatnonzero(edge.depths > min_depth), len(edge.depths)
    if not len(deep):
        return
    ends = np.flatnonzero(np.diff(deep, append=deep[0] + count) > 3)
    runs = [
        np.arange(start, end + count * (end < start) + 1) % count
        for start, end in zip(deep[(np.roll(ends, 1) + 1) % len(deep)], deep[ends], strict=True)
    ]
    yield from sorted(runs, key=lambda run: -edge.depths[run].max())[:MAX_NOTCH_COUNT]


def _is_background_bar(image: np.ndarray, background: Background, edge: EdgeProfile, run: np.ndarray) -> bool:
    """A bar continues far into the face at about the width that it has at the edge."""
    width = EDGE_SAMPLE_STEP * len(run)
    reach = max(24, 3 * width)
    window = _crop_window(image, background, edge.points[run], reach + 2, max_zoom=1)
    inside = window.fill_polygon(edge.points + 2 * edge.normals)
    notch = _select_components(window.is_background & inside, window.fill_polygon(_sweep_rays(edge, run)))
    points = window.origin + window.step * np.argwhere(notch)[:, ::-1]
    middle = run[len(run) // 2]
    distances = np.linalg.norm(points - edge.points[middle], axis=1)
    far_area = np.count_nonzero((distances > reach / 2) & (distances <= reach)) * window.step**2
    depth = ((points - edge.points[middle]) @ edge.normals[middle]).max(initial=0)
    return bool(distances.max(initial=0) > reach and depth > reach / 2 and width < 4 * far_area / reach + 4)


def _measure_chip(
    image: np.ndarray, background: Background, outline: Outline, run: np.ndarray
) -> Chip | None:
    edge = outline.edge
    swept = _sweep_rays(edge, run)
    # Rays of equal, maximal depth ended before they met the part.
    is_deeper = edge.depths[run].max() > 16 and np.mean(edge.depths[run] > edge.depths[run].max() - 2) > 0.3
    window = _crop_window(image, background, swept, EDGE_SAMPLE_STEP * len(run) * is_deeper + 8, max_zoom=4)
    if background.ambiguous is not None:  # the part itself matches the background there
        y, x = np.nonzero(window.is_background)
        window.is_background[y, x] = ~background.is_ambiguous(window.origin + window.step * np.c_[x, y])
    intact = edge.points + _measure_edge_bias(image, background, edge, run) * edge.normals
    # The core is clear of the edge, so that a sliver along the edge cannot lengthen the chip.
    clearance = max(0.8, window.step)
    core = window.is_background & window.fill_polygon(intact + clearance * edge.normals)
    core = _select_components(core, window.fill_polygon(swept))
    if not core.any():
        return None
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(1.3 * clearance / window.step) + 1,) * 2)
    inside = window.fill_polygon(intact + window.step / 2 * edge.normals)  # filling includes the boundary
    mask = cv2.dilate(core, kernel) & window.is_background & inside
    points, hull = window.trace_contour(mask), cv2.convexHull(window.trace_contour(core))[:, 0]
    is_corner = outline.measure_margins(hull)[1] < 4 + 2 * window.step
    # Blur widens a chip's mouth, so the length is the core's. At a corner, the clearance shortens both ends.
    length = np.linalg.norm(hull[:, None] - hull, axis=2).max() + window.step + 2 * clearance * is_corner
    depth = np.linalg.norm(points[:, None] - intact[run], axis=2).min(axis=1).max()
    return Chip(points, cv2.countNonZero(mask) * window.step**2, float(length), float(depth), is_corner)


def _measure_edge_bias(
    image: np.ndarray, background: Background, edge: EdgeProfile, run: np.ndarray
) -> float:
    """Return the offset of the true edge beside `run` from the outline, which lies on the blur's foot."""
    steps = np.arange(2, FLANK_SAMPLE_COUNT + 2)
    flanks = np.r_[run[0] - steps, run[-1] + steps] % len(edge.points)
    offsets = refine_edges(image, edge.points[flanks], edge.normals[flanks], background.threshold)
    offsets = offsets[np.isfinite(offsets)]
    return float(np.median(offsets)) if len(offsets) else 0.0


def _sweep_rays(edge: EdgeProfile, run: np.ndarray) -> np.ndarray:
    """Return the convex polygon that the rays of `run` cross before they meet the part."""
    ends = edge.points[run] + (edge.depths[run, None].clip(0) + 1) * edge.normals[run]
    return cv2.convexHull(np.vstack([edge.points[run], ends]).astype(np.float32))[:, 0]


def _crop_window(
    image: np.ndarray, background: Background, points: np.ndarray, padding: float, max_zoom: int
) -> _ResampledWindow:
    """Segment the bounding box of `points` and `padding`, at half the part's contrast."""
    size = np.array(image.shape[1::-1])
    left, top = start = np.clip(points.min(axis=0) - padding, 0, size - 1).astype(int)
    right, bottom = np.clip(points.max(axis=0) + padding + 2, start + 1, size).astype(int)
    side = int(max(right - left, bottom - top))
    stride, zoom = side // MAX_WINDOW_SIDE + 1, min(max(MAX_WINDOW_SIDE // side, 1), max_zoom)
    pixels = image[top:bottom:stride, left:right:stride]
    distances = background.compute_distances(pixels, stride, (left, top))
    # The part's contrast depends on the position if the background has a pattern.
    surface = pixels[distances > background.threshold]
    intact = np.full_like(
        pixels, np.median(surface[:: len(surface) // 500 + 1], axis=0) if len(surface) else 0
    )
    levels = np.maximum(background.compute_distances(intact, stride, (left, top)) / 2, background.threshold)
    is_background = cv2.resize(distances - levels, None, fx=zoom, fy=zoom) <= 0
    return _ResampledWindow(is_background.view(np.uint8), start + (1 / zoom - 1) / 2, stride / zoom)


def _select_components(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the connected components of `mask` that overlap `seeds`."""
    count, labels = cv2.connectedComponents(mask)
    is_selected = np.zeros(count, np.uint8)
    is_selected[labels[(seeds & mask).view(bool)].astype(int)] = 1
    return is_selected[labels.astype(int)]
