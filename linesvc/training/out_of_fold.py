"""The image-level score of each map on a training part, from scorers that did not see the part."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from linesvc.models.ground_truth import GroundTruth
from linesvc.models.trainer import FittedScorer, TrainingPart
from linesvc.postprocessing.score_map import ScoreMap, ScoreMapSpec

CROPS_PER_SIDE = 4  # when crops of good surface substitute for good parts


class OutOfFoldScores(NamedTuple):
    specs: list[ScoreMapSpec]
    scorer_indices: list[int]  # the source of each map
    image_scores: np.ndarray  # one per map
    anisotropy: float
    crop_scores: np.ndarray  # mostly good crops x maps; empty unless requested
    annotation_logits: list[float]  # the highest supervised logit in each annotation; likewise


def compute_out_of_fold_scores(
    fitted: Sequence[FittedScorer], use_crops: bool, training_part: TrainingPart
) -> OutOfFoldScores:
    part = training_part.load_part()
    maps_by_scorer = [item.compute_out_of_fold_maps(training_part, part) for item in fitted]
    score_maps = [score_map for maps in maps_by_scorer for score_map in maps]
    scores = OutOfFoldScores(
        specs=[score_map.spec for score_map in score_maps],
        scorer_indices=[index for index, maps in enumerate(maps_by_scorer) for _ in maps],
        image_scores=np.array([score_map.compute_image_score() for score_map in score_maps]),
        anisotropy=part.patch_features.anisotropy,
        crop_scores=np.empty((0, len(score_maps))),
        annotation_logits=[],
    )
    if not use_crops:
        return scores
    truth = GroundTruth.from_part(training_part, part)
    logits = next((score_map.values for score_map in score_maps if score_map.spec.is_supervised_logit), None)
    return scores._replace(
        specs=[replace(item.spec, is_shared_by_crops=item.values.size == 1) for item in score_maps],
        crop_scores=_score_crops(score_maps, truth.good_mask),
        annotation_logits=[
            float(logits.flat[cells].max()) for cells in truth.find_annotations() if logits is not None
        ],
    )


def _score_crops(score_maps: list[ScoreMap], good_mask: np.ndarray) -> np.ndarray:
    """A score is NaN where a map has no good cell in a crop."""
    rows, columns = (
        np.unique(np.linspace(0, side, CROPS_PER_SIDE + 1).astype(int)) for side in good_mask.shape
    )
    is_usable = [good_mask[a:b, c:d].mean() > 0.25 for a, b in pairwise(rows) for c, d in pairwise(columns)]
    maxima = []
    for score_map in score_maps:
        spanned_axes = tuple(axis for axis in (0, 1) if score_map.values.shape[axis] == 1)
        is_good = good_mask.all(axis=spanned_axes, keepdims=True) | (len(spanned_axes) == 2)
        values = score_map.normalize().values
        np.maximum(values, score_map.spec.min_score, out=values, where=np.isfinite(values))
        values = np.broadcast_to(np.where(is_good, values, -np.inf), good_mask.shape)
        maxima.append(
            np.maximum.reduceat(np.maximum.reduceat(values, rows[:-1]), columns[:-1], axis=1).ravel()
        )
    scores = np.array(maxima, float).T[is_usable]
    return np.where(np.isfinite(scores), scores, np.nan)
