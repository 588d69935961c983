"""Loads models for queries. They run one at a time, to bound the CPU and memory taken from the line."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from linesvc.config.recipe import RecipeSettings
from linesvc.errors import ConflictError
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.recipe_document import ModelVersion, Recipe

if TYPE_CHECKING:
    from linesvc.inspection.inspector import Inspector

CACHED_MODEL_COUNT = 2

model_lock = threading.RLock()  # held while a model is loaded or run


def load_model(
    data_directory: DataDirectory, recipe: Recipe, version: ModelVersion | None = None
) -> "Inspector":
    """Return the model of `version`, by default the active one."""
    if not (version := version or recipe.active_version):
        raise ConflictError(f"recipe {recipe.number} has no model", code="no_model", number=recipe.number)
    with model_lock:
        return _load_model_file(data_directory.recipes.get_model_path(recipe.number, version))


def check_lane_grades(
    data_directory: DataDirectory, recipe: Recipe, version: ModelVersion | None, settings: RecipeSettings
) -> None:
    """Raise ConflictError if the line would refuse `version`, since it lacks a grade of the lane table."""
    # With several views any of them may grade, which only the line can check.
    if version and not data_directory.config.view_names and any(rule.grade for rule in settings.lanes.table):
        grades = load_model(data_directory, recipe, version).grades
        if message := settings.lanes.describe_unknown_grade(grades):
            raise ConflictError(
                f"version {version.number} cannot run: {message}",
                code="unknown_lane_grade",
                version=version.number,
            )


@lru_cache(CACHED_MODEL_COUNT)
def _load_model_file(path: Path) -> "Inspector":
    from linesvc.inspection.inspector import Inspector  # Importing Numba would delay startup.

    return Inspector.load(path)
