"""Connected regions of a thresholded score map."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from linesvc.postprocessing.score_map import Window
from linesvc.vision.surface import CELL_SIZE

HYSTERESIS = 0.8  # cells this far under the threshold join the region that they touch
HALO_CELLS = 8  # the coarse scales respond to a strong defect up to this distance


class Region(NamedTuple):
    window: Window  # on the grid
    mask: np.ndarray  # of the window's cells
    score: float

    def restrict_to_box(self, box: tuple[int, int, int, int], scores: np.ndarray) -> "Region":
        """Return the cells under `box`, which is in pixels of the surface."""
        x0, y0, x1, y1 = box
        window = np.s_[y0 // CELL_SIZE : -(-y1 // CELL_SIZE), x0 // CELL_SIZE : -(-x1 // CELL_SIZE)]
        vicinity = scores[
            max(window[0].start - 1, 0) : window[0].stop + 1, max(window[1].start - 1, 0) : window[1].stop + 1
        ]
        return Region(window, np.ones(scores[window].shape, bool), float(vicinity.max()))

    def overlaps_window(self, other: "Region") -> bool:
        return all(
            a.start < b.stop and b.start < a.stop for a, b in zip(self.window, other.window, strict=True)
        )


def find_regions(scores: np.ndarray, threshold: float) -> Iterator[Region]:
    """Yield the regions that exceed `threshold`, highest first. Gaps of up to two cells are bridged."""
    seeds = np.flatnonzero(scores > threshold)
    if not len(seeds):
        return
    candidates = scores > threshold - HYSTERESIS
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(
        cv2.dilate(candidates.view(np.uint8), np.ones((3, 3)))
    )
    seeds = seeds[np.argsort(-scores.flat[seeds], kind="stable")]
    for seed in seeds[np.sort(np.unique(labels.flat[seeds], return_index=True)[1])]:
        label = labels.flat[seed]
        x, y, width, height, _ = boxes[label]
        window = np.s_[y : y + height, x : x + width]
        yield from _split_sparse_region(
            window, (labels[window] == label) & candidates[window], scores, threshold
        )


def _split_sparse_region(
    window: Window, mask: np.ndarray, scores: np.ndarray, threshold: float
) -> Iterator[Region]:
    """Bisect a large network of crossing lines, whose bounding box would not localise anything."""
    score = float(scores[window][mask].max(initial=-np.inf))
    if score <= threshold:
        return
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    is_sparse = width * height > max(scores.size / 12, 64**2) and mask.sum() < 0.2 * width * height
    if not is_sparse or min(cv2.minAreaRect(cv2.findNonZero(mask.view(np.uint8)))[1]) < 0.2 * max(
        width, height
    ):
        yield Region(window, mask, score)
        return
    axis, middle = (0, y + height // 2) if height > width else (1, x + width // 2)
    start, stop = window[axis].start, window[axis].stop
    spans = slice(start, start + middle), slice(start + middle, stop)
    for span, half in zip(spans, np.split(mask, [middle], axis), strict=True):
        half_window = (span, window[1]) if axis == 0 else (window[0], span)
        yield from _split_sparse_region(half_window, half.copy(), scores, threshold)


def find_embedded_blobs(region: Region, scores: np.ndarray, solid_mask: np.ndarray) -> Iterator[Region]:
    """Yield compact blobs of `solid_mask` in a much larger region: a hole on a crack is a separate defect."""
    rows, columns = region.window
    cores = region.mask & solid_mask[region.window]
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(cores.view(np.uint8))
    for label, (x, y, width, height, area) in enumerate(boxes[1:], 1):
        exceeds_halo = max(region.mask.shape) > max(width, height) + 3 * HALO_CELLS
        if (
            exceeds_halo
            and 2 <= area < region.mask.sum() / 10
            and max(width, height) <= 3 * min(width, height)
        ):
            top, left = max(y - 2, 0), max(x - 2, 0)
            core = labels[top : y + height + 2, left : x + width + 2] == label
            mask = cv2.dilate(core.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
            top, left = top + rows.start, left + columns.start
            window = np.s_[top : top + mask.shape[0], left : left + mask.shape[1]]
            yield Region(window, mask, float(scores[window][core].max()))
