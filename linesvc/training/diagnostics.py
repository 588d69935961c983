"""The notes that tell the user what a training run shows, and what it does not."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import betaincinv

from linesvc.models.trainer import TrainingPart
from linesvc.training.calibration import ScoreCalibration
from linesvc.training.dataset_index import DatasetIndex


def describe_too_few_parts(index: DatasetIndex) -> str:
    requirement = "too few parts to train on: at least 2 must be good or have masks, and 10 are advised."
    return " ".join([requirement, *describe_invalid_samples(index)])


def describe_invalid_samples(index: DatasetIndex) -> Iterator[str]:
    for code, count in Counter(reason.code for reason in index.invalid_samples.values()).items():
        sample, reason = next(item for item in index.invalid_samples.items() if item[1].code == code)
        yield f"{count} of the parts were left out, such as {sample.path} ({reason.message})."


def describe_outliers(count: int) -> Iterator[str]:
    if count:
        yield f"{count} of the good parts are outliers, and were left out of the model: review them."


def describe_faces(index: DatasetIndex) -> Iterator[str]:
    """The fraction of singletons estimates the probability of a new face (Good-Turing)."""
    counts = np.array(
        list(Counter(index.face_ids[[part.sample.is_good for part in index.parts]]).values()), int
    )
    total, singleton_count = counts.sum(), (counts == 1).sum()
    if total - singleton_count < max(2, 0.1 * total):
        if total:
            yield (
                "Hardly any face repeats among the good parts. That is expected of stone and of random cuts; "
                "if this product has a set of printed faces, new faces are still appearing: add more parts."
            )
    elif singleton_count:
        yield (
            f"New faces are still appearing: the {total} good parts show {len(counts)} faces, "
            f"{singleton_count} of them only once, so about {singleton_count / total:.0%} of parts may "
            "have one that is not in the training set. Add more parts."
        )
    else:
        yield f"The {total} good parts show {len(counts)} faces, each more than once."


def describe_threshold(
    calibration: ScoreCalibration, threshold: float, false_reject_rate: float
) -> Iterator[str]:
    target = f"The threshold, {threshold:.2f}, aims at {100 * false_reject_rate:g}% false rejects."
    rows = calibration.is_representative
    if calibration.uses_crops:
        yield (
            f"{target} With so few good parts it is calibrated on {len(rows)} crops of good surface, "
            "which do not establish a rate: evaluate it on good parts."
        )
        if dropped_count := calibration.dropped_row_count:
            yield f"{dropped_count} more crops seem to contain unannotated defects, and were excluded."
        return
    scores, group_count = (
        calibration.compute_cross_fitted_scores()[rows],
        len(set(calibration.good.groups[rows])),
    )
    reject_count = int((scores > threshold).sum())
    upper_bound = _compute_upper_bound(reject_count / len(scores), group_count)
    distinct = f" ({group_count} when near-duplicates and repeated faces count once)" * (
        group_count < len(scores)
    )
    yield (
        f"{target} Of {len(scores)} held-out good parts{distinct}, {reject_count} are over it. "
        f"That shows only a rate under {upper_bound:.0%}, with 95% confidence."
    )


def describe_recall(defective: Sequence[TrainingPart], scores: np.ndarray, threshold: float) -> Iterator[str]:
    totals = Counter(part.sample.label for part in defective)
    detected = Counter(part.sample.label for part in defective if scores[part.index] > threshold)
    if defective:
        kinds = ", ".join(f"{kind} {detected[kind]} of {totals[kind]}" for kind in sorted(totals, key=str))
        count = len({part.group for part in defective})
        lower_bound = 1 - _compute_upper_bound(1 - detected.total() / len(defective), count)
        yield (
            f"Held-out defective parts detected: {kinds}. On {count} distinct parts, that shows only "
            f"a rate over {lower_bound:.0%} for such defects, with 95% confidence."
        )


def _compute_upper_bound(rate: float, count: int) -> float:
    """The one-sided Clopper-Pearson bound at 95%."""
    return float(betaincinv(rate * count + 1, max(count - rate * count, 1e-9), 0.95))
