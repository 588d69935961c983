"""The fused anomaly map, in the frame's coordinates."""

import cv2
import numpy as np

from linesvc.postprocessing.normalization import PartScores
from linesvc.postprocessing.score_map import compute_maximum_map
from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.surface import CELL_SIZE

MESH_STEP_PX = 32  # the inverse warp is exact on this mesh, and interpolated in between


def compute_anomaly_map(part: PartImage, scores: PartScores) -> np.ndarray:
    """Return float32 scores of the frame's height and width. The background has the part's minimum."""
    surface = part.surface
    score_maps = scores.normalize_maps()
    cell_maps = [score_map for score_map in score_maps if min(score_map.values.shape) > 1]
    cell_scores = compute_maximum_map(cell_maps, surface.grid_shape)
    # A local defect raises the scores of its rows, columns and part too. They show only if they dominate.
    dominant_maps = [score_map for score_map in score_maps if score_map.values.max() > cell_scores.max()]
    np.maximum(cell_scores, compute_maximum_map(dominant_maps, surface.grid_shape), out=cell_scores)
    minimum = float(cell_scores[np.isfinite(cell_scores)].min())
    cell_scores = np.ascontiguousarray(np.rot90(np.maximum(cell_scores, minimum), -surface.rotation_quarters))
    padded = cv2.resize(cell_scores, None, fx=CELL_SIZE, fy=CELL_SIZE, interpolation=cv2.INTER_NEAREST)
    rows, columns = part.grey.shape
    top, left = (padded.shape[0] - rows) // 2, (padded.shape[1] - columns) // 2
    face_scores = padded[top : top + rows, left : left + columns]
    if part.rectifier is None:
        return np.ascontiguousarray(face_scores)

    if part.rectifier.mask is not None:
        face_scores = np.where(part.rectifier.mask, face_scores, np.float32(minimum))
    height, width = part.image.shape[:2]
    # One mesh point beyond each side, since `resize` does not extrapolate.
    xs, ys = (
        (np.arange(-1, side // MESH_STEP_PX + 2) + 0.5) * MESH_STEP_PX - 0.5 for side in (width, height)
    )
    mesh = part.rectifier.map_to_face(np.stack(np.meshgrid(xs, ys), axis=-1)).astype(np.float32)
    margin = int(np.ceil(part.rectifier.border_margin))
    coordinates = cv2.resize(mesh + margin, None, fx=MESH_STEP_PX, fy=MESH_STEP_PX)
    coordinates = coordinates[MESH_STEP_PX:, MESH_STEP_PX:][:height, :width]
    face_scores = np.pad(face_scores, margin, "edge")
    return cv2.remap(face_scores, coordinates, None, cv2.INTER_NEAREST, borderValue=minimum)
