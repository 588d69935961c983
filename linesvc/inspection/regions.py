"""A recipe's regions, in the part's own coordinates: fractions of its width and height."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linesvc.config.rules import RegionRule
from linesvc.postprocessing.erasure import erase_points
from linesvc.postprocessing.score_map import ScoreMap
from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.surface import CELL_SIZE

REFERENCE_WIDTH_PX = 16  # around an excluded region; its range of levels is the normal one
_CELL_CORNERS = CELL_SIZE // 2 * np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])


class PartCoordinates(NamedTuple):
    """An affine map from face pixels. A printed part has its face's orientation; any other, the frame's."""

    matrix: np.ndarray
    offset: np.ndarray

    @classmethod
    def from_part(cls, part: PartImage, face_rotation_deg: int | None) -> "PartCoordinates":
        margin = part.rectifier.border_margin if part.rectifier else 0
        scale = 1 / np.add(part.face.shape[1::-1], 2 * margin)
        matrix, offset = np.diag(scale), (margin + 0.5) * scale
        for _ in range((face_rotation_deg or 0) // 90 % 4):  # (u, v) becomes (v, 1 - u)
            matrix, offset = matrix[:, ::-1] * (1, -1), offset[::-1] * (1, -1) + (0, 1)
        return cls(matrix, offset)

    def map_from_face(self, points: np.ndarray) -> np.ndarray:
        return points @ self.matrix + self.offset

    def compute_face_box(self, region: RegionRule) -> np.ndarray:
        """Return [[x0, y0], [x1, y1]] in face pixels."""
        return np.sort((np.reshape(region.box, (2, 2)) - self.offset) @ np.linalg.inv(self.matrix), axis=0)


def erase_excluded_marks(
    part: PartImage, regions: Sequence[RegionRule], coordinates: PartCoordinates
) -> PartImage:
    """Erase what stands out in the excluded regions, since its response would reach beyond them."""
    point_sets = []
    for region in regions:
        if region.sensitivity:
            continue
        (x0, y0), (x1, y1) = np.maximum(np.ceil(coordinates.compute_face_box(region)), 0).astype(int)
        left, top = max(x0 - REFERENCE_WIDTH_PX, 0), max(y0 - REFERENCE_WIDTH_PX, 0)
        pixels = part.grey[top : y1 + REFERENCE_WIDTH_PX, left : x1 + REFERENCE_WIDTH_PX]
        is_inside = np.zeros(pixels.shape, bool)
        is_inside[y0 - top : y1 - top, x0 - left : x1 - left] = True
        if is_inside.all():
            continue
        low, high = np.quantile(pixels[~is_inside][::3], (0.02, 0.98))
        is_mark = is_inside & ((pixels < 1.5 * low - 0.5 * high) | (pixels > 1.5 * high - 0.5 * low))
        if np.count_nonzero(is_mark) > CELL_SIZE:
            point_sets.append(np.argwhere(is_mark)[:, ::-1] + (left, top))
    return erase_points(part, point_sets) if point_sets else part


def compute_cell_weights(
    part: PartImage, regions: Sequence[RegionRule], coordinates: PartCoordinates, erased: Sequence[np.ndarray]
) -> np.ndarray:
    """Return each cell's sensitivity. A later region overrides an earlier one, and erased points get 0."""
    surface = part.surface
    weights = np.ones(surface.grid_shape, np.float32)
    for region in regions:
        box = np.sort(surface.map_from_face(coordinates.compute_face_box(region)), axis=0)
        (x0, y0), (x1, y1) = np.maximum(np.rint(box / CELL_SIZE), 0).astype(int)
        weights[y0:y1, x0:x1] = region.sensitivity
    for points in erased:
        cells = (surface.map_from_face(points)[:, None] + _CELL_CORNERS) // CELL_SIZE
        columns, rows = np.clip(cells, 0, np.subtract(weights.shape[::-1], 1)).T
        weights[rows, columns] = 0
    return weights


def apply_cell_weights(score_map: ScoreMap, weights: np.ndarray) -> ScoreMap:
    """A row or column takes its median weight. No region changes the score of the whole part."""
    spanned_axes = tuple(axis for axis, size in enumerate(score_map.values.shape) if size == 1)
    if len(spanned_axes) == 2:
        return score_map
    if spanned_axes:
        weights = np.median(weights, axis=spanned_axes, keepdims=True)
    values = np.full(weights.shape, -np.inf, np.float32)
    return score_map._replace(values=np.multiply(score_map.values, weights, out=values, where=weights > 0))
