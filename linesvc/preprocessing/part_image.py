"""One localised part, with the intermediate results that scorers and classifiers share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import cv2
import numpy as np

from linesvc.results import Pose
from linesvc.vision.background_map import Background
from linesvc.vision.colour import sample_lab_colours
from linesvc.vision.patch_features import PatchFeatures
from linesvc.vision.rectification import Rectifier
from linesvc.vision.surface import Surface

Value = TypeVar("Value")


@dataclass
class PartImage:
    image: np.ndarray
    rectifier: Rectifier | None = None  # None when the surface fills the frame
    thread_count: int = 1  # that its scorers may use
    background: Background | None = None  # set together with `rectifier`
    # Not `cached_property`, whose class-wide lock in Python 3.11 would serialise the training threads.
    _cache: dict[Any, Any] = field(default_factory=dict)

    @property
    def face(self) -> np.ndarray:
        """The upright surface, without background."""
        return self.get_cached(_rectify_image)

    @property
    def grey(self) -> np.ndarray:
        return self.get_cached(_convert_to_grey)

    @property
    def surface(self) -> Surface:
        return self.get_cached(_normalize_surface)

    @property
    def patch_features(self) -> PatchFeatures:
        return self.get_cached(_extract_patch_features)

    @property
    def pose(self) -> Pose | None:
        if self.rectifier is None:
            return None
        outline = self.rectifier.outline
        (x, y), (width, height) = outline.corners.mean(axis=0).tolist(), outline.size
        return Pose(x=x, y=y, width=width, height=height, angle=outline.angle)

    def with_image(self, image: np.ndarray) -> "PartImage":
        """Return the part at the same pose in a modified copy of the frame."""
        return replace(self, image=image, _cache={})

    def rectify_layer(self, layer: np.ndarray) -> np.ndarray:
        """Extract the face from an array of the frame's size."""
        return self.rectifier.rectify_layer(layer) if self.rectifier else layer

    def map_to_frame(self, points: np.ndarray) -> np.ndarray:
        """Convert (x, y) points from face coordinates to frame coordinates."""
        return self.rectifier.map_to_frame(points) if self.rectifier else points

    def get_cached(self, function: Callable[["PartImage"], Value]) -> Value:
        """Return `function(self)`, computed once per part."""
        if function not in self._cache:
            self._cache[function] = function(self)
        return self._cache[function]


def compute_lab_samples(part: PartImage) -> np.ndarray:
    return sample_lab_colours(part.face)


def _rectify_image(part: PartImage) -> np.ndarray:
    return part.rectify_layer(part.image)


def _convert_to_grey(part: PartImage) -> np.ndarray:
    return cv2.cvtColor(part.face, cv2.COLOR_BGR2GRAY) if part.face.ndim == 3 else part.face


def _normalize_surface(part: PartImage) -> Surface:
    return Surface.from_face(part.face, part.grey)


def _extract_patch_features(part: PartImage) -> PatchFeatures:
    return PatchFeatures(part.surface, part.thread_count)
