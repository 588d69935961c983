"""The setup of a new product: its progress, and its cancellation."""

from collections import Counter
from contextlib import suppress

from msgspec import Struct, field

from linesvc.errors import ConflictError, NotFoundError
from linesvc.services import production, recipes, retraining
from linesvc.services.context import UserContext
from linesvc.storage import capture_index
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.recipe_document import RecipeTask

MIN_TRAINING_PART_COUNT = 20
MIN_GRADE_PART_COUNT = 5
MIN_GRADE_COUNT = 2
MAX_TRAINING_PART_COUNT = 2000


class GradeCount(Struct, kw_only=True):
    name: str
    part_count: int = field(name="parts")


class TeachingStatus(Struct, kw_only=True):
    task: RecipeTask
    part_count: int = field(name="parts")  # labelled good or graded, or unlabelled and with an image
    min_part_count: int = field(name="min_parts")
    grades: list[GradeCount]
    min_grade_part_count: int = field(name="min_grade_parts")
    excluded_count: int = field(name="excluded")
    is_ready: bool = field(name="ready")


def list_training_keys(data_directory: DataDirectory, recipe_number: int) -> list[str]:
    """Return the parts that a training would now use as good, if all unlabelled ones were added."""
    with data_directory.database.open_connection() as connection:
        keys = dict.fromkeys(
            capture_index.list_latest_keys(connection, recipe_number, MAX_TRAINING_PART_COUNT), True
        )
    for label in data_directory.labels.list_all_labels(recipe_number):
        if label.latest_annotation:
            keys[label.key] = bool(label.annotation and not label.annotation.is_defective)
    return [key for key, is_good in keys.items() if is_good]


def get_teaching_status(data_directory: DataDirectory, recipe_number: int) -> TeachingStatus:
    recipe = recipes.require_recipe(data_directory, recipe_number)
    task, labels = recipe.task or "defects", data_directory.labels.list_all_labels(recipe_number)
    part_count = len(list_training_keys(data_directory, recipe_number))
    grade_counts = Counter(label.annotation.grade for label in labels if label.annotation)
    grades = [
        GradeCount(name=name, part_count=grade_counts[name]) for name in recipes.list_grades(recipe, labels)
    ]
    # A grade that is neither declared nor in use any more is not trained.
    required_counts = [
        grade.part_count for grade in grades if grade.part_count or grade.name in recipe.grades
    ]
    has_enough_grades = (
        len(required_counts) >= MIN_GRADE_COUNT and min(required_counts) >= MIN_GRADE_PART_COUNT
    )
    min_part_count = 0 if task == "grades" else MIN_TRAINING_PART_COUNT
    return TeachingStatus(
        task=task,
        part_count=part_count,
        min_part_count=min_part_count,
        grades=grades,
        min_grade_part_count=MIN_GRADE_PART_COUNT,
        excluded_count=sum(label.is_excluded for label in labels),
        is_ready=part_count >= min_part_count and (task == "defects" or has_enough_grades),
    )


def cancel_setup(context: UserContext, recipe_number: int) -> int | None:
    """Stop and archive a product that has no model. Return the recipe that the line must change back to."""
    context.require_role("operator")
    data_directory = context.data_directory
    product_recipes = recipes.list_product_recipes(data_directory, recipe_number)
    product = product_recipes[0]
    if all(recipe.active_version for recipe in product_recipes):
        raise ConflictError(f"recipe {product.number} has a model; archive it instead", code="recipe_in_use")
    job = retraining.RetrainingManager(data_directory).get_latest_job()
    if job and job.state == "running" and job.recipe in (recipe.number for recipe in product_recipes):
        retraining.cancel_retraining(context)
    next_number = None
    if recipes.get_selected_number(data_directory) == product.number and product.preceding_number:
        with suppress(ConflictError, NotFoundError):  # it has been archived since
            next_number = production.select_recipe(context, product.preceding_number)
    if not product.is_archived:
        with context.audit_change("recipe", f"Cancelled the setup of {product.name}", product.number):
            for recipe in product_recipes:
                with data_directory.recipes.edit_recipe(recipe.number) as stored_recipe:
                    stored_recipe.is_archived, stored_recipe.revision = True, stored_recipe.revision + 1
    return next_number
