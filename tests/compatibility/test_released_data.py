import json
import shutil

import msgspec
import numpy as np
import pytest

from linesvc.camera.flat_field import FlatField
from linesvc.camera.image_quality_monitor import ImageQualityMonitor, get_reference_path
from linesvc.parallel import ignore_progress
from linesvc.runtime.active_recipe import ActiveRecipe
from linesvc.services.retraining import RetrainingJob
from linesvc.simulation.harness import create_isolated_config
from linesvc.storage import verdicts
from linesvc.storage.accounts import Session
from linesvc.storage.backup import DOCUMENT_TYPES, open_backup, restore_backup
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.documents import encode_document, read_document
from linesvc.storage.reports import MAX_TIMESTAMP, ReportFilter, build_report
from tests.compatibility.released import LINE_DIRECTORY, assert_json_contains, read_json

RELEASED_DATA_DIRECTORY = LINE_DIRECTORY / "data"
ALL_DOCUMENT_TYPES = DOCUMENT_TYPES | {"accounts/sessions/*.json": Session, "retraining.json": RetrainingJob}


@pytest.fixture
def copied_directory(tmp_path):
    return DataDirectory(create_isolated_config(shutil.copytree(RELEASED_DATA_DIRECTORY, tmp_path / "data")))


@pytest.fixture
def restored_directory(tmp_path):
    data_directory = DataDirectory(create_isolated_config(tmp_path / "restored"))
    with open_backup(LINE_DIRECTORY / "backup.zip") as archive:
        _, warnings = restore_backup(data_directory, archive, ignore_progress)
    assert warnings == []
    return data_directory


@pytest.fixture(params=["copied_directory", "restored_directory"])
def data_directory(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("pattern", ALL_DOCUMENT_TYPES)
def test_document_retains_every_key_and_value_when_rewritten(pattern):
    paths = list(RELEASED_DATA_DIRECTORY.glob(pattern))
    assert paths
    for path in paths:
        document = read_document(path, ALL_DOCUMENT_TYPES[pattern])
        assert_json_contains(json.loads(encode_document(document)), read_json(path), location=path.name)


def test_labels_retain_annotations_and_holdout(data_directory):
    labels = data_directory.labels.list_labels(1)
    assert len(labels) == 22 and data_directory.labels.find_corrupt_files() == []
    assert all((data_directory.labels.directory / label.image_file).exists() for label in labels)
    assert sum(label.annotation.mask_file is not None for label in labels) == 2
    captured = {label.verdict.part: label for label in labels if label.verdict}
    assert sorted(part for part, label in captured.items() if label.is_holdout) == [4, 9]
    assert [annotation.kind for annotation in captured[3].annotations] == ["good", "spot"]
    assert [len(captured[part].annotation.boxes) for part in (3, 6, 9)] == [1, 1, 1]
    assert [captured[part].annotation.is_complete for part in (3, 6, 9)] == [True, False, True]
    assert captured[3].verdict.reason_code == "defect"


def test_recipe_retains_versions_comparison_and_calibration(data_directory):
    recipe = data_directory.recipes.get_recipe(1)
    assert (recipe.name, recipe.active_version.number, recipe.mm_per_pixel) == ("Carrara", 1, 0.5)
    assert [version.author for version in recipe.versions] == ["config", "Ann"]
    assert all(data_directory.recipes.get_model_path(1, version).exists() for version in recipe.versions)

    comparison = data_directory.comparisons.get_comparison(1, 2)
    assert (comparison.baseline_version, comparison.count_samples()) == (1, {"good": 1, "bad": 1})
    assert {pair.active_result.reason_code for pair in comparison.pairs} == {None, "defect"}

    flat_field = FlatField.load(data_directory.recipes.get_calibration_path(recipe))
    corrected = flat_field.apply(np.full((96, 128), 200, np.uint8))
    assert corrected[0, [0, -1]].tolist() == [205, 200]


def test_account_retains_password_and_role(data_directory):
    accounts = data_directory.accounts
    assert [(account.name, account.role) for account in accounts.list_accounts()] == [
        ("Ann", "engineer"),
        ("mes", "viewer"),
    ]
    assert accounts.authenticate("ann", "fixture password")
    assert not accounts.authenticate("ann", "wrong password")


def test_audit_log_retains_every_entry(data_directory):
    paths = sorted(RELEASED_DATA_DIRECTORY.glob("changes/*.jsonl"))
    expected = [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]
    entries = list(data_directory.audit_log.read_entries(0, MAX_TIMESTAMP))
    assert expected and msgspec.to_builtins(entries[::-1]) == expected


def test_verdicts_equal_published_messages_and_gain_reason_codes(data_directory):
    with data_directory.database.open_connection() as connection:
        stored = [capture.verdict for capture in verdicts.select_captures(connection, "ORDER BY v.part")]
    expected = read_json(LINE_DIRECTORY / "zeromq.json")["verdicts"]
    # The recorder drops monotonic times, and gives a defective part without a pose the frame's.
    ignored_keys = ("opened_at", "next_opened_at", "pose")
    assert_json_contains(msgspec.to_builtins(stored), expected, ignored_keys=ignored_keys)
    assert {(verdict.pose.width, verdict.pose.height) for verdict in stored if verdict.defects} == {(128, 96)}
    assert {(verdict.verdict, verdict.reason_code) for verdict in stored} == {
        ("pass", None),
        ("reject", "defect"),
        ("uninspected", "frame_too_dark"),
        ("uninspected", "incomplete_frame"),
    }


def test_report_counts_released_aggregates_by_code(data_directory):
    report = build_report(data_directory, ReportFilter())
    assert report.reason_codes == [("frame_too_dark", 4), ("incomplete_frame", 1)]
    assert {group.name: group.part_count for group in report.by_lot} == {"L1": 72, "L2": 3}


def test_optics_reference_is_found_and_loaded(copied_directory):
    config = copied_directory.config
    setup_key = ActiveRecipe.load(config, copied_directory.recipes, 1).camera_setup.key
    monitor = ImageQualityMonitor(config.camera.optics, get_reference_path(config.data_dir, setup_key))
    assert monitor.fault is None
    for _ in range(20):  # too few frames to fit a new reference
        monitor.add_frame(np.full((96, 128), 40, np.uint8))
    assert monitor.fault.code == "optics_fault"
