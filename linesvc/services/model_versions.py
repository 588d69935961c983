"""A recipe's model versions: comparison with the active version, promotion and rollback."""

from contextlib import suppress

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import asdict

from linesvc.errors import ConflictError, StorageError
from linesvc.results import InspectionResult
from linesvc.services.context import UserContext
from linesvc.services.model_cache import check_lane_grades, load_model
from linesvc.services.recipes import require_recipe
from linesvc.services.validation import check_expected_state, validate_text
from linesvc.storage import verdicts
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.effective_recipe import resolve_settings
from linesvc.storage.model_comparisons import ErrorType, ModelComparison, PairedPrediction
from linesvc.storage.promotion import Blocker, find_promotion_blockers
from linesvc.storage.recipe_document import ModelVersion, Recipe

MAX_OVERRIDE_REASON_LENGTH = 300


class HoldoutCounts(Struct, kw_only=True):
    good: int
    defective: int = field(name="bad")


class ErrorCounts(Struct, kw_only=True):
    """The number of errors of one type that each model makes on the holdout set."""

    active: int = field(name="live")
    candidate: int = field(name="new")


class ChangedPrediction(PairedPrediction, kw_only=True):
    """A holdout part on which the two models disagree, with the error that each makes."""

    active_error: ErrorType | None = field(name="was")
    candidate_error: ErrorType | None = field(name="now")


class ComparisonSummary(Struct, kw_only=True):
    baseline_version: int | None = field(name="against")
    baseline_threshold: float | None = field(name="live_threshold")
    training_sample_count: int = field(name="taught")
    notes: list[str]
    outlier_keys: list[str] = field(name="odd")
    holdout_counts: HoldoutCounts = field(name="locked")
    error_counts: dict[ErrorType, ErrorCounts] = field(name="mistakes")
    changed_predictions: list[ChangedPrediction] = field(name="changes")


class ScoreDistributions(Struct, kw_only=True):
    """A model's scores, in ascending order, on parts outside its training set."""

    good: list[float]
    defective: list[float] = field(name="bad")
    production: list[float] = field(name="line")


class VersionDetails(ModelVersion, kw_only=True):
    is_active: bool = field(name="live")
    blockers: list[str]
    blocker_details: list[Blocker]
    threshold: float | None
    scores: ScoreDistributions
    comparison: ComparisonSummary | None = field(name="trial")


class DetectionLimitSummary(Struct, kw_only=True):
    """The smallest synthetic defect of one kind that the model detects, or the largest that was tried."""

    kind: str
    size_px: float
    size_mm: float | None
    contrast: float | None  # as a fraction of the brightness; None for a chip
    is_detected: bool = field(name="detected")


class ModelSummary(Struct, kw_only=True):
    method: str
    threshold: float | None
    false_reject_rate: float | None
    kinds: list[str]
    grades: list[str]
    detection_limits: list[DetectionLimitSummary]


def get_model_summary(data_directory: DataDirectory, recipe_number: int, version_number: int) -> ModelSummary:
    recipe = require_recipe(data_directory, recipe_number, version_number)
    model = load_model(data_directory, recipe, recipe.get_version(version_number))
    mm_per_pixel = resolve_settings(data_directory.config, recipe).mm_per_pixel
    return ModelSummary(
        method=model.method,
        threshold=model.threshold,
        false_reject_rate=model.false_reject_rate,
        kinds=model.kinds,
        grades=model.grades,
        detection_limits=[
            DetectionLimitSummary(
                kind=limit.kind,
                size_px=limit.size_px,
                size_mm=limit.size_px * mm_per_pixel if mm_per_pixel else None,
                contrast=limit.contrast,
                is_detected=limit.is_detected,
            )
            for limit in model.detection_limits
        ],
    )


def get_version(data_directory: DataDirectory, recipe_number: int, version_number: int) -> VersionDetails:
    recipe = require_recipe(data_directory, recipe_number, version_number)
    version = recipe.get_version(version_number)
    comparison = read_comparison(data_directory, recipe_number, version_number)
    is_active = version == recipe.active_version
    scores, threshold = _collect_scores(data_directory, recipe_number, version.model_id, comparison)
    blockers = [] if is_active else _find_blockers(data_directory, recipe, version_number)
    return VersionDetails(
        **asdict(version),
        is_active=is_active,
        blockers=[blocker.text for blocker in blockers],
        blocker_details=blockers,
        threshold=threshold,
        scores=scores,
        comparison=_summarize_comparison(comparison) if comparison else None,
    )


def read_comparison(
    data_directory: DataDirectory, recipe_number: int, version_number: int
) -> ModelComparison | None:
    """Return None also for a corrupt comparison, since comparing again replaces it."""
    with suppress(StorageError):
        return data_directory.comparisons.get_comparison(recipe_number, version_number)
    return None


