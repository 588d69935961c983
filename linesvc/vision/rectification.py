"""Rectification of a part's face, and the coordinate maps between face and frame."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from linesvc.vision.contour_fit import NEAREST_INVERSE_WARP
from linesvc.vision.outline import Outline
from linesvc.vision.shape_template import TemplateOutline

MAX_WARP_ERROR_PX = 0.3  # from treating each block of a distorted face as affine


@dataclass(frozen=True)
class Rectifier:
    """The upright face inside `outline`, without a margin in which part and background blur together."""

    outline: Outline
    border_margin: float  # pixels

    @cached_property
    def shape(self) -> tuple[int, int]:
        if self.mask is not None:
            return self.mask.shape[0], self.mask.shape[1]
        width, height = self.outline.size
        return max(1, round(height - 2 * self.border_margin)), max(1, round(width - 2 * self.border_margin))

    @property
    def mask(self) -> np.ndarray | None:
        """None for a four-sided part. Otherwise 1 on the part; the rest of the face is its mirror image."""
        return self.outline.template.face.mask if isinstance(self.outline, TemplateOutline) else None

    def map_to_frame(self, points: np.ndarray) -> np.ndarray:
        fractions = (points + 0.5 + self.border_margin) / np.add(self.shape[::-1], 2 * self.border_margin)
        return self.outline.interpolate_points(fractions[..., 0], fractions[..., 1])

    def map_to_face(self, points: np.ndarray) -> np.ndarray:
        """Invert `map_to_frame` by Newton's method with the mean Jacobian."""
        a, b, c, d = self.outline.corners
        width, height = self.outline.size
        inverse_jacobian = np.linalg.inv([(b - a + c - d) / (2 * width), (d - a + c - b) / (2 * height)])
        face_points = (points - a) @ inverse_jacobian
        for _ in range(3):
            face_points += (points - self.map_to_frame(face_points)) @ inverse_jacobian
        return face_points

    def rectify_layer(self, image: np.ndarray) -> np.ndarray:
        """Warp by nearest neighbour, so that noise and sharpness do not depend on the pose."""
        rows, columns = self.shape
        face = np.empty((rows, columns, *image.shape[2:]), image.dtype)
        block_count = min(int(np.sqrt(self.outline.distortion / MAX_WARP_ERROR_PX)) + 1, 32, rows, columns)
        xs, ys = (np.linspace(0, side, block_count + 1).round().astype(int) for side in (columns, rows))
        knots = self.map_to_frame(np.stack(np.meshgrid(xs, ys), axis=-1).astype(float))
        a, b, c, d = knots[:-1, :-1], knots[:-1, 1:], knots[1:, 1:], knots[1:, :-1]
        x_axes = (b - a + c - d) / (2 * np.diff(xs)[None, :, None])
        y_axes = (d - a + c - b) / (2 * np.diff(ys)[:, None, None])
        transforms = np.stack([x_axes, y_axes, (3 * a + b + d - c) / 4], axis=-1)
        for row, column in np.ndindex(block_count, block_count):
            block = face[ys[row] : ys[row + 1], xs[column] : xs[column + 1]]
            cv2.warpAffine(
                image,
                transforms[row, column],
                block.shape[1::-1],
                block,
                NEAREST_INVERSE_WARP,
                cv2.BORDER_REPLICATE,
            )
        if isinstance(self.outline, TemplateOutline):
            self.outline.template.face.mirror_outward(face)
        return face
