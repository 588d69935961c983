"""A complete scorer in one module, as docs/development.md describes. It detects mirrored parts."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from linesvc.models.trainer import FittedScorer
from linesvc.postprocessing.score_map import ScoreMap, ScoreMapSpec

MIRROR_MAP = ScoreMapSpec("mirror", defect_kind="mirrored")


@dataclass(frozen=True)
class MirrorHyperparameters:
    type_key: ClassVar[str] = "mirror_hyperparameters"
    schema_version: ClassVar[int] = 1

    gain_per_level: float = 1.0


@dataclass(frozen=True)
class MirrorScorer:
    type_key: ClassVar[str] = "mirror_scorer"
    schema_version: ClassVar[int] = 1

    hyperparameters: MirrorHyperparameters

    def compute_score_maps(self, part):
        left, right = (half.mean() for half in np.array_split(part.grey, 2, axis=1))
        return [ScoreMap.from_scalar(MIRROR_MAP, self.hyperparameters.gain_per_level * (left - right))]


def fit_scorer(training_set, hyperparameters, progress):
    scorer = MirrorScorer(hyperparameters)
    return FittedScorer(scorer, lambda _, part: scorer.compute_score_maps(part))
