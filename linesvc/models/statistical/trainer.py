"""The statistical scorer has no parameters to fit: calibration adapts its maps to the product."""

from linesvc.models.statistical.scorer import StatisticalHyperparameters, StatisticalScorer
from linesvc.models.trainer import FittedScorer, TrainingSet
from linesvc.parallel import Progress


def fit_scorer(
    training_set: TrainingSet, hyperparameters: StatisticalHyperparameters, progress: Progress
) -> FittedScorer:
    scorer = StatisticalScorer(hyperparameters)
    return FittedScorer(scorer, lambda _, part: scorer.compute_score_maps(part))
