"""Removal of known marks from a frame, so that the rest of the part is scored without their side effects."""

from collections.abc import Iterable

import cv2
import numpy as np

from linesvc.postprocessing.tracing import PixelMask
from linesvc.preprocessing.part_image import PartImage

BLUR_MARGIN_PX = 3  # erased around a mark
RING_WIDTH_PX = 4  # supplies the replacement colour


def get_face_points(pixels: PixelMask, part: PartImage) -> np.ndarray:
    """Return the integer (x, y) face coordinates of all pixels of a mask."""
    mask = cv2.resize(pixels.mask, None, fx=pixels.step, fy=pixels.step, interpolation=cv2.INTER_NEAREST)
    points = part.surface.map_to_face(np.argwhere(mask)[:, ::-1] + pixels.origin)
    return np.clip(points, 0, np.subtract(part.face.shape[1::-1], 1))


def erase_points(part: PartImage, point_sets: Iterable[np.ndarray]) -> PartImage:
    """Return a copy of `part` in which each set of face points has the median colour of its surroundings."""
    image = part.image.copy()
    for points in point_sets:
        pixels, mask = _rasterize_points(part.face, points, BLUR_MARGIN_PX + RING_WIDTH_PX)
        ring = _dilate_mask(mask, BLUR_MARGIN_PX + RING_WIDTH_PX) & ~_dilate_mask(mask, BLUR_MARGIN_PX)
        if ring.any():
            colour = np.median(pixels[ring], axis=0)
            pixels, mask = _rasterize_points(
                image, np.rint(part.map_to_frame(points)).astype(int), BLUR_MARGIN_PX
            )
            pixels[_dilate_mask(mask, BLUR_MARGIN_PX)] = colour
    return part.with_image(image)


def _rasterize_points(image: np.ndarray, points: np.ndarray, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the view of `image` around `points`, and their mask in it."""
    points = np.clip(points, 0, np.subtract(image.shape[1::-1], 1))
    (left, top), (right, bottom) = np.maximum(points.min(axis=0) - margin, 0), points.max(axis=0) + margin + 1
    pixels = image[top:bottom, left:right]
    mask = np.zeros(pixels.shape[:2], np.uint8)
    mask[points[:, 1] - top, points[:, 0] - left] = 1
    return pixels, mask


def _dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask, np.ones((2 * radius + 1,) * 2, np.uint8)).view(bool)
