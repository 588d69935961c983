"""A pretrained feature extractor, shared by the detector and the grader."""

from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np

from linesvc.models.dinov2.onnx_runtime import OnnxTransformer
from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.surface import find_canonical_rotation

TARGET_MEAN_LEVEL = 0.45  # every face is scaled to it, so that exposure has no effect
MIN_MEAN_LEVEL = 0.02  # bounds that gain
MAX_UPSCALE_FACTOR = 2  # more adds tokens but no detail
MAX_WINDOW_TOKEN_COUNT = 800


@dataclass(eq=False)
class Backbone:
    type_key: ClassVar[str] = "backbone"
    schema_version: ClassVar[int] = 1

    transformer: OnnxTransformer
    token_budget: int  # per part, for any size and shape

    def compute_tokens(self, part: PartImage) -> np.ndarray:
        """Return unit vectors, shaped outputs x rows x columns x width."""
        return part.get_cached(self._run_transformer)

    def extract_features(self, part: PartImage) -> list[np.ndarray]:
        """Return feature groups for grading: each output's mean, scaled to about 1, and its log deviation."""
        tokens = self.compute_tokens(part)
        means = tokens.mean(axis=(1, 2)) * tokens.shape[-1] ** 0.5
        return [*means, *np.log(tokens.std(axis=(1, 2)) + 1e-4)]

    def _run_transformer(self, part: PartImage) -> np.ndarray:
        """The input has the canonical rotation, and the tokens are rotated back."""
        quarters = find_canonical_rotation(part.grey)
        tokens = self._compute_window(np.rot90(self._preprocess_face(part.face), quarters), part.thread_count)
        return normalize_vectors(np.rot90(tokens, -quarters, axes=(1, 2)))

    def _compute_window(self, image: np.ndarray, thread_count: int) -> np.ndarray:
        """Bisect a large image, since the cost of attention is quadratic in the number of tokens."""
        patch_size = self.transformer.patch_size
        if image.shape[0] * image.shape[1] <= MAX_WINDOW_TOKEN_COUNT * patch_size**2:
            return self.transformer.compute_tokens(image, thread_count)
        axis = int(image.shape[1] > image.shape[0])
        halves = np.split(image, [image.shape[axis] // (2 * patch_size) * patch_size], axis)
        return np.concatenate([self._compute_window(half, thread_count) for half in halves], axis + 1)

    def _preprocess_face(self, face: np.ndarray) -> np.ndarray:
        height, width = face.shape[:2]
        patch_size, budget = self.transformer.patch_size, self.token_budget
        density = min((budget / (height * width)) ** 0.5, MAX_UPSCALE_FACTOR / patch_size)
        columns, rows = (patch_size * min(max(round(side * density), 1), budget) for side in (width, height))
        image = _resize_face(face, columns, rows).astype(np.float32)
        image *= TARGET_MEAN_LEVEL / max(float(image.mean()), MIN_MEAN_LEVEL * np.iinfo(face.dtype).max)
        return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _resize_face(face: np.ndarray, columns: int, rows: int) -> np.ndarray:
    if face.shape[1] < columns:
        return cv2.resize(face, (columns, rows), interpolation=cv2.INTER_CUBIC)
    if face.shape[1] > 4 * columns:  # averaging every pixel of a large face would cost as much as the network
        face = cv2.resize(face, (4 * columns, 4 * rows), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(face, (columns, rows), interpolation=cv2.INTER_AREA)
