"""Score maps from two MLP ensembles: one trained on synthetic anomalies, and one on labelled defects."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from linesvc.models.patch_mlp.mlp import Mlp, predict_ensemble
from linesvc.postprocessing.score_map import ScoreMap, ScoreMapSpec
from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.feature_descriptors import Feature, FeatureMeasure
from linesvc.vision.pooling import clip_to_top_k_mean, pool_along_lines

LOGIT_MAP = ScoreMapSpec("mlp", score_offset=0.6, min_scale=0.5, screens_outliers=True)
LINE_MAP = ScoreMapSpec(
    "mlp_line", border_cells=1, score_offset=0, min_scale=0.5, has_ceiling=True, screens_outliers=True
)
SHARPNESS_MAP = ScoreMapSpec(
    "mlp_sharp", border_cells=2, score_offset=0, min_scale=0.5, screens_outliers=True
)
SUPERVISED_MAP = ScoreMapSpec(
    "supervised_mlp",
    fusion_group="supervised_mlp",
    score_offset=0,
    min_scale=0.5,
    is_supervised_logit=True,
    has_ceiling=True,
)


@dataclass(frozen=True)
class PatchMlpHyperparameters:
    type_key: ClassVar[str] = "patch_mlp_hyperparameters"
    schema_version: ClassVar[int] = 1

    hidden_layer_sizes: tuple[int, ...] = (32, 16)
    learning_rate: float = 3e-3
    l2_penalty: float = 0.1
    epochs_per_round: int = 5
    synthetic_round_count: int = 3  # hard negatives are mined between rounds
    supervised_round_count: int = 2
    # Input noise, in standard deviations of a feature. It keeps an MLP from memorising the training parts.
    synthetic_noise_std: float = 0.5
    supervised_noise_std: float = 0.65
    # Cells sampled from all parts together.
    good_cell_count: int = 50_000
    synthetic_cell_count: int = 45_000
    hard_negative_cell_count: int = 10_000
    defect_cell_count: int = 12_000
    full_size_cell_count: int = 300_000  # a smaller training set reduces the four counts in proportion
    sharpness_gain: float = 1.25  # logits per unit of log line response


@dataclass(frozen=True)
class PatchMlpScorer:
    type_key: ClassVar[str] = "patch_mlp_scorer"
    schema_version: ClassVar[int] = 1

    synthetic_ensemble: list[Mlp]  # one MLP per fold
    supervised_ensemble: list[Mlp]  # empty without labelled defects
    hyperparameters: PatchMlpHyperparameters = field(default_factory=PatchMlpHyperparameters)

    def compute_score_maps(self, part: PartImage) -> list[ScoreMap]:
        features, grid_shape = part.patch_features, part.surface.grid_shape
        logits = predict_ensemble(self.synthetic_ensemble, features.matrix, part.thread_count).reshape(
            grid_shape
        )
        sharpness = (
            features[Feature(FeatureMeasure.DARK_LINE, 1)] + features[Feature(FeatureMeasure.DARK_LINE, 2)]
        )
        score_maps = [
            ScoreMap(LOGIT_MAP, logits),
            # A faint crack is weak in any one cell.
            ScoreMap(LINE_MAP, np.minimum(logits, pool_along_lines(logits))),
            # A logit saturates once a defect is obvious.
            ScoreMap(SHARPNESS_MAP, logits + np.float32(self.hyperparameters.sharpness_gain) * sharpness),
        ]
        if self.supervised_ensemble:
            logits = predict_ensemble(self.supervised_ensemble, features.matrix, part.thread_count).reshape(
                grid_shape
            )
            score_maps.append(ScoreMap(SUPERVISED_MAP, clip_to_top_k_mean(logits)))
        return score_maps
