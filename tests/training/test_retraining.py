import os
import signal
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from linesvc.errors import AuthorizationError, ConflictError, DatasetError, LinesvcError
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import ignore_progress
from linesvc.services import recalibration, retraining_candidates, retraining_worker
from linesvc.services.labels import add_training_images, set_label
from linesvc.services.model_versions import get_version, promote_version, roll_back_version
from linesvc.services.recipes import create_recipe
from linesvc.services.retraining import RetrainingJob, RetrainingManager, cancel_retraining, start_retraining
from tests.storage_harness import StorageHarness
from tests.support import wait_until


@pytest.fixture
def harness(tmp_path, model_path, training_directory):
    recording = {"sample": 0.3, "retraining": {"locked_good": 2, "locked_bad": 1}}
    recipes = [{"number": 1, "teaching": training_directory}]
    return StorageHarness(tmp_path / "data", recording=recording, recipes=recipes).create_recipe(model_path)


def add_labelled_parts(harness, product):
    """Record and label 10 good and 3 defective parts."""
    for number in range(100, 113):
        tile = product.generate_tile(number, "dot" if number >= 110 else None, size=14)
        key = harness.record_capture(image=tile.image)
        set_label(harness.operator, key, tile.label, boxes=[tile.box] if tile.box else [])


def run_job_in_process(harness, **job_fields):
    job = RetrainingJob(recipe=1, username="operator", **job_fields)
    return retraining_worker.run_job(harness.data_directory, job, ignore_progress)


def test_retraining_excludes_holdout_parts_and_reuses_hyperparameters(harness, product, monkeypatch):
    add_labelled_parts(harness, product)
    train_spy = Mock(wraps=retraining_candidates.train_inspector)
    monkeypatch.setattr(retraining_candidates, "train_inspector", train_spy)
    version_number = run_job_in_process(harness)

    data_directory, samples = harness.data_directory, train_spy.call_args.args[0]
    labels = {label.key: label for label in data_directory.labels.list_labels(1)}
    holdout_keys = {key for key, label in labels.items() if label.is_holdout}
    comparison = data_directory.comparisons.get_comparison(1, version_number)
    assert {pair.key for pair in comparison.pairs} == holdout_keys and len(holdout_keys) == 3
    assert {sample.path.stem for sample in samples} == labels.keys() - holdout_keys and len(
        samples
    ) == 16 + 10
    assert {(labels[sample.path.stem].source, sample.use_for_calibration) for sample in samples} == {
        ("teaching", True),
        ("sample", True),
        ("review", False),
    }
    assert [sample.is_fully_annotated for sample in samples if sample.boxes] == [False, False]
    recipe = data_directory.recipes.get_recipe(1)
    active_model, candidate = (
        Inspector.load(data_directory.recipes.get_model_path(1, version)) for version in recipe.versions
    )
    assert recipe.active_version.number == 1
    assert candidate.id != active_model.id and repr(candidate.shade) == repr(active_model.shade)
    assert active_model.hyperparameters
    assert train_spy.call_args.kwargs["hyperparameters"] == active_model.hyperparameters
    assert train_spy.call_args.kwargs["time_budget_ms"] == 150


def test_retraining_retains_a_chosen_threshold_and_false_reject_rate(harness, model_path, tmp_path):
    store, model = harness.data_directory.recipes, Inspector.load(model_path)
    replace(model, false_reject_rate=0.005).save(strict_path := tmp_path / "strict.model")
    store.promote_version(1, store.add_version(1, strict_path, "test").number)
    store.promote_version(1, run_job_in_process(harness, source_version=2, threshold=1.5 * model.threshold))
    version = get_version(harness.data_directory, 1, run_job_in_process(harness))
    assert (
        version.threshold_factor == pytest.approx(1.5) and "multiplied by 1.5" in version.comparison.notes[-1]
    )
    assert version.threshold > 1.4 * model.threshold
    assert Inspector.load(store.get_model_path(1, version)).false_reject_rate == 0.005


def test_retraining_rejects_and_names_a_foreign_image(harness, product):
    key = harness.record_capture(image=np.repeat(product.generate_tile(100).image, 2, axis=0))
    add_training_images(harness.operator, 1, [key])
    with pytest.raises(DatasetError, match=key):
        run_job_in_process(harness)


