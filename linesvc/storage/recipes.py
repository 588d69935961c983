"""Recipes and their model versions, stored as plain files so that the line runs without the database.

    recipes/selected            the number of the selected recipe
    recipes/7/recipe.json       see `recipe_document`
    recipes/7/<id>.model        never modified or deleted

Every change replaces one file atomically. The running line polls these files.
"""

import fcntl
import hashlib
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from linesvc.atomic_write import write_atomically
from linesvc.config.recipe import RecipeConfig
from linesvc.config.size import PlaneCalibration
from linesvc.errors import StorageError
from linesvc.models.archive import read_model_id
from linesvc.reasons import Reason, ReasonCode
from linesvc.storage.audit_log import CONFIG_AUTHOR, LINE_AUTHOR, AuditLog
from linesvc.storage.disk import Disk
from linesvc.storage.documents import encode_document, read_document
from linesvc.storage.recipe_document import DEFAULT_NAME_FORMAT, ModelVersion, Recipe

MAX_RECIPE_NUMBER = 65535
RECIPE_FILE_NAME = "recipe.json"


class RecipeStore:
    def __init__(self, data_directory: Path) -> None:
        self.directory = data_directory / "recipes"
        self._audit_log = AuditLog(Disk(data_directory))

    def list_numbers(self) -> list[int]:
        directory_names = (path.parent.name for path in self.directory.glob(f"*/{RECIPE_FILE_NAME}"))
        return sorted(int(name) for name in directory_names if name.isdecimal())

    def has_recipe(self, number: int) -> bool:
        return self.get_path(number, RECIPE_FILE_NAME).exists()

    def get_recipe(self, number: int) -> Recipe:
        if recipe := read_document(self.get_path(number, RECIPE_FILE_NAME), Recipe):
            return recipe
        raise StorageError(f"there is no recipe {number}")

    def get_path(self, number: int, file_name: str) -> Path:
        return self.directory / str(number) / file_name

    def get_model_path(self, number: int, version: ModelVersion) -> Path:
        return self.get_path(number, f"{version.model_id}.model")

    def get_calibration_path(self, recipe: Recipe) -> Path | None:
        return self.get_path(recipe.number, recipe.calibration_file) if recipe.calibration_file else None

    def get_selected_number(self) -> int | None:
        path = self.directory / "selected"
        try:
            return int(path.read_bytes()) if path.exists() else None
        except ValueError:
            raise StorageError(f"{path} is corrupt; select a recipe again") from None

    def select_recipe(self, number: int) -> None:
        with self._lock_directory():
            write_atomically(self.directory / "selected", b"%d\n" % number)

    def create_recipe(self, number: int, name: str) -> Recipe:
        return self.add_recipe(Recipe(number=number, name=name))

    def add_recipe(self, recipe: Recipe) -> Recipe:
        if not 1 <= (number := recipe.number) <= MAX_RECIPE_NUMBER:
            raise StorageError(f"a recipe number must be 1 to {MAX_RECIPE_NUMBER}, got {number}")
        with self._lock_directory():
            if number in self.list_numbers():
                raise StorageError(f"recipe {number} exists already: {self.get_recipe(number).name}")
            (self.directory / str(number)).mkdir(exist_ok=True)
            self._write_recipe(recipe)
        return recipe

    def add_version(
        self,
        number: int,
        model_path: Path,
        author: str,
        note: str = "",
        threshold_factor: float | None = None,
    ) -> ModelVersion:
        """Copy `model_path` in as an inactive version, with the current camera settings."""
        with self.edit_recipe(number) as recipe:
            version = self._append_version(recipe, model_path, author, note)
            version.threshold_factor = threshold_factor
            return version

    def promote_version(self, number: int, version: int) -> None:
        with self.edit_recipe(number) as recipe:
            recipe.activate_version(version)

    def roll_back_version(self, number: int) -> ModelVersion:
        """Reactivate and return the previously active version."""
        with self.edit_recipe(number) as recipe:
            if len(recipe.promotion_history) < 2:
                raise StorageError(f"recipe {number} has no earlier version to roll back to")
            recipe.rollback_history.append(recipe.promotion_history.pop())
            return recipe.get_version(recipe.promotion_history[-1])

    def revert_promotion(
        self, number: int, version: int, running_version: int, load_error: str, code: ReasonCode | None = None
    ) -> None:
        """Undo the promotion of a `version` that failed to load, so that a restart uses `running_version`."""
        with self.edit_recipe(number) as recipe:
            failed_version = recipe.get_version(version)
            failed_version.load_error, failed_version.load_error_code = load_error, code
            _revert_history(recipe.promotion_history, version, running_version)
            if recipe.rollback_history[-1:] == [running_version]:  # a rollback failed
                recipe.rollback_history.pop()
        text = f"Refused version {version}, and kept version {running_version}: {load_error}"
        self._audit_log.add_entry(LINE_AUTHOR, "refusal", text, number)

    def revert_rules(self, number: int, version: int, running_version: int, reason: Reason) -> None:
        """Undo the activation of a rules `version` that cannot run, as `revert_promotion` does."""
        with self.edit_recipe(number) as recipe:
            if version:
                failed_version = recipe.rule_versions[version - 1]
                failed_version.load_error, failed_version.load_error_code = reason.message, reason.code
            history = [0, *recipe.rules_history]
            _revert_history(history, version, running_version)
            recipe.rules_history = [applied_version for applied_version in history if applied_version]
        text = f"Refused rules version {version}, and kept version {running_version}: {reason}"
        self._audit_log.add_entry(LINE_AUTHOR, "refusal", text, number)

    def save_calibration(
        self,
        number: int,
        content: bytes | None = None,
        mm_per_pixel: float | None = None,
        *,
        plane: PlaneCalibration | None = None,
    ) -> None:
        """Store a new flat field's `content`, a new scale, or both. `mm_per_pixel` replaces any `plane`."""
        with self.edit_recipe(number) as recipe:
            if content is not None:
                recipe.calibration_file = f"{hashlib.sha256(content).hexdigest()[:12]}.calibration"
                write_atomically(self.get_path(number, recipe.calibration_file), content)
            if plane:
                recipe.mm_per_pixel, recipe.plane = plane.mm_per_pixel, plane.model_dump(mode="json")
            elif mm_per_pixel:
                recipe.mm_per_pixel, recipe.plane = mm_per_pixel, None

    def import_from_config(self, recipe_config: RecipeConfig) -> None:
        """Create or update the recipe that `recipe_config` describes.

        Its name, model and camera settings are applied only if they changed since the last import, so that
        a restart never undoes an operator's renaming, promotion or rollback.
        """
        number, model_path = recipe_config.number, recipe_config.model
        camera_settings = recipe_config.camera_settings
        if number not in self.list_numbers():
            self.add_recipe(
                Recipe(
                    number=number,
                    name=recipe_config.name or DEFAULT_NAME_FORMAT.format(number),
                    configured_name=recipe_config.name,
                )
            )
        with self.edit_recipe(number) as recipe:
            if recipe_config.name and recipe_config.name != (recipe.configured_name or recipe.name):
                recipe.name = recipe.configured_name = recipe_config.name
            has_new_settings = camera_settings != recipe.default_camera_settings
            recipe.default_camera_settings = camera_settings
            configured_version = recipe.configured_version
            imported_id = recipe.get_version(configured_version).model_id if configured_version else None
            if model_path and read_model_id(model_path) != imported_id:
                version = self._append_version(recipe, model_path, CONFIG_AUTHOR, model_path.name)
                recipe.configured_version = version.number
            elif has_new_settings and (active_version := recipe.active_version):
                model_path = self.get_model_path(number, active_version)
                version = self._append_version(recipe, model_path, CONFIG_AUTHOR, "camera settings")
                version.threshold_factor = active_version.threshold_factor
            else:
                return
            version.camera_settings = camera_settings
            recipe.activate_version(version.number)
        if len(recipe.promotion_history) > 1:
            with suppress(StorageError):
                text = f"Promoted version {version.number}, {version.note}, since the config changed"
                self._audit_log.add_entry(CONFIG_AUTHOR, "promote", text, number)

    @contextmanager
    def edit_recipe(self, number: int) -> Iterator[Recipe]:
        """Yield the recipe under an exclusive lock, and save it unless the block raises."""
        with self._lock_directory():
            recipe = self.get_recipe(number)
            yield recipe
            if recipe != self.get_recipe(number):  # a full disk must not fail a startup that changes nothing
                self._write_recipe(recipe)

    def mark_changed(self) -> None:
        """Readers detect a change of any recipe by the one mtime of `directory`."""
        with suppress(OSError):
            os.utime(self.directory)

    def _append_version(self, recipe: Recipe, model_path: Path, author: str, note: str) -> ModelVersion:
        version = ModelVersion(
            number=len(recipe.versions) + 1,
            model_id=read_model_id(model_path),
            camera_settings=recipe.camera_settings,
            creation_time=time.time(),
            author=author,
            note=note,
        )
        write_atomically(self.get_model_path(recipe.number, version), model_path.read_bytes())
        recipe.versions.append(version)
        return version

    def _write_recipe(self, recipe: Recipe) -> None:
        recipe.identity = recipe.identity or uuid.uuid4().hex
        content = msgspec.json.format(encode_document(recipe))
        write_atomically(self.get_path(recipe.number, RECIPE_FILE_NAME), content)
        self.mark_changed()

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with (self.directory / ".lock").open("a") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise StorageError(f"cannot change the recipes in {self.directory}: {error.strerror}") from error


def _revert_history(history: list[int], failed_version: int, running_version: int) -> None:
    if history[-1:] != [failed_version]:
        return  # another version has been activated since
    history.pop()
    if history[-1:] != [running_version]:
        history.append(running_version)
