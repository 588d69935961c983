"""The baselines' classifiers, stored as arrays. Class indices start at 0."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np


@dataclass(frozen=True)
class NearestNeighbourClassifier:
    """The tile paper's classifier: the Euclidean nearest neighbour, on unscaled features."""

    type_key: ClassVar[str] = "nearest_neighbour"
    schema_version: ClassVar[int] = 1
    DECISION_THRESHOLD: ClassVar[float] = 0.5

    vectors: np.ndarray
    classes: np.ndarray

    def predict_class(self, vector: np.ndarray) -> int:
        return int(self.classes[self._compute_distances(vector).argmin()])

    def compute_score(self, vector: np.ndarray) -> float:
        """Return the binary score: 0 at a training vector of class 0, and 1 at one of class 1."""
        distances = self._compute_distances(vector)
        negative_distance, positive_distance = (distances[self.classes == label].min() for label in (0, 1))
        total_distance = negative_distance + positive_distance
        return float(negative_distance / total_distance) if total_distance else self.DECISION_THRESHOLD

    def _compute_distances(self, vector: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.vectors - vector, axis=1)


@dataclass(frozen=True)
class SvmClassifier:
    """The marble paper's classifier: one-vs-one RBF support vector machines, with a majority vote."""

    type_key: ClassVar[str] = "svm"
    schema_version: ClassVar[int] = 1
    DECISION_THRESHOLD: ClassVar[float] = 0.0

    scale: np.ndarray  # per feature; includes the square root of the kernel's gamma
    support_vectors: np.ndarray  # scaled
    class_pairs: np.ndarray  # pairs x 2
    weights: np.ndarray  # pairs x support vectors
    biases: np.ndarray

    def predict_class(self, vector: np.ndarray) -> int:
        votes = np.where(self._compute_margins(vector) > 0, self.class_pairs[:, 1], self.class_pairs[:, 0])
        return int(np.bincount(votes).argmax())

    def compute_score(self, vector: np.ndarray) -> float:
        """Return the binary score: the margin, which is positive for class 1."""
        return float(self._compute_margins(vector)[0])

    def _compute_margins(self, vector: np.ndarray) -> np.ndarray:
        """Return each pair's margin, which is positive for its second class."""
        kernel = np.exp(-np.square(self.support_vectors - vector * self.scale).sum(axis=1))
        return self.weights @ kernel + self.biases
