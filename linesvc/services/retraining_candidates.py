"""How a retraining job obtains its candidate model. Only the retraining process imports this."""

from dataclasses import dataclass, field, replace

from linesvc.errors import DatasetError, ModelError
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import Progress
from linesvc.samples import Sample
from linesvc.services.capture_samples import create_good_samples
from linesvc.services.label_import_export import convert_to_sample
from linesvc.services.recalibration import collect_calibration_sample
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.effective_recipe import resolve_settings
from linesvc.storage.labels import Label
from linesvc.storage.recipe_document import Recipe, RecipeTask
from linesvc.training.recalibration import recalibrate_threshold
from linesvc.training.trainer import DEFAULT_FALSE_REJECT_RATE, train_inspector

DEADLINE_FRACTION = 0.5  # for the inspection; the frame must also be transferred and queued


@dataclass
class TrainingCandidate:
    model: Inspector
    version_note: str | None  # None if it is an existing version
    threshold_factor: float | None = None
    training_sample_count: int = 0
    outlier_keys: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def scale_threshold(self, threshold: float) -> None:
        """Set a user's `threshold`, and record it relative to the trained one."""
        previous_threshold, self.model = self.model.threshold, self.model.with_threshold(threshold)
        if previous_threshold and previous_threshold > 0 and threshold > 0:
            self.threshold_factor = (self.threshold_factor or 1) * threshold / previous_threshold
        # They were measured at the previous threshold.
        self.model = replace(self.model, detection_limits=())


def train_candidate(
    data_directory: DataDirectory,
    recipe: Recipe,
    labels: list[Label],
    active_model: Inspector | None,
    progress: Progress,
) -> TrainingCandidate:
    """Train with the method, hyperparameters, guards and threshold choices of `active_model`."""
    if not labels:
        raise DatasetError("this recipe has no training images and no labels", code="too_few_parts")
    config, notes = data_directory.config, []
    samples = [convert_to_sample(data_directory.labels.directory, label) for label in labels]
    key_by_path = {sample.path: label.key for sample, label in zip(samples, labels, strict=True)}
    operator_samples = [
        sample for sample, label in zip(samples, labels, strict=True) if label.source != "teaching"
    ]
    samples = _restrict_to_task(samples, recipe.task or _infer_task(active_model, operator_samples))
    if active_model and len(operator_samples) == len(labels):
        notes.append(
            "The recipe has no initial training set, so this model was trained only on labelled parts."
        )
    active_rate = active_model.false_reject_rate if active_model else None
    false_reject_rate = config.recording.retraining.false_rejects or active_rate or DEFAULT_FALSE_REJECT_RATE
    deadline_s = config.get_recipe_settings(config.get_product_number(recipe.number)).deadline_s
    # A part's views share the workers.
    view_count_per_worker = -(-(len(config.view_names) or 1) // config.workers)
    result = train_inspector(
        samples,
        active_model.method if active_model else None,
        progress,
        false_reject_rate=false_reject_rate,
        time_budget_ms=1000 * deadline_s * DEADLINE_FRACTION / view_count_per_worker,
        backbone=active_model.backbone if active_model else None,
        hyperparameters=active_model.hyperparameters if active_model else None,
        previous_localizer=active_model.localizer if active_model else None,
        mm_per_pixel=resolve_settings(config, recipe).mm_per_pixel,
    )
    candidate = TrainingCandidate(
        result.inspector,
        f"trained on {len(samples)} parts",
        training_sample_count=len(samples),
        outlier_keys=[key_by_path[path] for path in result.outlier_paths],
        notes=notes + result.notes,
    )
    if active_model and active_model.shade:
        # Keep the reference shade: if it followed the labels, kiln drift would not be detected.
        candidate.model = replace(candidate.model, shade=active_model.shade)
    if (
        active_model
        and active_model.threshold is not None
        and (threshold := candidate.model.threshold) is not None
    ):
        if false_reject_rate != active_rate:
            previous_target = f"{100 * active_rate:g}%" if active_rate else "not recorded"
            candidate.notes.append(
                f"The threshold is set for {100 * false_reject_rate:g}% false rejects."
                f" The active model's target is {previous_target}."
            )
        if recipe.active_version and (factor := recipe.active_version.threshold_factor):
            candidate.scale_threshold(threshold * factor)
            candidate.notes.append(
                f"The trained threshold, {threshold:.4g}, was multiplied by {factor:.3g},"
                " as a user chose for the active model."
            )
    return candidate


def recalibrate_candidate(
    data_directory: DataDirectory,
    recipe: Recipe,
    labels: list[Label],
    active_model: Inspector | None,
    progress: Progress,
) -> TrainingCandidate:
    """Copy `active_model` with a threshold fitted to the line's sample, and to defects labelled since."""
    if not (active_model and (active_version := recipe.active_version)):
        raise ModelError(f"recipe {recipe.number} has no model to recalibrate", code="no_model")
    calibration_sample = collect_calibration_sample(data_directory, recipe)
    defective_labels = [
        label
        for label in labels
        if label.annotations[-1].is_defective
        and label.verdict
        and label.verdict.model == active_version.model_id
    ]
    result = recalibrate_threshold(
        active_model,
        create_good_samples(data_directory, calibration_sample.good_keys)
        + [convert_to_sample(data_directory.labels.directory, label) for label in defective_labels],
        progress,
        false_reject_rate=data_directory.config.recording.retraining.false_rejects,
        passed_only=calibration_sample.is_truncated,
    )
    notes = list(result.notes)
    if active_version.threshold_factor:
        notes.append("It replaces the threshold that a user chose for the active model.")
    return TrainingCandidate(
        result.inspector,
        f"version {active_version.number} recalibrated on {len(calibration_sample.good_keys)} parts",
        outlier_keys=[path.stem for path in result.outlier_paths],
        notes=notes,
    )


def _infer_task(active_model: Inspector | None, operator_samples: list[Sample]) -> RecipeTask:
    """Omit grading or defect detection if neither `active_model` nor an operator's label uses it."""
    if active_model is None:
        return "both"
    if not active_model.grades and not any(sample.grade for sample in operator_samples):
        return "defects"
    detects_defects = active_model.threshold is not None or any(
        sample.is_defective for sample in operator_samples
    )
    return "both" if detects_defects else "grades"


def _restrict_to_task(samples: list[Sample], task: RecipeTask) -> list[Sample]:
    if task == "defects":
        return [replace(sample, grade=None) for sample in samples if sample.label]
    if task == "grades":
        return [replace(sample, label=None) for sample in samples if sample.grade and not sample.is_defective]
    return samples
