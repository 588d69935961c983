"""Training of the supervised head, with the positives and the hard negatives mined anew in each round."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from linesvc.models.dinov2.scorer import MemoryBankHyperparameters, TokenHead
from linesvc.models.dinov2.token_samples import TokenSample, select_good_samples

MAX_ITERATION_COUNT = 40  # the ranking has converged by then, though the loss has not

warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.linear_model._logistic")


def fit_head(
    samples: list[TokenSample],
    distances: dict[int, np.ndarray],
    hyperparameters: MemoryBankHyperparameters,
    excluded_fold: int | None,
) -> TokenHead:
    """`distances` to the memory bank, by part index, select the tokens of the first round."""
    good, defective = (
        [sample for sample in group if sample.part.fold != excluded_fold] or group
        for group in (select_good_samples(samples), [s for s in samples if s.part.sample.is_defective])
    )
    random_count = hyperparameters.random_negative_count // len(good) + 1
    hard_count = hyperparameters.hard_negative_count // len(good) + 1
    negatives = [sample.sample_good_tokens(random_count) for sample in good]
    mean, std = np.concatenate(negatives).mean(axis=0), np.concatenate(negatives).std(axis=0) + 1e-4
    heads: list[TokenHead] = []

    def take_highest_tokens(sample: TokenSample, indices: np.ndarray, count: int) -> np.ndarray:
        scores = heads[-1].compute_logits(sample.tokens) if heads else distances[sample.part.index]
        return sample.take_tokens(indices[np.argsort(-scores.flat[indices], kind="stable")[:count]])

    for _ in range(hyperparameters.head_round_count):
        negatives += [take_highest_tokens(sample, sample.find_good_indices(), hard_count) for sample in good]
        positives = [
            take_highest_tokens(sample, *_find_candidates(sample, hyperparameters)) for sample in defective
        ]
        tokens = (np.concatenate(negatives + positives) - mean) / std
        labels = np.arange(len(tokens)) >= sum(map(len, negatives))
        regression = LogisticRegression(C=1 / hyperparameters.head_l2_penalty, max_iter=MAX_ITERATION_COUNT)
        regression.fit(tokens.reshape(len(tokens), -1), labels)
        weights = (regression.coef_.reshape(mean.shape) / std).astype(np.float32)
        heads.append(TokenHead(weights, float(regression.intercept_[0] - (weights * mean).sum())))
    return TokenHead(
        np.mean([head.weights for head in heads], axis=0), float(np.mean([head.bias for head in heads]))
    )


def _find_candidates(
    sample: TokenSample, hyperparameters: MemoryBankHyperparameters
) -> tuple[np.ndarray, int]:
    """Return the tokens that may show the defect, and how many are positives. A box may be loose."""
    if sample.coverage is None:
        return sample.find_good_indices(), hyperparameters.weak_label_token_count
    indices = np.flatnonzero(sample.coverage >= 0.4 * sample.coverage.max())
    return indices, min(hyperparameters.max_tokens_per_defective_part, max(2, int(len(indices) ** 0.7)))
