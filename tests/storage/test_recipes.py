import pytest

from linesvc.config.recipe import RecipeConfig
from linesvc.errors import ModelError, StorageError
from linesvc.models.archive import read_model_id
from linesvc.simulation.harness import create_isolated_config
from linesvc.storage.effective_recipe import load_rules
from linesvc.storage.recipes import RecipeStore


@pytest.fixture
def store(tmp_path):
    return RecipeStore(tmp_path)


def test_promotion_and_rollback_are_persisted_immediately(store, tmp_path, model_path, permissive_model_path):
    store.create_recipe(7, "Carrara")
    for path in (model_path, permissive_model_path):
        store.promote_version(7, store.add_version(7, path, author="ann").number)
    assert RecipeStore(tmp_path).get_recipe(7).active_version.model_id == read_model_id(permissive_model_path)

    assert store.roll_back_version(7).number == 1
    recipe = RecipeStore(tmp_path).get_recipe(7)
    assert store.get_model_path(7, recipe.active_version).read_bytes() == model_path.read_bytes()
    assert store.get_model_path(7, recipe.get_version(2)).read_bytes() == permissive_model_path.read_bytes()
    with pytest.raises(StorageError, match="no earlier version"):
        store.roll_back_version(7)


def test_config_import_retains_promotion_until_config_changes(store, model_path, permissive_model_path):
    recipe_config = RecipeConfig(number=1, model=model_path)
    store.import_from_config(recipe_config)
    store.promote_version(1, store.add_version(1, permissive_model_path, author="ann").number)
    store.import_from_config(recipe_config)
    assert store.get_recipe(1).active_version.number == 2

    store.import_from_config(RecipeConfig(number=1, model=permissive_model_path))
    active_version = store.get_recipe(1).active_version
    assert (active_version.number, active_version.author) == (3, "config")


def test_camera_settings_roll_back_with_model(store, model_path):
    for exposure_us in (500, 800):
        store.import_from_config(
            RecipeConfig(number=1, model=model_path, camera={"ExposureTime": exposure_us})
        )
    assert store.get_recipe(1).camera_settings == [("ExposureTime", 800)]
    store.roll_back_version(1)
    assert store.get_recipe(1).camera_settings == [("ExposureTime", 500)]


def test_corrupt_model_is_not_added_as_version(store, tmp_path, model_path):
    store.create_recipe(1, "x")
    truncated_path = tmp_path / "truncated.model"
    truncated_path.write_bytes(model_path.read_bytes()[:-100])
    with pytest.raises(ModelError):
        store.add_version(1, truncated_path, author="ann")
    assert store.get_recipe(1).versions == []


@pytest.mark.parametrize(
    ("content", "expected_message"), [(b'{"format": 1, "num', "corrupt"), (b'{"format": 3}', "newer linesvc")]
)
def test_unreadable_recipe_is_reported_and_not_modified(store, content, expected_message):
    store.create_recipe(1, "x")
    path = store.directory / "1" / "recipe.json"
    path.write_bytes(content)
    with pytest.raises(StorageError, match=expected_message):
        store.import_from_config(RecipeConfig(number=1, name="y"))
    assert path.read_bytes() == content


def test_recipe_number_must_be_unique_and_in_range(store):
    store.create_recipe(3, "first")
    with pytest.raises(StorageError, match="exists already: first"):
        store.create_recipe(3, "second")
    with pytest.raises(StorageError, match="1 to 65535"):
        store.create_recipe(65536, "third")


def test_configured_scale_overrides_calibrated_scale(store, tmp_path):
    for number in (1, 2):
        store.create_recipe(number, "x")
        store.save_calibration(number, mm_per_pixel=0.5)
    config = create_isolated_config(tmp_path, recipes=[{"number": 2, "mm_per_pixel": 0.25}])
    assert [load_rules(config, number).mm_per_pixel for number in (1, 2, 3, None)] == [0.5, 0.25, None, None]
