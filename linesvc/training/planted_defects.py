"""Defects of known size and contrast, planted in the frame of a good part."""

import cv2
import numpy as np

from linesvc.inspection.detection_limits import ProbeKind
from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.contour_fit import get_full_scale

OPTICAL_BLUR_PX = 0.6  # of a well-focused camera
LINE_LENGTH_PX = 80
MAX_BRIGHT_DEFECT_LEVEL = 0.15  # a darker surface gets bright defects
_SUPERSAMPLING = 4


def plant_defect(part: PartImage, kind: ProbeKind, size_px: float, contrast: float, seed: int) -> np.ndarray:
    """Return a copy of the frame with one defect. `seed` alone chooses its position and direction."""
    rng = np.random.default_rng(seed)
    face_size = np.array(part.face.shape[1::-1])
    point, angle = rng.uniform(0.2, 0.8, 2) * face_size, rng.uniform(0, np.pi)
    colour = None
    if kind == "chip":
        assert part.rectifier
        axis, margin = rng.integers(2), part.rectifier.border_margin
        point[axis] = -margin - 0.5
        beside = np.rint(part.map_to_frame(point - 4 * np.eye(2)[axis])).astype(int)
        colour = part.image[tuple(np.clip(beside[::-1], 0, np.subtract(part.image.shape[:2], 1)))]
    length = min(LINE_LENGTH_PX, 0.4 * face_size.min()) if kind == "line" else 0
    blur = size_px / 10 if kind == "stain" else OPTICAL_BLUR_PX
    radius = int(length / 2 + size_px / 2 + 3 * blur + 2)
    x, y = np.rint(part.map_to_frame(point)).astype(int)

    image = part.image.copy()
    top, left = max(y - radius, 0), max(x - radius, 0)
    pixels = image[top : y + radius + 1, left : x + radius + 1]
    alpha = _render_capsule(radius, length, size_px, angle, blur)[top - y + radius :, left - x + radius :]
    alpha = alpha[: pixels.shape[0], : pixels.shape[1]].reshape(pixels.shape[:2] + (1,) * (image.ndim - 2))
    if colour is None:
        colour = pixels * (
            1 / (1 - contrast) if part.surface.level < MAX_BRIGHT_DEFECT_LEVEL else 1 - contrast
        )
    pixels[:] = np.clip(
        np.rint(pixels + alpha * (colour - pixels.astype(np.float32))), 0, get_full_scale(image)
    )
    return image


def _render_capsule(radius: int, length: float, width: float, angle: float, blur: float) -> np.ndarray:
    """Return the coverage of a line with round ends, which is a disc if `length` is 0."""
    side = 2 * radius + 1
    supersampling = _SUPERSAMPLING if width < 16 else 1
    offsets = ((np.arange(side * supersampling) + 0.5) / supersampling - side / 2).astype(np.float32)
    along = offsets * np.cos(angle) + offsets[:, None] * np.sin(angle)
    across = offsets[:, None] * np.cos(angle) - offsets * np.sin(angle)
    is_inside = np.hypot(np.maximum(np.abs(along) - length / 2, 0), across) <= width / 2
    coverage = cv2.resize(is_inside.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(coverage, (0, 0), blur)
