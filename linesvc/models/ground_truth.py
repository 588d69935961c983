"""A training part's annotations, on the grid of cells."""

from typing import NamedTuple

import cv2
import numpy as np

from linesvc.models.trainer import TrainingPart
from linesvc.preprocessing.part_image import PartImage

IGNORED_MARGIN_CELLS = 3  # around an annotation; neither good nor defective


class GroundTruth(NamedTuple):
    good_mask: np.ndarray
    coverage: np.ndarray | None  # the annotated fraction of each cell; None without annotations

    @classmethod
    def from_part(cls, training_part: TrainingPart, part: PartImage) -> "GroundTruth":
        surface, sample = part.surface, training_part.sample
        mask = training_part.load_face_mask(part)
        if mask is None or not mask.any():
            return cls(np.full(surface.grid_shape, sample.is_good), None)
        aligned = surface.align_layer(mask.view(np.uint8) * np.uint8(255))
        coverage = cv2.resize(aligned, surface.grid_shape[::-1], interpolation=cv2.INTER_AREA) / np.float32(
            255
        )
        kernel = np.ones((2 * IGNORED_MARGIN_CELLS + 1,) * 2, np.uint8)
        is_near_defect = cv2.dilate((coverage > 0).view(np.uint8), kernel).view(bool)
        return cls(~is_near_defect & sample.is_fully_annotated, coverage)

    def resize_coverage(self, grid_shape: tuple[int, int]) -> "GroundTruth":
        if self.coverage is None:
            return self
        return self._replace(
            coverage=cv2.resize(self.coverage, grid_shape[::-1], interpolation=cv2.INTER_AREA)
        )

    def find_annotations(self) -> list[np.ndarray]:
        """Return the flat cell indices of each connected annotation."""
        if self.coverage is None:
            return []
        count, labels = cv2.connectedComponents((self.coverage > 0).view(np.uint8))
        indices = np.flatnonzero(labels)
        return [indices[labels.flat[indices] == label] for label in range(1, count)]
