"""The limits of focus and light within which a model can still see its defects."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason, ReasonCode
from linesvc.vision.contour_fit import get_full_scale
from linesvc.vision.spectrum import PATCH_SIZE, compute_band_powers, extract_patches

PATCHES_PER_SIDE = 8
POWER_FLOOR = 1e-7  # relative to the squared level


@dataclass(frozen=True)
class OpticsGuard:
    type_key: ClassVar[str] = "optics_guard"
    schema_version: ClassVar[int] = 1

    blur_weights: np.ndarray  # a linear model on `compute_focus_features`, with the intercept last
    max_blur_px: float  # the sigma of a Gaussian, beyond the blur of the training images
    min_level: float  # median brightness, as a fraction of full scale
    max_level: float

    def estimate_blur(self, part: PartImage) -> float:
        variance = float(np.append(compute_focus_features(part), 1) @ self.blur_weights)
        return max(variance, 0) ** 0.5

    def find_violation(self, part: PartImage) -> Reason | None:
        level = part.surface.level
        if level < self.min_level:
            message = (
                f"the frame is too dark: median level {255 * level:.0f}, minimum {255 * self.min_level:.0f}"
            )
            return Reason(ReasonCode.FRAME_TOO_DARK, message)
        if level > self.max_level:
            message = (
                f"the frame is blown out: median level {255 * level:.0f}, maximum {255 * self.max_level:.0f}"
            )
            return Reason(ReasonCode.FRAME_OVEREXPOSED, message)
        if (blur := self.estimate_blur(part)) > self.max_blur_px:
            message = f"optics: out of focus: blur {blur:.2f} px, maximum {self.max_blur_px:.2f}"
            return Reason(ReasonCode.OUT_OF_FOCUS, message)
        return None


def compute_focus_features(part: PartImage) -> np.ndarray:
    """Return log band powers of the frame: typical and mean on the face, and mean on the part's edges."""
    face_centres, edge_centres = get_patch_centres(part)
    patches = extract_patches(part.image, np.concatenate([face_centres, edge_centres]))
    level = max(float(patches[: len(face_centres)].mean()), get_full_scale(part.image) / 255)
    powers = compute_band_powers(patches / np.float32(level)) + np.float32(POWER_FLOOR)
    face, edges = powers[: len(face_centres)], powers[len(face_centres) :]
    groups = [np.log(face).mean(axis=0), np.log(face.mean(axis=0))]
    return np.concatenate([*groups, np.log(edges).mean(axis=0)] if len(edges) else groups)


def get_patch_centres(part: PartImage) -> tuple[np.ndarray, np.ndarray]:
    """Return frame points on the face, and on the outline if there is one."""
    size = np.array(part.rectifier.shape if part.rectifier else part.image.shape[:2])[::-1]
    fractions = np.linspace(0, 1, PATCHES_PER_SIDE)
    inset = np.minimum(PATCH_SIZE, size / 2)
    face_points = inset + np.stack(np.meshgrid(fractions, fractions), axis=-1).reshape(-1, 2) * (
        size - 2 * inset
    )
    if part.rectifier is None:
        return face_points, np.empty((0, 2))
    along = fractions[1:-1]
    sides = [np.c_[along, np.full_like(along, end)] for end in (0, 1)]
    margin = part.rectifier.border_margin
    edge_points = (
        np.concatenate([*sides, *(side[:, ::-1] for side in sides)]) * (size + 2 * margin) - margin - 0.5
    )
    frame_points = part.map_to_frame(np.concatenate([face_points, edge_points]))
    return frame_points[: len(face_points)], frame_points[len(face_points) :]
