"""The retraining process: trains a candidate model and compares it with the active one on the holdout set."""

import logging
import os
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from linesvc.child_process import read_spec
from linesvc.config.rules import Rules
from linesvc.errors import LinesvcError, ModelError, StorageError
from linesvc.inspection.inspector import Inspector
from linesvc.models.print_template.faces import find_print_scorer
from linesvc.parallel import Progress, limit_library_threads, parallel_backend, parallel_map
from linesvc.services.label_import_export import convert_to_sample, import_training_set
from linesvc.services.model_versions import read_comparison
from linesvc.services.retraining import RetrainingJob, RetrainingManager, RetrainingSpec
from linesvc.services.retraining_candidates import TrainingCandidate, recalibrate_candidate, train_candidate
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.effective_recipe import resolve_rules
from linesvc.storage.labels import Label, compute_file_digest
from linesvc.storage.model_comparisons import ModelComparison, PairedPrediction
from linesvc.storage.recipe_document import Recipe

PROGRESS_INTERVAL_S = 0.5


def run_job(data_directory: DataDirectory, job: RetrainingJob, progress: Progress) -> int:
    """Run `job` in this process. Return the number of the version that was created or compared."""
    import_training_set(data_directory, job.recipe, progress)
    recipe = data_directory.recipes.get_recipe(job.recipe)
    labels = data_directory.labels.list_labels(job.recipe)
    if job.source_version is not None:
        labels = [label for label in labels if label.is_holdout]
    labels, notes = _list_intact_labels(data_directory, labels, progress)
    active_model = None
    if recipe.active_number:
        try:
            active_model = _load_model(data_directory, recipe, recipe.active_number)
        except ModelError as error:
            notes.append(f"The active model cannot be compared: {error}")

    if job.source_version is None:
        create_candidate = recalibrate_candidate if job.purpose == "recalibration" else train_candidate
        training_labels = [label for label in labels if not label.is_holdout]
        candidate = create_candidate(data_directory, recipe, training_labels, active_model, progress)
    else:
        candidate = _copy_candidate(data_directory, recipe, job.source_version, job.threshold)

    model, rules = candidate.model, resolve_rules(data_directory.config, recipe)
    predict_pair = partial(_predict_pair, data_directory.labels.directory, active_model, model, rules)
    # A model that only grades is not expected to stop a defective part.
    holdout_labels = [
        label
        for label in labels
        if label.is_holdout and not (recipe.task == "grades" and label.annotations[-1].is_defective)
    ]
    with limit_library_threads():
        pairs = list(parallel_map(predict_pair, holdout_labels, "Comparing", progress))
    comparison = ModelComparison(
        recipe=recipe.number,
        version=_save_version(data_directory, job, candidate)
        if candidate.version_note
        else job.source_version or 0,
        baseline_version=recipe.active_number if active_model else None,
        threshold=model.threshold,
        pairs=pairs,
        training_sample_count=candidate.training_sample_count,
        outlier_keys=candidate.outlier_keys,
        notes=list(dict.fromkeys(_shorten_paths(data_directory, note) for note in notes + candidate.notes)),
    )
    if active_model:
        comparison.baseline_threshold = active_model.threshold
        comparison.has_renumbered_grades = model.grades[: len(active_model.grades)] != active_model.grades
        comparison.has_added_faces = (
            job.purpose == "faces" and _count_faces(model) > _count_faces(active_model) > 0
        )
    data_directory.comparisons.save_comparison(comparison)
    return comparison.version


def _list_intact_labels(
    data_directory: DataDirectory, labels: list[Label], progress: Progress
) -> tuple[list[Label], list[str]]:
    """Return the labels whose images are intact, and a note for each corrupt file.

    A corrupt file must not block retraining, since an operator has no terminal to repair it.
    """
    labels = sorted(labels, key=lambda label: label.key)
    find_image_error = partial(_find_image_error, data_directory.labels.directory)
    errors = list(parallel_map(find_image_error, labels, "Checking the images", progress))
    intact_labels = [label for label, error in zip(labels, errors, strict=True) if not error]
    notes = [f"{path} is corrupt and was excluded." for path in data_directory.labels.find_corrupt_files()]
    return intact_labels, [f"Excluded: {error}" for error in errors if error] + notes


