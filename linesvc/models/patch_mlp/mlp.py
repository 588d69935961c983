"""Inference of small multilayer perceptrons that classify cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from linesvc.vision.perceptron import PackedPerceptron, apply_perceptron, pack_perceptron
from linesvc.vision.threads import run_tasks, split_range

CELLS_PER_TASK = 4096
MIN_CANDIDATE_COUNT = 512  # cells that the whole ensemble scores; 2% of all cells if that is more


@dataclass(frozen=True)
class Mlp:
    type_key: ClassVar[str] = "mlp"
    schema_version: ClassVar[int] = 1

    weights: list[np.ndarray]  # outputs x inputs, per layer
    biases: list[np.ndarray]

    def compute_logits(self, features: np.ndarray, thread_count: int = 1) -> np.ndarray:
        """Return the log odds of a defect for each column of `features`."""
        features = np.ascontiguousarray(features, None if features.dtype == np.float16 else np.float32)
        logits = np.empty(features.shape[1], np.float32)
        ranges = split_range(len(logits), CELLS_PER_TASK)
        run_tasks(
            [partial(apply_perceptron, self._packed, features, *cells, logits) for cells in ranges],
            thread_count,
        )
        return logits

    @cached_property
    def _packed(self) -> PackedPerceptron:
        return pack_perceptron(self.weights, self.biases)


def predict_ensemble(ensemble: Sequence[Mlp], features: np.ndarray, thread_count: int = 1) -> np.ndarray:
    """Return the mean logit. The first MLP scores every cell, and the others only its highest cells."""
    first, *others = ensemble
    logits = first.compute_logits(features, thread_count)
    if others:
        rank = max(0, len(logits) - max(MIN_CANDIDATE_COUNT, len(logits) // 50))
        candidates = np.flatnonzero(logits >= min(0, np.partition(logits, rank)[rank]))
        candidate_features = features.take(candidates, axis=1)
        total = sum((mlp.compute_logits(candidate_features) for mlp in others), logits[candidates])
        logits[candidates] = total / len(ensemble)
    return logits
