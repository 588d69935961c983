"""The quick description of a part that has more spots than a result lists, and is rejected in any case."""

import cv2
import numpy as np

from linesvc.postprocessing.detection import Detection
from linesvc.postprocessing.region_properties import RegionProperties, classify_zone
from linesvc.postprocessing.regions import Region
from linesvc.postprocessing.tracing import PixelMask
from linesvc.preprocessing.part_image import PartImage
from linesvc.results import MAX_DEFECTS_PER_PART
from linesvc.vision.spots import WINDOW_SIZE, trace_spots
from linesvc.vision.surface import CELL_SIZE

MAX_CANDIDATE_COUNT = 3 * MAX_DEFECTS_PER_PART // 2
_MARGIN_CELLS = 2
_ONE_CELL = np.ones((1, 1), bool)


def find_spot_field(part: PartImage, scores: np.ndarray, threshold: float) -> list[Detection] | None:
    """Return the highest MAX_DEFECTS_PER_PART spots, or None if there are not so many."""
    is_peak = (scores > threshold) & (scores == cv2.dilate(scores, np.ones((5, 5), np.uint8)))
    cells = np.argwhere(is_peak[_MARGIN_CELLS:-_MARGIN_CELLS, _MARGIN_CELLS:-_MARGIN_CELLS]) + _MARGIN_CELLS
    if len(cells) < MAX_DEFECTS_PER_PART:
        return None
    cells = cells[np.argsort(-scores[*cells.T], kind="stable")[:MAX_CANDIDATE_COUNT]]
    origins = CELL_SIZE * cells[:, ::-1] + (CELL_SIZE - WINDOW_SIZE) // 2
    luma = part.surface.luma
    masks, table = trace_spots(
        np.array([luma[y : y + WINDOW_SIZE, x : x + WINDOW_SIZE] for x, y in origins.tolist()])
    )
    corners = table[:, :4].reshape(-1, 2, 2) + origins[:, None] - 0.5
    distinct = np.sort(np.unique(corners[:, 0] @ (1, luma.shape[1]), return_index=True)[1])
    indices = distinct[table[distinct, 4] > 0][:MAX_DEFECTS_PER_PART]
    if len(indices) < MAX_DEFECTS_PER_PART:
        return None

    points = part.surface.map_to_face(corners[indices])
    frame_boxes = (
        np.sort(np.rint(part.map_to_frame(points) + 0.5), axis=1).astype(int).reshape(-1, 4).tolist()
    )
    face_size = np.array(part.face.shape[1::-1])
    detections: list[Detection] = []
    for index, face_points, centre, box in zip(
        indices.tolist(), points, points.mean(axis=1), frame_boxes, strict=True
    ):
        (row, column), (x0, y0, x1, y1, area, contrast) = cells[index].tolist(), table[index].tolist()
        # The part's highest cell may not be a spot.
        score = scores[row, column] if detections else scores.max()
        region = Region(np.s_[row : row + 1, column : column + 1], _ONE_CELL, float(score))
        pixels = PixelMask(masks[index], tuple(origins[index].tolist()), 1, contrast)
        zone = classify_zone(face_points, centre, face_size)
        properties = RegionProperties(
            tuple(box), int(area), max(x1 - x0, y1 - y0), zone, contrast, centre, pixels
        )
        detections.append(Detection(region, properties, None))
    return detections
