"""The threshold for a false-reject rate, from out-of-fold scores of good parts."""

import numpy as np

MIN_TAIL_COUNT = 15
MIN_TAIL_SCALE = 0.25
MIN_GAP_SCALE = 0.75  # a few good parts that agree by chance must not make the next one an outlier
MAX_OUTLIER_FRACTION = 0.25
FALSE_DISCOVERY_RATE = 0.25  # nominal; the exponential tail overstates it
# Labelled defects may lower the threshold up to this multiple of the target rate, provided that each point of
# false rejects detects FALSE_REJECT_COST points more of them.
MAX_RATE_FACTOR = 1.5
FALSE_REJECT_COST = 3.0
DEFECT_SCORE_MARGIN = 0.5


def estimate_threshold(
    scores: np.ndarray, groups: np.ndarray, false_reject_rate: float, min_scale: float = MIN_TAIL_SCALE
) -> float:
    """Return the score that a new good part exceeds with probability `false_reject_rate`.

    The upper tail is modelled as exponential. The predictive quantile allows for its scale being estimated
    from few parts; the near-duplicates of one group count as one part. Scores well beyond the quantile are
    censored, so that an unnoticed defect does not stretch the tail.
    """
    order = np.argsort(-scores)
    count = len(scores)
    if count < 2:
        return float(scores.max()) + 5
    tail_count = min(count - 1, max(min(count // 2, MIN_TAIL_COUNT), round(4 * false_reject_rate * count), 2))
    tail_start = scores[order[tail_count]]
    censored_count = min(round(0.75 * false_reject_rate * count), tail_count // 3)
    excesses = np.minimum(scores[order[:tail_count]], scores[order[censored_count]]) - tail_start
    tail_scale = max(float(excesses.sum()) / (tail_count - censored_count), min_scale)
    group_count = max(len(set(groups[order[:tail_count]])), 4)
    rate_ratio = max((tail_count + 1) / (count + 1) / false_reject_rate, 1)
    return float(tail_start + tail_scale * group_count * (rate_ratio ** (1 / group_count) - 1))


def find_outliers(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Flag the highest scores, if a gap separates them: their probability given the others is under 2%."""
    order = np.argsort(-scores)
    for count in range(_get_max_outlier_count(scores), 0, -1):
        inliers = order[count:]
        if scores[order[count - 1]] > estimate_threshold(
            scores[inliers], groups[inliers], 0.02 / len(scores), MIN_GAP_SCALE
        ):
            return np.isin(np.arange(len(scores)), order[:count])
    return np.zeros(len(scores), bool)


def find_excess_tail(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Flag the highest scores if there are more of them than the bulk predicts, even without a gap.

    This is the Benjamini-Hochberg procedure against an exponential tail through two central quantiles,
    repeated without the flagged scores. It suits only scores whose own tail is no heavier than that.
    """
    order, (low, high) = np.argsort(-scores), (0.35, 0.75)
    candidates = scores[order[: _get_max_outlier_count(scores)]]
    limits = FALSE_DISCOVERY_RATE * np.arange(1, len(candidates) + 1) / len(scores)
    count, previous_count = 0, -1
    while len(candidates) and count > previous_count:
        low_score, high_score = np.quantile(scores[order[count:]], [low, high])
        scale = max((high_score - low_score) / np.log((1 - low) / (1 - high)), MIN_TAIL_SCALE)
        group_count = (high - low) * len(set(groups[order[count:]]))
        excesses = np.maximum(candidates - high_score, 0) / scale
        probabilities = (1 - high) * (1 + excesses / group_count) ** -group_count
        count, previous_count = np.flatnonzero(probabilities < limits).max(initial=count - 1) + 1, count
    return np.isin(np.arange(len(scores)), order[:count])


def _get_max_outlier_count(scores: np.ndarray) -> int:
    return int(MAX_OUTLIER_FRACTION * len(scores)) if len(scores) >= 6 else 0


def fit_threshold(
    scores: np.ndarray, groups: np.ndarray, false_reject_rate: float, defect_scores: np.ndarray
) -> float:
    """Return the threshold for `false_reject_rate`, lowered where that detects many labelled defects.

    It is never raised, since kinds without labels may score lower than the labelled ones. Nor is it lowered
    if the good parts are too few to expect one false reject among them.
    """
    max_factor = MAX_RATE_FACTOR if false_reject_rate * len(scores) >= 1 else 1
    rates = false_reject_rate * np.linspace(1, max_factor, 11)
    thresholds = np.array([estimate_threshold(scores, groups, rate) for rate in rates])
    # Each defect counts smoothly, so that the threshold keeps a margin below it.
    miss_counts = (1 + np.tanh((thresholds[:, None] - defect_scores) / DEFECT_SCORE_MARGIN)).sum(axis=1) / 2
    costs = miss_counts / max(len(defect_scores), 10) + FALSE_REJECT_COST * rates
    return float(thresholds[costs.argmin()])


def impute_truncated_scores(scores: np.ndarray, limit: float) -> np.ndarray:
    """Add the expected scores above `limit`, which a sample of passed parts lacks.

    The scale is the maximum-likelihood estimate of an exponential tail that is truncated at `limit`.
    """
    scores = np.sort(scores)
    tail_count = min(len(scores) // 2, max(MIN_TAIL_COUNT, len(scores) // 5))
    tail_start = scores[-tail_count - 1]
    width, mean_excess = limit - tail_start, scores[-tail_count:].mean() - tail_start
    if scores[-1] > limit or mean_excess <= 0:
        return scores
    scales = mean_excess * np.linspace(1, 2, 51)
    survival = np.exp(-width / scales)
    best = np.abs(scales - width * survival / (1 - survival) - mean_excess).argmin()
    count = round(tail_count * survival[best] / (1 - survival[best]))
    return np.r_[scores, limit - scales[best] * np.log((np.arange(count) + 0.5) / max(count, 1))]
