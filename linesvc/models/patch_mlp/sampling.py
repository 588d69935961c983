"""Sampling of good and defective cells, one part at a time so that memory does not grow with the set."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from linesvc.models.ground_truth import GroundTruth
from linesvc.models.patch_mlp.mlp import Mlp
from linesvc.models.patch_mlp.synthetic_anomalies import compute_anomaly_count, synthesize_anomalies
from linesvc.models.trainer import TrainingPart
from linesvc.vision.patch_features import PatchFeatures
from linesvc.vision.surface import CELL_SIZE, CHROMA_STEP, Surface

CELLS_PER_SYNTHETIC_ANOMALY = 6
WEAK_LABEL_CELL_COUNT = 8  # positives from a part that has a label but no annotation
POSITIVE_COUNT_EXPONENT = 0.7  # of n annotated cells, the highest n ** 0.7 are positives
AUGMENTATION_COUNT = 6  # per defective part
WIDE_ANNOTATION_FRACTION = 0.05  # of the face


class PatchSamples(NamedTuple):
    """Each is cells x features."""

    good: np.ndarray
    defective: np.ndarray


def sample_patches(training_part: TrainingPart, good_count: int, synthetic_count: int) -> PatchSamples:
    """Sample good cells at random, and cells of synthetic anomalies."""
    rng = np.random.default_rng([0, training_part.index])
    part = training_part.load_part()
    features, truth = part.patch_features, GroundTruth.from_part(training_part, part)
    good_indices = rng.permutation(np.flatnonzero(truth.good_mask))[:good_count]
    defective = [features.matrix[:, :0].T]
    while len(good_indices) and sum(map(len, defective)) < synthetic_count:
        surface, weights = synthesize_anomalies(features.surface, rng)
        if weights.any():
            count = CELLS_PER_SYNTHETIC_ANOMALY * compute_anomaly_count(surface)
            indices = rng.choice(weights.size, count, p=weights.ravel() / weights.sum())
            defective.append(PatchFeatures(surface).matrix[:, indices].T)
    return PatchSamples(
        features.matrix[:, good_indices].T, rng.permutation(np.concatenate(defective))[:synthetic_count]
    )


def mine_hard_examples(
    training_part: TrainingPart, mlp: Mlp, negative_count: int, positive_count: int
) -> tuple[PatchSamples, float]:
    """Return the highest good cells and the highest cells of real defects, and the maximum logit."""
    part = training_part.load_part()
    features, truth = part.patch_features, GroundTruth.from_part(training_part, part)
    logits = mlp.compute_logits(features.matrix)
    negatives = _select_highest(logits, np.flatnonzero(truth.good_mask), negative_count)
    positives = [features.matrix[:, :0].T]
    if positive_count and training_part.sample.is_defective:
        rng = np.random.default_rng([1, training_part.index])
        positives.append(_sample_positives(features, truth, mlp, positive_count // 2 + 1, rng))
        for _ in range(AUGMENTATION_COUNT):
            augmented = PatchFeatures(_augment_surface(features.surface, rng))
            augmented_truth = truth.resize_coverage(augmented.surface.grid_shape)
            count = positive_count // (2 * AUGMENTATION_COUNT) + 1
            positives.append(_sample_positives(augmented, augmented_truth, mlp, count, rng))
    return PatchSamples(features.matrix[:, negatives].T, np.concatenate(positives)), float(logits.max())


def _augment_surface(surface: Surface, rng: Generator) -> Surface:
    """Apply a random scale along each axis, and a random contrast."""
    zoom = np.exp(np.clip(rng.normal(0, 0.25) + rng.normal(0, 0.15, 2), -0.5, 0.4))
    rows, columns = (CELL_SIZE * max(4, round(side)) for side in zoom * surface.grid_shape)
    luma = cv2.resize(np.asarray(surface.luma), (columns, rows), interpolation=cv2.INTER_CUBIC)
    luma *= np.exp(rng.normal(-0.1, 0.25))
    if surface.chroma is None:
        return replace(surface, luma=luma)
    chroma = np.stack(
        [cv2.resize(plane, (columns // CHROMA_STEP, rows // CHROMA_STEP)) for plane in surface.chroma]
    )
    return replace(surface, luma=luma, chroma=chroma)


def _sample_positives(
    features: PatchFeatures, truth: GroundTruth, mlp: Mlp, count: int, rng: Generator
) -> np.ndarray:
    """An annotation may be a loose box that is mostly good surface, so only its highest cells are used."""
    logits = mlp.compute_logits(features.matrix)
    if truth.coverage is None:
        candidates = _select_highest(logits, np.arange(len(logits)), WEAK_LABEL_CELL_COUNT)
        return features.matrix[:, rng.choice(candidates, count)].T
    bags = [bag for indices in truth.find_annotations() for bag in _split_annotation(indices, truth.coverage)]
    highest = (_select_highest(logits, bag, max(2, int(len(bag) ** POSITIVE_COUNT_EXPONENT))) for bag in bags)
    selected = [rng.choice(indices, count // len(bags) + 1) for indices in highest]
    return features.matrix[:, rng.choice(np.concatenate(selected), count)].T


def _split_annotation(indices: np.ndarray, coverage: np.ndarray) -> list[np.ndarray]:
    """Return its cells, and its border too if it is wide: another finish may show only at its boundary."""
    min_coverage = 0.3 * coverage.flat[indices].max()
    inside = indices[coverage.flat[indices] >= min_coverage]
    if len(inside) < WIDE_ANNOTATION_FRACTION * coverage.size:
        return [inside]
    border = inside[cv2.erode(coverage, np.ones((3, 3), np.uint8)).flat[inside] < min_coverage]
    return [inside, border] if len(border) else [inside]


def _select_highest(logits: np.ndarray, indices: np.ndarray, count: int) -> np.ndarray:
    return indices[np.argsort(-logits[indices], kind="stable")[:count]]
