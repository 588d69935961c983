import shutil
import threading
import tracemalloc
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linesvc.config.sorting import SortingRules
from linesvc.errors import ConflictError, LinesvcError, StorageError
from linesvc.parallel import ignore_progress
from linesvc.services.accounts import remove_account, set_account
from linesvc.services.captures import load_image
from linesvc.services.labels import set_label
from linesvc.services.recipes import update_recipe
from linesvc.services.rules import set_rules
from linesvc.storage.backup import create_backup, open_backup, restore_backup
from linesvc.storage.reports import ReportFilter, build_report
from tests.compatibility.released import LINE_DIRECTORY
from tests.storage_harness import StorageHarness, generate_noise_image


@pytest.fixture
def harness(tmp_path, model_path):
    harness = StorageHarness(tmp_path / "data").create_recipe(model_path)
    set_account(harness.engineer, "day", "operator", None)
    for kind in ("good", "crack", "good"):
        set_label(harness.operator, harness.record_capture(), kind)
    return harness


@pytest.fixture
def backup_path(tmp_path):
    return tmp_path / "line.zip"


def restore_from_file(harness, backup_path):
    with open_backup(backup_path) as archive:
        return restore_backup(harness.data_directory, archive, ignore_progress)


def read_stored_files(harness):
    root = harness.data_directory.root
    paths = (
        path
        for directory_name in ("labels", "recipes", "accounts", "changes")
        for path in root.glob(f"{directory_name}/**/[!.]*")
    )
    return {path.relative_to(root): path.read_bytes() for path in paths if path.is_file()}


def test_restore_to_new_pc_merges_with_its_initial_data(
    harness, backup_path, tmp_path, model_path, permissive_model_path
):
    recipes = harness.data_directory.recipes
    recipes.promote_version(1, recipes.add_version(1, permissive_model_path, "test").number)
    assert create_backup(harness.data_directory, backup_path, ignore_progress) == []
    target = StorageHarness(tmp_path / "new").create_recipe(model_path)
    target.run = "def"
    target.record_capture()
    restore_from_file(target, backup_path)
    assert read_stored_files(target) == read_stored_files(harness)
    assert target.count_verdicts() == build_report(target.data_directory, ReportFilter()).part_count == 4
    assert restore_from_file(target, backup_path) == ({}, [])
    assert backup_path.stat().st_mode & 0o077 == 0


def test_restore_repairs_corrupt_files_and_retains_newer_data(
    harness, backup_path, tmp_path, permissive_model_path
):
    data_directory, recipes = harness.data_directory, harness.data_directory.recipes
    create_backup(data_directory, backup_path, ignore_progress)
    set_label(harness.operator, "abc-1", "chip")
    set_label(harness.operator, harness.record_capture(), "good")
    recipes.add_version(1, permissive_model_path, "test")
    set_account(harness.engineer, "night", "operator", None)
    remove_account(harness.engineer, "day")
    expected_files = read_stored_files(harness)
    for path in (
        data_directory.labels.directory / "abc-2.json",
        data_directory.labels.directory / "abc-3.png",
        recipes.get_model_path(1, recipes.get_recipe(1).active_version),
    ):
        path.write_bytes(b"corrupt")
    assert len(create_backup(data_directory, tmp_path / "later.zip", ignore_progress)) >= 3
    restore_from_file(harness, backup_path)
    assert read_stored_files(harness) == expected_files


def test_restore_does_not_overwrite_files_with_newer_schema(harness, backup_path):
    create_backup(harness.data_directory, backup_path, ignore_progress)
    for relative_path in ("labels/abc-1.json", "recipes/1/recipe.json"):
        (harness.data_directory.root / relative_path).write_text('{"format": 3}')
    expected_files = read_stored_files(harness)
    _, warnings = restore_from_file(harness, backup_path)
    assert read_stored_files(harness) == expected_files
    assert "from a newer linesvc" in warnings[0]


