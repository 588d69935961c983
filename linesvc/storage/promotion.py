"""The checks that a model version must pass to replace the active one."""

from typing import Literal

from msgspec import Struct

from linesvc.config.recording import RetrainingConfig
from linesvc.storage.holdout import HOLDOUT_INTERVAL
from linesvc.storage.labels import Label
from linesvc.storage.model_comparisons import ErrorType, ModelComparison
from linesvc.storage.recipe_document import Recipe

BlockerCode = Literal[
    "not_compared",
    "labels_changed",
    "new_escapes",
    "more_false_rejects",
    "more_wrong_grades",
    "grades_renumbered",
    "too_few_holdout_parts",
]
_CODE_BY_ERROR_TYPE: dict[ErrorType, BlockerCode] = {
    "false reject": "more_false_rejects",
    "wrong grade": "more_wrong_grades",
}


class Blocker(Struct):
    """A failed check. `params` holds the numbers that `text` names."""

    code: BlockerCode
    text: str
    params: dict[str, int] = {}


def find_promotion_blockers(
    comparison: ModelComparison | None, recipe: Recipe, labels: list[Label], config: RetrainingConfig
) -> list[Blocker]:
    """Return the failed checks. Promoting despite one requires an engineer's override."""
    if (active_number := recipe.active_number) is None:
        return []
    if comparison is None or comparison.baseline_version != active_number:
        text = f"It has not been compared with version {active_number}, which is live."
        return [Blocker("not_compared", text, {"live": active_number})]
    blockers = []
    if _has_changed_labels(comparison, labels):
        text = "A locked part's label has changed since the comparison. Compare again."
        blockers.append(Blocker("labels_changed", text))
    if escape_count := _count_new_escapes(comparison):
        text = f"New escapes: it passes {escape_count} of the bad parts that the live model stops."
        blockers.append(Blocker("new_escapes", text, {"count": escape_count}))
    for error_type, (active_count, candidate_count) in comparison.count_errors().items():
        if error_type in _CODE_BY_ERROR_TYPE and candidate_count > active_count:
            text = f"More {error_type}s: {candidate_count} against {active_count}."
            params = {"new": candidate_count, "live": active_count}
            blockers.append(Blocker(_CODE_BY_ERROR_TYPE[error_type], text, params))
    if comparison.has_renumbered_grades:
        text = "Its grades have other numbers, so the PLC and the lanes must be updated first."
        blockers.append(Blocker("grades_renumbered", text))
    counts = comparison.count_samples()
    min_defective_count = get_min_defective_count(recipe, config) if _has_defect_detector(comparison) else 0
    has_too_few_parts = counts["good"] < config.locked_good or counts["bad"] < min_defective_count
    # Adding a face extends the initial training set, which needs no holdout parts either.
    if has_too_few_parts and not comparison.has_added_faces:
        text = (
            f"Too few locked parts: {counts['good']} good and {counts['bad']} bad, minimum"
            f" {config.locked_good} and {min_defective_count}."
            f" One label in {HOLDOUT_INTERVAL} is locked, so label more parts."
        )
        params = counts | {"min_good": config.locked_good, "min_bad": min_defective_count}
        blockers.append(Blocker("too_few_holdout_parts", text, params))
    return blockers


def get_min_defective_count(recipe: Recipe, config: RetrainingConfig) -> int:
    return 0 if recipe.task == "grades" else config.locked_bad


def _has_changed_labels(comparison: ModelComparison, labels: list[Label]) -> bool:
    classes_by_key = {
        label.key: (label.annotation.kind, label.annotation.grade) for label in labels if label.annotation
    }
    return any(classes_by_key.get(pair.key) != (pair.kind, pair.grade) for pair in comparison.pairs)


def _count_new_escapes(comparison: ModelComparison) -> int:
    return sum(
        pair.classify_error(pair.candidate_result) == "escape"
        and pair.classify_error(pair.active_result) != "escape"
        for pair in comparison.pairs
    )


def _has_defect_detector(comparison: ModelComparison) -> bool:
    """Return whether either model has a threshold. A model that only grades has none."""
    return comparison.threshold is not None or any(
        pair.active_result and pair.active_result.threshold for pair in comparison.pairs
    )
