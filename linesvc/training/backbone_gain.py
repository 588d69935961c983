"""The backbone's effect on held-out accuracy, with the uncertainty that few distinct parts leave."""

import numpy as np
from sklearn.metrics import roc_auc_score

from linesvc.training.calibration import ScoreCalibration

RESAMPLE_COUNT = 200


def measure_backbone_gain(full: ScoreCalibration, ablated: ScoreCalibration) -> tuple[bool, list[str]]:
    """Return whether the backbone is shown to hurt, and notes. Each side has its own threshold."""
    if full.defective is None:
        return False, [
            "The backbone's gain cannot be measured on good parts alone: add a few defective ones."
        ]
    full_metrics, ablated_metrics = _bootstrap_metrics(full), _bootstrap_metrics(ablated)
    notes = []
    for name, metrics in (("With", full_metrics), ("Without", ablated_metrics)):
        (recall, auroc), count = metrics[0], len(full.defective.groups)
        low, high = np.quantile(metrics[1:, 1], [0.025, 0.975])
        notes.append(
            f"{name} the backbone, {round(recall * count)} of {count} held-out defective parts are detected, "
            f"and AUROC is {auroc:.3f} (95% interval {low:.3f} to {high:.3f})."
        )
    gains = (full_metrics - ablated_metrics)[1:].sum(axis=1)
    return bool(np.quantile(gains, 0.9) < 0), notes


def _bootstrap_metrics(calibration: ScoreCalibration) -> np.ndarray:
    """Return rows of recall and AUROC: of the sample, then of resamples of its groups of near-duplicates."""
    assert calibration.defective is not None
    normalizer, threshold = calibration.fit_decision()
    good_scores = calibration.compute_cross_fitted_scores()
    defect_scores = normalizer.compute_score(calibration.defective.values)
    scores = np.r_[good_scores, defect_scores]
    is_defective = np.arange(len(scores)) >= len(good_scores)
    groups = np.r_[calibration.good.groups, calibration.defective.groups]
    rng = np.random.default_rng(0)
    # The Bayesian bootstrap, whose weights are never zero, so that both classes always remain.
    resamples = (rng.exponential(size=groups.max() + 1)[groups] for _ in range(RESAMPLE_COUNT))
    return np.array(
        [
            (
                np.average(defect_scores > threshold, weights=weights[is_defective]),
                roc_auc_score(is_defective, scores, sample_weight=weights),
            )
            for weights in (np.ones(len(scores)), *resamples)
        ]
    )