def test_recalibration_uses_the_sample_and_passes_through_the_promotion_checks(
    tmp_path, product, model_path, monkeypatch
):
    monkeypatch.setattr(recalibration, "MIN_PART_COUNT", 32)
    model = Inspector.load(model_path)
    model.with_threshold(3 * model.threshold).save(lenient_path := tmp_path / "lenient.model")
    harness = StorageHarness(tmp_path / "data", recording={"sample": 1}).create_recipe(lenient_path)
    with pytest.raises(LinesvcError, match="passed 0 sampled parts, minimum 32"):
        start_retraining(harness.operator, 1, purpose="recalibration")
    model_id = Inspector.load(lenient_path).id
    for number in range(100, 133):
        key = harness.record_capture(image=product.generate_tile(number).image, model=model_id)
    set_label(harness.operator, key, None)
    harness.record_capture("reject", model=model_id)
    harness.record_capture(model="another model")
    offer = recalibration.get_recalibration_offer(harness.data_directory, 1)
    assert (offer.part_count, offer.is_available) == (32, True)
    version = get_version(harness.data_directory, 1, run_job_in_process(harness, purpose="recalibration"))
    assert version.threshold < 2 * model.threshold < version.comparison.baseline_threshold
    assert [blocker.code for blocker in version.blocker_details] == ["too_few_holdout_parts"]


def test_product_that_is_only_graded_is_promoted_without_defective_parts(tmp_path):
    settings = {
        "recording": {"sample": 0, "retraining": {"locked_good": 2}},
        "recipe_defaults": {"deadline_ms": 20},
    }
    harness = StorageHarness(tmp_path, **settings)
    create_recipe(harness.operator, 1, "Stone", task="grades", grades=["light", "dark"])
    for index in range(18):
        grade, level = [("light", 180), ("dark", 80)][index % 2]
        image = np.random.default_rng(index).normal(level, 8, (96, 96)).astype(np.uint8)
        set_label(
            harness.operator, harness.record_capture(image=image), "good", grade, is_training_set=index < 12
        )
    for _ in range(2):
        promote_version(harness.operator, 1, version_number := run_job_in_process(harness))
    assert (version_number, get_version(harness.data_directory, 1, 2).threshold) == (2, None)


def test_new_escape_blocks_promotion_until_an_engineer_overrides(harness, product):
    add_labelled_parts(harness, product)
    data_directory = harness.data_directory
    permissive_version = run_job_in_process(harness, source_version=1, threshold=1e9)
    (change,) = get_version(data_directory, 1, permissive_version).comparison.changed_predictions
    assert (change.kind, change.active_error, change.candidate_error) == ("dot", None, "escape")
    with pytest.raises(ConflictError, match="New escapes"):
        promote_version(harness.engineer, 1, permissive_version)
    with pytest.raises(AuthorizationError):
        promote_version(harness.operator, 1, permissive_version, "urgent")
    assert data_directory.recipes.get_recipe(1).active_version.number == 1

    promote_version(harness.engineer, 1, permissive_version, "second-quality order")
    entry = next(data_directory.audit_log.read_entries(0, 2**33))
    assert (entry.author, entry.action) == ("engineer", "override") and "second-quality order" in entry.text
    assert roll_back_version(harness.operator, 1, expected_version=permissive_version) == 1
    with pytest.raises(ConflictError):
        roll_back_version(harness.operator, 1, expected_version=permissive_version)


def test_corrupt_image_is_excluded_and_reported(harness, product):
    add_labelled_parts(harness, product)
    data_directory = harness.data_directory
    corrupt_label = next(label for label in data_directory.labels.list_labels(1) if label.is_holdout)
    (data_directory.labels.directory / corrupt_label.image_file).write_bytes(b"")
    comparison = data_directory.comparisons.get_comparison(1, run_job_in_process(harness, source_version=1))
    assert len(comparison.pairs) == 2 and corrupt_label.image_file in comparison.notes[0]


def test_job_is_exclusive_has_idle_priority_and_can_be_cancelled_or_killed(harness):
    manager = RetrainingManager(harness.data_directory)
    job = start_retraining(harness.operator, 1)
    assert os.sched_getscheduler(job.pid) == os.SCHED_IDLE
    with pytest.raises(LinesvcError, match="another retraining"):
        start_retraining(harness.operator, 1)
    cancel_retraining(harness.operator)
    assert manager.get_latest_job().state == "cancelled"

    os.kill(start_retraining(harness.operator, 1).pid, signal.SIGKILL)
    wait_until(lambda: manager.get_latest_job().state == "failed")
    assert len(harness.data_directory.recipes.get_recipe(1).versions) == 1
