"""The position, size and contrast of a defect."""

from typing import NamedTuple

import cv2
import numpy as np

from linesvc.postprocessing.tracing import MAX_SPOT_ELONGATION, PixelMask
from linesvc.preprocessing.part_image import PartImage
from linesvc.results import Zone
from linesvc.vision.surface import CELL_SIZE

EDGE_ZONE_FRACTION = 0.02  # of the face's shorter side
CORNER_ZONE_FRACTION = 0.06
_PIXEL_CORNERS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])


class RegionProperties(NamedTuple):
    box: tuple[int, int, int, int]  # in the frame
    area: int
    length: float
    zone: Zone
    contrast: float  # log(brightness / background); 0 if it was not traced
    centre: np.ndarray  # x, y on the face
    pixels: PixelMask

    @property
    def is_spot(self) -> bool:
        return bool(self.contrast) and self.length**2 < MAX_SPOT_ELONGATION * self.area


def measure_mask(pixels: PixelMask, part: PartImage) -> RegionProperties:
    contours, _ = cv2.findContours(pixels.mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull(np.concatenate(contours))
    corners = pixels.step * (hull + _PIXEL_CORNERS).reshape(-1, 2) - 0.5
    face_size = np.array(part.face.shape[1::-1])
    points = np.clip(part.surface.map_to_face(corners + pixels.origin), -0.5, face_size - 0.5)
    if pixels.step == 1:
        # The Feret diameter of the pixel centres. That of their corners is up to 1.4 px too long.
        centres = hull[:, 0].astype(np.float32)
        length = float(np.square(centres[:, None] - centres).sum(axis=2).max()) ** 0.5 + 0.3
    else:
        length = max(cv2.minAreaRect(points.astype(np.float32))[1])
    area = min(cv2.countNonZero(pixels.mask) * pixels.step**2, int(face_size.prod()))
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    if part.rectifier:  # a defect at the border of the face extends to the edge of the part
        outward = (points > face_size - 1).astype(int) - (points < 0)
        frame_points = part.map_to_frame(points + part.rectifier.border_margin * outward)
    else:
        frame_points = points
    box, zone = compute_frame_box(frame_points, part), classify_zone(points, centre, face_size)
    if part.rectifier and part.rectifier.mask is not None:
        edge_margin, vertex_margin = part.rectifier.outline.measure_margins(frame_points)
        zone = _classify_margins(edge_margin, vertex_margin, int(face_size.min()))
    return RegionProperties(box, area, length, zone, pixels.contrast, centre, pixels)


def compute_frame_box(frame_points: np.ndarray, part: PartImage) -> tuple[int, int, int, int]:
    height, width = part.image.shape[:2]
    x0, y0 = np.floor(frame_points.min(axis=0) + 0.5).tolist()
    x1, y1 = np.ceil(frame_points.max(axis=0) + 0.5).tolist()
    x0, y0 = min(max(x0, 0), width - 1), min(max(y0, 0), height - 1)
    return int(x0), int(y0), int(min(max(x1, x0 + 1), width)), int(min(max(y1, y0 + 1), height))


def classify_zone(points: np.ndarray, centre: np.ndarray, face_size: np.ndarray) -> Zone:
    """A defect that spans half the face is in the zone `face`, even if it reaches an edge."""
    margins = np.minimum(points, face_size - 1 - points)
    zone = _classify_margins(margins.min(), margins.max(axis=1).min(), min(face_size.tolist()))
    is_long = zone != "face" and (np.ptp(points, axis=0) > face_size / 2).any()
    return "face" if is_long and (np.abs(centre / face_size - 0.5) < 0.5 - EDGE_ZONE_FRACTION).all() else zone


def _classify_margins(edge_margin: float, corner_margin: float, short_side: int) -> Zone:
    if edge_margin >= max(EDGE_ZONE_FRACTION * short_side, 1.5 * CELL_SIZE):
        return "face"
    return "corner" if corner_margin < max(CORNER_ZONE_FRACTION * short_side, 2 * CELL_SIZE) else "edge"
