import zipfile

import numpy as np
import pytest

from linesvc.config.sorting import SortingRules
from linesvc.errors import ConflictError, StorageError
from linesvc.parallel import ignore_progress
from linesvc.services.captures import load_image
from linesvc.services.labels import set_label, undo_label
from linesvc.services.recipe_transfer import export_recipe, import_recipe, open_export
from linesvc.services.recipes import create_recipe
from linesvc.services.rules import set_rules
from linesvc.storage.effective_recipe import resolve_settings
from tests.storage_harness import StorageHarness


@pytest.fixture
def source(tmp_path, model_path):
    settings = {"number": 1, "mm_per_pixel": 0.5, "defects": {"allow": [{"max_area_mm2": 4}]}}
    harness = StorageHarness(tmp_path / "source", recipes=[settings]).create_recipe(model_path)
    set_rules(
        harness.engineer, 1, SortingRules(mm_per_pixel=0.5, defects=settings["defects"], lanes={"passed": 7})
    )
    for kind in ("good", "good", "good", None):
        set_label(harness.operator, harness.record_capture(), kind)
    set_label(harness.operator, "abc-1", "crack", boxes=[(1, 2, 3, 4)])
    undo_label(harness.operator, "abc-1")
    return harness


@pytest.fixture
def export_path(source, tmp_path):
    export_recipe(source.data_directory, 1, path := tmp_path / "tile.recipe", ignore_progress)
    return path


def import_file(harness, path, **options):
    with open_export(path) as archive:
        return import_recipe(harness.engineer, archive, ignore_progress, **options)


def describe_labels(harness, number):
    return {
        label.digest: (
            label.annotations,
            label.is_holdout,
            label.source,
            load_image(harness.data_directory, label.key).tolist(),
        )
        for label in harness.data_directory.labels.list_all_labels(number)
    }


def test_recipe_export_and_import_preserve_model_rules_and_label_history(
    source, export_path, tmp_path, model_path
):
    target = StorageHarness(tmp_path / "target")
    results = [import_file(target, export_path) for _ in range(2)]
    assert [(result.version_count, result.label_count) for result in results] == [(1, 4), (0, 0)]
    store = target.data_directory.recipes
    recipe = store.get_recipe(1)
    assert store.get_model_path(1, recipe.active_version).read_bytes() == model_path.read_bytes()
    settings = resolve_settings(target.config, recipe)
    assert (settings.lanes.passed, settings.defects.allow[0].max_area_mm2, settings.mm_per_pixel) == (
        7,
        4,
        0.5,
    )
    assert describe_labels(target, 1) == describe_labels(source, 1)


def test_import_never_merges_into_another_product(source, export_path, tmp_path, permissive_model_path):
    target = StorageHarness(tmp_path / "target").create_recipe(permissive_model_path, "Nero")
    set_label(
        target.operator, target.record_capture(image=np.zeros((30, 40), np.uint8)), "chip"
    )  # also abc-1
    expected_recipe, expected_labels = target.data_directory.recipes.get_recipe(1), describe_labels(target, 1)
    with pytest.raises(ConflictError, match="recipe 1 is another product here: Nero"):
        import_file(target, export_path)
    assert import_file(target, export_path, number=5).label_count == 4
    assert import_file(target, export_path).number == 5
    assert (target.data_directory.recipes.get_recipe(1), describe_labels(target, 1)) == (
        expected_recipe,
        expected_labels,
    )
    assert describe_labels(target, 5) == describe_labels(source, 1)


def test_later_export_adds_an_inactive_version(source, export_path, tmp_path, permissive_model_path):
    import_file(target := StorageHarness(tmp_path / "target"), export_path)
    store = source.data_directory.recipes
    store.promote_version(1, store.add_version(1, permissive_model_path, "test").number)
    export_recipe(source.data_directory, 1, export_path, ignore_progress)
    assert "version 2: compare and promote" in import_file(target, export_path).notes[0]
    assert target.data_directory.recipes.get_recipe(1).active_number == 1


def test_copy_on_the_same_line_is_a_product_of_its_own(source, export_path):
    with pytest.raises(ConflictError, match="already called Tile"):
        import_file(source, export_path, number=2)
    import_file(source, export_path, number=2, name="Tile, matt")
    with pytest.raises(ConflictError, match="another product"):
        import_file(source, export_path, number=2)
    assert len({source.data_directory.recipes.get_recipe(number).identity for number in (1, 2)}) == 2


def test_incomplete_file_changes_nothing(export_path, tmp_path):
    with zipfile.ZipFile(export_path) as archive, zipfile.ZipFile(tmp_path / "incomplete", "w") as copy:
        for member in set(archive.namelist()) - {"0/labels/abc-2.png"}:
            copy.writestr(member, archive.read(member))
    with pytest.raises(StorageError, match=r"abc-2\.png is missing"):
        import_file(StorageHarness(tmp_path / "target"), tmp_path / "incomplete")
    assert not list((tmp_path / "target").iterdir())


def test_every_view_moves_and_only_to_a_line_with_the_same_views(tmp_path, model_path):
    source, target = (StorageHarness(tmp_path / name, cameras={"top": {}, "side": {}}) for name in "ab")
    create_recipe(source.operator, 1, "Tile")
    source.data_directory.recipes.add_version(10001, model_path, "test")
    export_recipe(source.data_directory, 1, path := tmp_path / "tile.recipe", ignore_progress)
    import_file(target, path, number=4)
    view_recipe = target.data_directory.recipes.get_recipe(10004)
    assert (view_recipe.name, len(view_recipe.versions)) == ("Tile (side)", 1)
    with pytest.raises(ConflictError, match="for top, side, but this line has a single view"):
        import_file(StorageHarness(tmp_path / "c"), path)
