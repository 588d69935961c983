"""Training of two MLPs per fold: one on synthetic anomalies, and one on labelled defects.

A single MLP does worse on both: it overfits the few real defects, and the synthetic ones outnumber them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from linesvc.errors import DatasetError
from linesvc.models.patch_mlp.fold_trainer import FoldTrainer, PatchDataset
from linesvc.models.patch_mlp.mlp import Mlp
from linesvc.models.patch_mlp.sampling import PatchSamples, mine_hard_examples, sample_patches
from linesvc.models.patch_mlp.scorer import PatchMlpHyperparameters, PatchMlpScorer
from linesvc.models.trainer import FittedScorer, TrainingPart, TrainingSet
from linesvc.parallel import Progress, parallel_map
from linesvc.postprocessing.score_map import ScoreMap
from linesvc.postprocessing.threshold import find_excess_tail, find_outliers
from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.surface import CELL_SIZE

FULL_WEIGHT_DEFECTIVE_COUNT = 8  # fewer defective parts contribute proportionally fewer cells
ENSEMBLE_BIAS_PART_COUNT = 12


def fit_scorer(
    training_set: TrainingSet, hyperparameters: PatchMlpHyperparameters, progress: Progress
) -> FittedScorer:
    scorer = PatchMlpScorer(*_fit_ensembles(training_set.parts, hyperparameters, progress), hyperparameters)
    # The scores of defects say nothing about the threshold.
    parts = sorted(training_set.parts, key=lambda part: not part.sample.is_good)[:ENSEMBLE_BIAS_PART_COUNT]
    biases = np.mean(list(parallel_map(partial(_measure_member_bias, scorer), parts)), axis=0)
    return FittedScorer(scorer, partial(_compute_out_of_fold_maps, scorer, biases))


def _select_member(scorer: PatchMlpScorer, fold: int) -> PatchMlpScorer:
    return replace(
        scorer,
        synthetic_ensemble=scorer.synthetic_ensemble[fold : fold + 1],
        supervised_ensemble=scorer.supervised_ensemble[fold : fold + 1],
    )


def _measure_member_bias(scorer: PatchMlpScorer, training_part: TrainingPart) -> np.ndarray:
    """Return, for each map, how much higher one MLP scores the part than the ensemble does on the line.

    A part's score is a maximum over cells, so the noise of one MLP raises it, and averaging lowers it.
    """
    part = training_part.load_part()
    members = [_select_member(scorer, fold) for fold in range(len(scorer.synthetic_ensemble))]
    scores = np.array(
        [
            [item.compute_image_score() for item in model.compute_score_maps(part)]
            for model in (scorer, *members)
        ]
    )
    return scores[1:].mean(axis=0) - scores[0]


def _compute_out_of_fold_maps(
    scorer: PatchMlpScorer, biases: np.ndarray, training_part: TrainingPart, part: PartImage
) -> list[ScoreMap]:
    score_maps = _select_member(scorer, training_part.fold).compute_score_maps(part)
    return [
        item._replace(values=item.values - np.float32(bias))
        for item, bias in zip(score_maps, biases, strict=True)
    ]


def _fit_ensembles(
    parts: Sequence[TrainingPart], hyperparameters: PatchMlpHyperparameters, progress: Progress
) -> tuple[list[Mlp], list[Mlp]]:
    cell_count = sum(part.pixel_count for part in parts) / CELL_SIZE**2
    size_ratio = float(np.clip(cell_count / hyperparameters.full_size_cell_count, 0.15, 1))
    good_surface_count = sum(part.has_good_surface for part in parts)
    defective_count = sum(part.sample.is_defective for part in parts)
    supervised_round_count = hyperparameters.supervised_round_count if defective_count else 0
    round_count = hyperparameters.synthetic_round_count + supervised_round_count
    stages = (f"Training {index + 1}/{round_count}" for index in range(round_count))

    def compute_quota(total_count: int, part_count: int = good_surface_count) -> int:
        return int(size_ratio * total_count / part_count) + 1

    def fit_round(trainers: list[FoldTrainer], dataset: PatchDataset) -> list[FoldTrainer]:
        return list(
            parallel_map(partial(FoldTrainer.fit_round, dataset=dataset), trainers, next(stages), progress)
        )

    sample = partial(
        sample_patches,
        good_count=compute_quota(hyperparameters.good_cell_count),
        synthetic_count=compute_quota(hyperparameters.synthetic_cell_count),
    )
    dataset = list(zip(parts, parallel_map(sample, parts, "Synthesising anomalies", progress), strict=True))
    if not any(len(samples.good) for _, samples in dataset):
        raise DatasetError("the masks are empty, or leave no good surface to train on; add good parts")
    mean, std = _compute_feature_statistics(dataset)
    folds = range(1 + max(part.fold for part in parts))
    negative_count = compute_quota(hyperparameters.hard_negative_cell_count)

    trainers = [
        FoldTrainer(fold, mean, std, hyperparameters.synthetic_noise_std, hyperparameters) for fold in folds
    ]
    trainers = fit_round(trainers, dataset)
    for _ in range(1, hyperparameters.synthetic_round_count):
        dataset = _add_hard_examples(dataset, parts, _get_mlps(trainers), negative_count, 0, progress)
        trainers = fit_round(trainers, dataset)
    synthetic_ensemble = _get_mlps(trainers)
    if not defective_count:
        return synthetic_ensemble, []

    # The synthetic ensemble localises the labelled defects first, and then the supervised one does.
    ensemble = synthetic_ensemble
    trainers = [
        FoldTrainer(fold, mean, std, hyperparameters.supervised_noise_std, hyperparameters) for fold in folds
    ]
    positive_count = compute_quota(
        hyperparameters.defect_cell_count, max(defective_count, FULL_WEIGHT_DEFECTIVE_COUNT)
    )
    for _ in range(supervised_round_count):
        dataset = [(part, samples._replace(defective=samples.defective[:0])) for part, samples in dataset]
        dataset = _add_hard_examples(dataset, parts, ensemble, negative_count, positive_count, progress)
        trainers = fit_round(trainers, dataset)
        ensemble = _get_mlps(trainers)
    return synthetic_ensemble, ensemble


def _compute_feature_statistics(dataset: PatchDataset) -> tuple[np.ndarray, np.ndarray]:
    features = np.concatenate([class_features for _, samples in dataset for class_features in samples])
    return features.mean(axis=0), features.std(axis=0) + np.float32(0.02)


def _get_mlps(trainers: list[FoldTrainer]) -> list[Mlp]:
    return [trainer.mlp for trainer in trainers]


def _add_hard_examples(
    dataset: PatchDataset,
    parts: Sequence[TrainingPart],
    ensemble: list[Mlp],
    negative_count: int,
    positive_count: int,
    progress: Progress,
) -> PatchDataset:
    """Add each part's highest cells under its out-of-fold MLP, and drop the parts that are outliers."""
    mine = partial(_mine_part, ensemble, negative_count, positive_count)
    samples, max_logits = zip(*parallel_map(mine, parts, "Mining hard examples", progress), strict=True)
    outlier_indices = _find_outlier_parts(parts, np.array(max_logits))
    return [
        pair for pair in (*dataset, *zip(parts, samples, strict=True)) if pair[0].index not in outlier_indices
    ]


def _mine_part(
    ensemble: list[Mlp], negative_count: int, positive_count: int, part: TrainingPart
) -> tuple[PatchSamples, float]:
    return mine_hard_examples(part, ensemble[part.fold], negative_count, positive_count)


def _find_outlier_parts(parts: Sequence[TrainingPart], max_logits: np.ndarray) -> set[int]:
    """Return the indices of mislabelled good parts. An operator's correction is trusted."""
    good = [part for part in parts if part.sample.is_good and part.sample.use_for_calibration]
    scores, groups = max_logits[[part.index for part in good]], np.array([part.group for part in good])
    flags = find_outliers(scores, groups) | find_excess_tail(scores, groups)
    return {part.index for part, is_outlier in zip(good, flags, strict=True) if is_outlier}
