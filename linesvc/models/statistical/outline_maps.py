"""Score maps of a part's outline: chips, broken corners, size and shape."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from linesvc.postprocessing.defect_classifier import DefectKind
from linesvc.postprocessing.score_map import ScoreMap, ScoreMapSpec
from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.outline import Outline, QuadOutline
from linesvc.vision.rectification import Rectifier
from linesvc.vision.surface import CELL_SIZE, Surface

_get_spec = cache(ScoreMapSpec)


def compute_outline_maps(part: PartImage, corner_fraction: float, size_gain: float) -> Iterator[ScoreMap]:
    if part.rectifier is None:
        return
    outline = part.rectifier.outline
    if isinstance(outline, QuadOutline):
        chips, corners = _map_side_depths(outline, part.surface, corner_fraction)
    else:
        chips, corners = _map_contour_depths(part.rectifier, part.surface, corner_fraction)
    yield ScoreMap(_get_spec("chip", DefectKind.CHIP), np.log(chips + CELL_SIZE / 4))
    yield ScoreMap(_get_spec("broken_corner", DefectKind.BROKEN_CORNER), np.log(corners + CELL_SIZE / 4))
    yield from _score_dimensions(outline, size_gain)


def _map_side_depths(outline: QuadOutline, surface: Surface, min_corner_fraction: float) -> np.ndarray:
    """Return the depth of the edge per cell: one map away from the corners, and one near them."""
    chips, corners = depth_maps = np.zeros((2, *surface.grid_shape), np.float32)
    for side_index in range(4):
        depths = outline.compute_chip_depths(side_index)
        # This rotation of the grid has the side in its first row.
        chip_row, corner_row = (
            np.rot90(m, side_index - surface.rotation_quarters)[0] for m in (chips, corners)
        )
        fractions = (np.arange(len(depths)) + 0.5) / max(1, len(depths))
        cell_indices = (fractions * len(chip_row)).astype(int)
        corner_fraction = max(min_corner_fraction, 2 / len(chip_row))
        is_corner = np.minimum(fractions, 1 - fractions) < corner_fraction
        np.maximum.at(chip_row, cell_indices[~is_corner], depths[~is_corner])
        np.maximum.at(corner_row, cell_indices[is_corner], depths[is_corner])
    return depth_maps


def _map_contour_depths(rectifier: Rectifier, surface: Surface, corner_fraction: float) -> np.ndarray:
    """As `_map_side_depths`, for any shape. A depth goes to the nearest cell inside the edge."""
    edge, vertices = rectifier.outline.edge, rectifier.outline.vertices
    samples = np.flatnonzero(edge.depths > 0.5)
    points = edge.points[samples]
    inner_points = points + (rectifier.border_margin + CELL_SIZE / 2) * edge.normals[samples]
    rows, columns = surface.grid_shape[:: -1 if surface.rotation_quarters % 2 else 1]
    padding = (CELL_SIZE * np.array([columns, rows]) - rectifier.shape[::-1]) // 2
    cells = (rectifier.map_to_face(inner_points) + padding) // CELL_SIZE
    x, y = np.clip(cells, 0, (columns - 1, rows - 1)).astype(int).T
    corner_size = max(corner_fraction * min(rectifier.shape), 2 * CELL_SIZE)
    is_corner = np.abs((points[:, None] - vertices) @ [1, 1j]).min(axis=1, initial=np.inf) < corner_size
    depth_maps = np.zeros((2, rows, columns), np.float32)
    np.maximum.at(depth_maps, (is_corner.astype(int), y, x), edge.depths[samples])
    return np.ascontiguousarray(np.rot90(depth_maps, surface.rotation_quarters, axes=(1, 2)))


def _score_dimensions(outline: Outline, size_gain: float) -> Iterator[ScoreMap]:
    diagonals = np.linalg.norm(outline.corners[:2] - outline.corners[2:], axis=1)
    width, length = np.log(sorted(outline.size))
    for name, kind, value in (
        ("width_low", DefectKind.WRONG_SIZE, -width),
        ("width", DefectKind.WRONG_SIZE, width),
        ("length_low", DefectKind.WRONG_SIZE, -length),
        ("length", DefectKind.WRONG_SIZE, length),
        (
            "taper",
            DefectKind.WRONG_SHAPE,
            np.abs(np.log(outline.lengths[:2] / outline.lengths[2:])).max(),
        ),
        ("skew", DefectKind.WRONG_SHAPE, abs(np.log(diagonals[0] / diagonals[1]))),
    ):
        yield ScoreMap.from_scalar(_get_spec(name, kind), size_gain * value)