def promote_version(
    context: UserContext,
    recipe_number: int,
    version_number: int,
    override_reason: str | None = None,
    expected_version: int | UnsetType | None = UNSET,
) -> None:
    """Make a version active. A blocked version requires an engineer and an `override_reason`."""
    context.require_role("operator")
    data_directory = context.data_directory
    # The lock keeps the active version from changing between the check and the promotion.
    with data_directory.disk.lock_directory(data_directory.root):
        recipe = require_recipe(data_directory, recipe_number, version_number)
        if recipe.active_number == version_number:
            return
        check_expected_state("the active version", recipe.active_number, expected_version)
        _check_runnable(context, recipe, version_number)
        audit_text = f"Promoted version {version_number}"
        if blockers := " ".join(
            blocker.text for blocker in _find_blockers(data_directory, recipe, version_number)
        ):
            if override_reason is None:
                raise ConflictError(
                    f"Version {version_number} is blocked. {blockers}", code="promotion_blocked"
                )
            context.require_role("engineer")
            override_reason = validate_text(override_reason, "the reason", MAX_OVERRIDE_REASON_LENGTH)
            audit_text += f", overriding: {blockers} Reason: {override_reason}"
        with context.audit_change("override" if blockers else "promote", audit_text, recipe_number):
            data_directory.recipes.promote_version(recipe_number, version_number)


def roll_back_version(context: UserContext, recipe_number: int, expected_version: int | None = None) -> int:
    """Reactivate the previous version, and return its number.

    Fails unless `expected_version`, if given, is active, so that a repeated request cannot roll back twice.
    """
    context.require_role("operator")
    data_directory = context.data_directory
    with data_directory.disk.lock_directory(data_directory.root):
        recipe = require_recipe(data_directory, recipe_number)
        check_expected_state("the active version", recipe.active_number, expected_version or UNSET)
        if len(history := recipe.promotion_history) < 2:
            raise ConflictError(
                f"recipe {recipe_number} has no earlier version to roll back to", code="no_earlier_version"
            )
        previous_version, active_version = history[-2:]
        _check_runnable(context, recipe, previous_version)
        audit_text = f"Rolled back from version {active_version} to {previous_version}"
        with context.audit_change("rollback", audit_text, recipe_number):
            return data_directory.recipes.roll_back_version(recipe_number).number


def _check_runnable(context: UserContext, recipe: Recipe, version_number: int) -> None:
    settings = resolve_settings(context.data_directory.config, recipe)
    try:
        check_lane_grades(context.data_directory, recipe, recipe.get_version(version_number), settings)
    except ConflictError as error:
        context.add_audit_entry("refusal", f"Refused: {error}", recipe.number)
        raise


def _find_blockers(data_directory: DataDirectory, recipe: Recipe, version_number: int) -> list[Blocker]:
    if recipe.rollback_history[-1:] == [version_number]:
        return []  # promoting it only undoes a rollback
    comparison = read_comparison(data_directory, recipe.number, version_number)
    labels = data_directory.labels.list_labels(recipe.number)
    return find_promotion_blockers(comparison, recipe, labels, data_directory.config.recording.retraining)


def _summarize_comparison(comparison: ModelComparison) -> ComparisonSummary:
    sample_counts = comparison.count_samples()
    return ComparisonSummary(
        baseline_version=comparison.baseline_version,
        baseline_threshold=comparison.baseline_threshold,
        training_sample_count=comparison.training_sample_count,
        notes=comparison.notes,
        outlier_keys=comparison.outlier_keys,
        holdout_counts=HoldoutCounts(good=sample_counts["good"], defective=sample_counts["bad"]),
        error_counts={
            error_type: ErrorCounts(active=active_count, candidate=candidate_count)
            for error_type, (active_count, candidate_count) in comparison.count_errors().items()
        },
        changed_predictions=[
            ChangedPrediction(
                **asdict(pair),
                active_error=pair.classify_error(pair.active_result),
                candidate_error=pair.classify_error(pair.candidate_result),
            )
            for pair in comparison.pairs
            if pair.has_changed
        ],
    )


def _collect_scores(
    data_directory: DataDirectory, recipe_number: int, model_id: str, comparison: ModelComparison | None
) -> tuple[ScoreDistributions, float | None]:
    """Return the model's scores on holdout and production parts, and its threshold if one is recorded."""
    holdout_results = {pair.key: pair.candidate_result for pair in comparison.pairs} if comparison else {}
    threshold = comparison.threshold if comparison else None
    good_scores: list[float] = []
    defective_scores: list[float] = []
    production_scores: list[float] = []
    for label in data_directory.labels.list_labels(recipe_number):
        production_result = label.verdict if label.verdict and label.verdict.model == model_id else None
        result: InspectionResult | None = holdout_results.get(label.key, production_result)
        if result and result.score is not None:
            (defective_scores if label.annotations[-1].is_defective else good_scores).append(result.score)
            threshold = threshold or result.threshold
    with suppress(StorageError), data_directory.database.open_connection() as connection:
        production_scores, recorded_threshold = verdicts.get_recent_scores(
            connection, recipe_number, model_id
        )
        threshold = threshold or recorded_threshold
    distributions = ScoreDistributions(
        good=sorted(good_scores), defective=sorted(defective_scores), production=sorted(production_scores)
    )
    return distributions, threshold
