"""Chips and broken corners, measured on the outline, since the face excludes its border."""

import cv2
import numpy as np

from linesvc.postprocessing.defect_classifier import DefectKind
from linesvc.postprocessing.detection import Detection
from linesvc.postprocessing.region_properties import RegionProperties, compute_frame_box
from linesvc.postprocessing.regions import HALO_CELLS, Region
from linesvc.postprocessing.tracing import PixelMask
from linesvc.preprocessing.part_geometry import find_chips
from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.notches import Chip
from linesvc.vision.surface import CELL_SIZE

EDGE_KINDS = (DefectKind.CHIP, DefectKind.BROKEN_CORNER)
CHIP_CONTRAST = -1.0  # nominal, for the defect classifier


def replace_with_chips(part: PartImage, region: Region, detections: list[Detection]) -> list[Detection]:
    """Return the chips in `region`, and those of its `detections` that are not the image of a chip."""
    if part.rectifier is None or (part.rectifier.mask is None and not _touches_border(region, part)):
        return detections
    chips = [item for item in part.get_cached(_describe_chips) if _overlaps_cells(region, item.region)]
    if not chips:
        return detections
    others = [item for item in detections if not _is_caused_by_chips(item, chips)]
    return [chip.with_score(region.score) for chip in chips] + others


def _touches_border(region: Region, part: PartImage) -> bool:
    sides = zip(region.window, part.surface.grid_shape, strict=True)
    return any(side.start == 0 or side.stop == size for side, size in sides)


def _overlaps_cells(region: Region, chip: Region) -> bool:
    rows, columns = (
        slice(max(inner.start - 1 - outer.start, 0), max(inner.stop + 1 - outer.start, 0))
        for inner, outer in zip(chip.window, region.window, strict=True)
    )
    return bool(region.mask[rows, columns].any())


def _is_caused_by_chips(detection: Detection, chips: list[Detection]) -> bool:
    """A traced mark must lie on the chips, and untraced cells within their halo."""
    margin = CELL_SIZE * (1 if detection.properties.contrast else HALO_CELLS // 2)
    boxes, box = np.array([chip.properties.box for chip in chips]), np.array(detection.properties.box)
    touching = boxes[
        (boxes[:, :2] - margin < box[2:]).all(axis=1) & (boxes[:, 2:] + margin > box[:2]).all(axis=1)
    ]
    if not len(touching):
        # Where only the outline's map fires, tracing finds noise on the face.
        return detection.defect_kind in EDGE_KINDS and abs(detection.properties.contrast) < 0.1
    extent = 2 * margin
    return bool(
        (box[:2] >= touching[:, :2].min(axis=0) - extent).all()
        and (box[2:] <= touching[:, 2:].max(axis=0) + extent).all()
    )


def _describe_chips(part: PartImage) -> list[Detection]:
    return [_describe_chip(chip, part) for chip in find_chips(part)]


def _describe_chip(chip: Chip, part: PartImage) -> Detection:
    assert part.rectifier
    surface = part.surface
    face_points = part.rectifier.map_to_face(chip.points.astype(float))
    points = np.clip(
        np.rint(surface.map_from_face(face_points)), 0, np.subtract(surface.luma.shape[::-1], 1)
    ).astype(np.int32)
    x, y, width, height = cv2.boundingRect(points)
    mask = cv2.fillConvexPoly(
        np.zeros((height, width), np.uint8), cv2.convexHull(points - np.array([x, y], np.int32)), 1
    )
    window = np.s_[
        y // CELL_SIZE : (y + height - 1) // CELL_SIZE + 1, x // CELL_SIZE : (x + width - 1) // CELL_SIZE + 1
    ]
    properties = RegionProperties(
        box=compute_frame_box(chip.points, part),
        area=max(round(chip.area_px), 1),
        length=chip.length_px,
        zone="corner" if chip.is_corner else "edge",
        contrast=CHIP_CONTRAST,
        centre=face_points.mean(axis=0),
        pixels=PixelMask(mask, (x, y), 1, CHIP_CONTRAST),
    )
    cells = np.ones([side.stop - side.start for side in window], bool)
    return Detection(
        Region(window, cells, 0), properties, DefectKind.BROKEN_CORNER if chip.is_corner else DefectKind.CHIP
    )