def test_backup_during_labelling_contains_image_of_each_label(harness, backup_path, tmp_path):
    keys = [harness.record_capture() for _ in range(30)]

    def label_captures():
        for key in keys:
            set_label(harness.operator, key, "good")

    labelling_thread = threading.Thread(target=label_captures)
    labelling_thread.start()
    create_backup(harness.data_directory, backup_path, ignore_progress)
    labelling_thread.join()
    target = StorageHarness(tmp_path / "new")
    restore_from_file(target, backup_path)
    labels = target.data_directory.labels.list_labels(1)
    assert len([load_image(target.data_directory, label.key) for label in labels]) >= 3


def test_corrupt_backup_is_rejected_before_any_write(harness, backup_path, tmp_path):
    create_backup(harness.data_directory, backup_path, ignore_progress)
    content = backup_path.read_bytes()
    for corrupt_content in (content[: len(content) // 2], content.replace(b'"crack"', b'"crock"'), b""):
        backup_path.write_bytes(corrupt_content)
        with pytest.raises(StorageError, match="corrupt, or not a linesvc backup"):
            restore_from_file(StorageHarness(tmp_path / "new"), backup_path)
    assert not list((tmp_path / "new").iterdir())


def test_backup_with_newer_schema_is_rejected(backup_path):
    with zipfile.ZipFile(backup_path, "w") as archive:
        archive.writestr("linesvc-backup.json", '{"type": "backup", "format": 2}')
    with pytest.raises(StorageError, match="from a newer linesvc"), open_backup(backup_path):
        pass


def test_restore_ignores_unexpected_members(harness, backup_path, tmp_path):
    create_backup(harness.data_directory, backup_path, ignore_progress, include_verdicts=False)
    with zipfile.ZipFile(backup_path, "a") as archive:
        for member in ("../unexpected", "labels/../../unexpected", "unexpected"):
            archive.writestr(member, "x")
    shutil.rmtree(harness.data_directory.labels.directory)
    restore_from_file(harness, backup_path)
    assert len(harness.data_directory.labels.list_labels(1)) == 3
    assert not list(tmp_path.rglob("unexpected"))


@pytest.mark.parametrize("name", ["Tile", "Nero", "Recipe 1"])
@pytest.mark.parametrize("is_recipe_corrupt", [False, True])
def test_backup_of_another_product_is_rejected_whole(
    harness, backup_path, tmp_path, permissive_model_path, name, is_recipe_corrupt
):
    create_backup(harness.data_directory, backup_path, ignore_progress)
    target = StorageHarness(tmp_path / "other").create_recipe(permissive_model_path, name)
    target.run = "def"
    set_label(target.operator, target.record_capture(image=generate_noise_image(99)), "good")
    if is_recipe_corrupt:
        target.data_directory.recipes.get_path(1, "recipe.json").write_text("{")
    expected_files = read_stored_files(target)
    for path in (backup_path, LINE_DIRECTORY / "backup.zip"):
        with pytest.raises(ConflictError, match="backup of another line: recipe 1"):
            restore_from_file(target, path)
    assert read_stored_files(target) == expected_files and target.count_verdicts() == 1


def test_product_in_teaching_is_not_merged_with_a_backup(harness, backup_path, tmp_path):
    create_backup(harness.data_directory, backup_path, ignore_progress)
    with pytest.raises(ConflictError):
        restore_from_file(StorageHarness(tmp_path / "other").create_recipe(name="Nero"), backup_path)


def test_released_backup_restores_into_its_own_upgraded_line(tmp_path):
    harness = StorageHarness(shutil.copytree(LINE_DIRECTORY / "data", tmp_path / "data"))
    update_recipe(harness.engineer, 1, name="Renamed")
    shutil.rmtree(harness.data_directory.labels.directory)
    assert restore_from_file(harness, LINE_DIRECTORY / "backup.zip")[1] == []
    assert len(harness.data_directory.labels.list_labels(1)) == 22
    assert harness.data_directory.recipes.get_recipe(1).name == "Renamed"


def test_new_pc_recovers_edited_rules_and_name(harness, backup_path, tmp_path, model_path):
    set_rules(harness.engineer, 1, SortingRules(lanes={"passed": 7}))
    update_recipe(harness.engineer, 1, name="Renamed")
    create_backup(harness.data_directory, backup_path, ignore_progress)
    target = StorageHarness(tmp_path / "new").create_recipe(model_path)
    restore_from_file(target, backup_path)
    assert target.data_directory.recipes.get_recipe(1) == harness.data_directory.recipes.get_recipe(1)


@pytest.mark.parametrize(
    ("member", "size_mb", "compression", "expected_error"),
    [
        ("labels/abc-9.png", 48, zipfile.ZIP_STORED, None),
        ("labels/abc-9.png", 128, zipfile.ZIP_DEFLATED, "unpacks to"),
        ("labels/abc-9.json", 65, zipfile.ZIP_DEFLATED, "maximum 67,108,864"),
        ("labels/abc-9.png", 1, zipfile.ZIP_BZIP2, "compression method"),
    ],
)
def test_huge_member_is_streamed_or_refused(
    tmp_path, backup_path, member, size_mb, compression, expected_error
):
    with zipfile.ZipFile(backup_path, "w", compression) as archive:
        archive.writestr("linesvc-backup.json", "{}")
        with archive.open(member, "w") as file:
            file.writelines([bytes(1 << 20)] * size_mb)
    target = StorageHarness(tmp_path / "new")
    tracemalloc.start()
    try:
        if expected_error:
            with pytest.raises(StorageError, match=expected_error):
                restore_from_file(target, backup_path)
        else:
            restore_from_file(target, backup_path)
            assert (target.data_directory.root / member).stat().st_size == size_mb << 20
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_damaged_backup_is_rejected_or_restores_only_original_files(tmp_path, backup_path):
    source = StorageHarness(tmp_path / "data").create_recipe()
    set_label(source.operator, source.record_capture(image=generate_noise_image(0, (4, 4))), "good")
    create_backup(source.data_directory, backup_path, ignore_progress)
    content, original_files = backup_path.read_bytes(), read_stored_files(source)
    edits = st.tuples(st.integers(0, len(content)), st.integers(0, 4), st.binary(max_size=4))

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.lists(edits, min_size=1, max_size=3))
    def check_restore(edits):
        damaged_content = bytearray(content)
        for distance_from_end, length, replacement in edits:  # the central directory is at the end
            start = len(content) - distance_from_end
            damaged_content[start : start + length] = replacement
        backup_path.write_bytes(damaged_content)
        shutil.rmtree(tmp_path / "new", ignore_errors=True)
        target = StorageHarness(tmp_path / "new")
        with suppress(StorageError):
            restore_from_file(target, backup_path)
        assert read_stored_files(target).items() <= original_files.items()

    check_restore()


MEMBER_NAMES = [
    *("recipes/1/recipe.json", "recipes/1/a.model", "recipes/selected", "recipes/99999/recipe.json"),
    *("labels/abc-1.json", "labels/abc-1.png", "labels/", "accounts/a.json", "changes/2000-01-01.jsonl"),
    *("trials/1-1.json", "lot.json", "verdicts.db", "recipes/0/recipe.json"),
]
MEMBER_CONTENTS = [
    *(b"{}", b"[" * 5000, b'{"x":' + b"[" * 5000, b'{"format": 9}', b'{"format": 1e999}'),
    b'{"number": 1, "name": "Tile", "promoted": [7], "rules_applied": [3]}',
]


def test_arbitrary_members_never_damage_intact_files(harness, backup_path):
    expected_files = read_stored_files(harness)

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(
        st.dictionaries(
            st.sampled_from(MEMBER_NAMES), st.binary(max_size=20) | st.sampled_from(MEMBER_CONTENTS)
        )
    )
    def check_restore(members):
        with zipfile.ZipFile(backup_path, "w") as archive:
            for member, content in {"linesvc-backup.json": b"{}", **members}.items():
                archive.writestr(member, content)
        with suppress(LinesvcError):
            restore_from_file(harness, backup_path)
        assert read_stored_files(harness).items() >= expected_files.items()

    check_restore()


def test_restore_does_not_change_over_a_line_that_runs_a_newer_product(harness, backup_path, tmp_path):
    harness.data_directory.recipes.select_recipe(1)
    create_backup(harness.data_directory, backup_path, ignore_progress)
    target = StorageHarness(tmp_path / "new")
    target.data_directory.recipes.create_recipe(2, "Nero")
    restore_from_file(target, backup_path)
    store = target.data_directory.recipes
    assert (store.list_numbers(), store.get_selected_number()) == ([1, 2], None)