def _find_image_error(label_directory: Path, label: Label) -> str | None:
    """An image with the recorded digest is decodable, since it was encoded or decoded when it was stored."""
    image_path = label_directory / label.image_file
    try:
        with image_path.open("rb") as file:
            if compute_file_digest(file) != label.digest:
                return f"{image_path} is corrupt (digest mismatch); restore it from a backup"
    except OSError as error:
        return str(error)
    return None


def _copy_candidate(
    data_directory: DataDirectory, recipe: Recipe, version_number: int, threshold: float | None
) -> TrainingCandidate:
    model = _load_model(data_directory, recipe, version_number)
    candidate = TrainingCandidate(model, None, recipe.get_version(version_number).threshold_factor)
    if previous := read_comparison(data_directory, recipe.number, version_number):
        candidate.training_sample_count = previous.training_sample_count
        candidate.outlier_keys, candidate.notes = previous.outlier_keys, previous.notes
    if threshold is not None:
        candidate.scale_threshold(threshold)
        candidate.version_note = f"version {version_number} with threshold {threshold:g}"
    return candidate


def _shorten_paths(data_directory: DataDirectory, text: str) -> str:
    """Name a label's image by its file name, which is the key that the page can search for."""
    return text.replace(f"{data_directory.labels.directory}/", "")


def _count_faces(model: Inspector) -> int:
    return len(scorer.faces) if (scorer := find_print_scorer(model.detector)) else 0


def _predict_pair(
    label_directory: Path, active_model: Inspector | None, candidate: Inspector, rules: Rules, label: Label
) -> PairedPrediction:
    sample = convert_to_sample(label_directory, label)
    image = sample.load_image()
    return PairedPrediction(
        key=label.key,
        kind=sample.label,
        grade=sample.grade,
        active_result=active_model.inspect(image, rules) if active_model else None,
        candidate_result=candidate.inspect(image, rules),
    )


def _load_model(data_directory: DataDirectory, recipe: Recipe, version_number: int) -> Inspector:
    version = recipe.get_version(version_number)
    return Inspector.load(data_directory.recipes.get_model_path(recipe.number, version))


def _save_version(data_directory: DataDirectory, job: RetrainingJob, candidate: TrainingCandidate) -> int:
    note = candidate.version_note or ""
    with tempfile.NamedTemporaryFile(suffix=".model") as temporary_file:
        candidate.model.save(model_path := Path(temporary_file.name))
        data_directory.disk.release_reserve(model_path.stat().st_size)
        version_number = data_directory.recipes.add_version(
            job.recipe, model_path, job.username, note, candidate.threshold_factor
        ).number
    data_directory.audit_log.add_entry(
        job.username, "retrain", f"Created version {version_number}, {note}", job.recipe
    )
    return version_number


def main() -> None:
    spec = read_spec(RetrainingSpec)
    data_directory, job = DataDirectory(spec.config), spec.job
    manager, last_saved_at = RetrainingManager(data_directory), 0.0
    job.pid = os.getpid()

    def save_progress(stage: str, completed_count: int, total_count: int) -> None:
        nonlocal last_saved_at
        if (stage and stage != job.stage) or time.monotonic() > last_saved_at + PROGRESS_INTERVAL_S:
            job.stage, job.completed_count, job.total_count = stage or job.stage, completed_count, total_count
            last_saved_at = time.monotonic()
            manager.save_job(job)

    try:
        # Half the cores: even at idle priority, training competes with the line for caches and memory.
        with parallel_backend(max(1, len(os.sched_getaffinity(0)) // 2)):
            job.version, job.state = run_job(data_directory, job, save_progress), "done"
    except (LinesvcError, OSError) as error:
        job.state, job.error = "failed", _shorten_paths(data_directory, str(error))
        job.error_code = error.code if isinstance(error, LinesvcError) else "storage_error"
    except Exception as error:
        logging.exception("retraining crashed")
        job.state, job.error, job.error_code = "failed", repr(error), "internal_error"
    manager.save_job(job)
    if job.error:
        with suppress(StorageError):
            data_directory.audit_log.add_entry(
                job.username, "retrain", f"Retraining failed: {job.error}", job.recipe
            )
    os._exit(0)  # Skip interpreter shutdown, to release the lock for the next job immediately.


if __name__ == "__main__":
    main()
