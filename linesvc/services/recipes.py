"""Listing, creation and editing of recipes. With several views, a product has one recipe per view."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

from linesvc.config import VIEW_RECIPE_STRIDE, Config
from linesvc.errors import ConflictError, LinesvcError, NotFoundError, StorageError
from linesvc.ipc_messages import Heartbeat
from linesvc.reasons import ReasonCode
from linesvc.services.context import UserContext
from linesvc.services.validation import check_expected_state, validate_text
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.labels import GOOD_KIND, Label
from linesvc.storage.promotion import get_min_defective_count
from linesvc.storage.recipe_document import ModelVersion, Recipe, RecipeTask

DEFAULT_DEFECT_KINDS = ("crack", "chip", "broken corner", "spot", "pinhole", "stain", "scratch")


class RecipeSummary(Struct, kw_only=True):
    number: int
    name: str
    active_version: int | None = field(name="live")
    product_number: int = field(name="product")
    view: str | None
    is_archived: bool = field(name="archived", default=False)
    read_error: str | UnsetType = field(name="fault", default=UNSET)


class ViewRecipe(Struct):
    name: str
    recipe: int


class Activation(Struct):
    """What the line does with a recipe's active version and rules."""

    state: Literal["running", "pending", "refused", "not_selected", "no_model"]
    reason: str | None = None
    reason_code: ReasonCode | None = None


class LabelCounts(Struct, kw_only=True):
    """`good` and `bad` exclude the initial training set, and include the holdout set."""

    training_set: int = field(name="teaching")
    good: int
    defective: int = field(name="bad")
    holdout_good: int = field(name="locked_good")
    holdout_defective: int = field(name="locked_bad")


class HoldoutRequirement(Struct, kw_only=True):
    """The minimum holdout set for a promotion."""

    min_good_count: int = field(name="locked_good")
    min_defective_count: int = field(name="locked_bad")


class RecipeDetails(Struct, kw_only=True):
    number: int
    name: str
    active_version: int | None = field(name="live")
    previous_version: int | None = field(name="previous")
    next_version: int | None = field(name="next")  # the version that the last rollback replaced
    rules_version: int
    activation: Activation | None  # None in the CLI, which does not contact the line
    revision: int
    task: RecipeTask | None
    is_archived: bool = field(name="archived")
    product_number: int = field(name="product")
    view: str | None
    views: list[ViewRecipe]
    versions: list[ModelVersion]
    label_counts: LabelCounts = field(name="labels")
    holdout_requirement: HoldoutRequirement = field(name="needed")
    defect_kinds: list[str] = field(name="kinds")
    grades: list[str]


def require_recipe(
    data_directory: DataDirectory, recipe_number: int, version_number: int | None = None
) -> Recipe:
    """Return the stored recipe. Raise NotFoundError if it, or its `version_number`, does not exist."""
    if not data_directory.recipes.has_recipe(recipe_number):
        raise NotFoundError(f"there is no recipe {recipe_number}")
    recipe = data_directory.recipes.get_recipe(recipe_number)
    if version_number is not None and not 1 <= version_number <= len(recipe.versions):
        raise NotFoundError(f"recipe {recipe_number} has no version {version_number}")
    return recipe


def list_product_recipes(data_directory: DataDirectory, recipe_number: int) -> list[Recipe]:
    """Return the stored recipes of the product that `recipe_number` belongs to, its first view first."""
    config, store = data_directory.config, data_directory.recipes
    product_number, *view_numbers = config.get_view_recipe_numbers(config.get_product_number(recipe_number))
    view_recipes = [store.get_recipe(number) for number in view_numbers if store.has_recipe(number)]
    return [require_recipe(data_directory, product_number), *view_recipes]


def get_selected_number(data_directory: DataDirectory) -> int | None:
    """Return the product that the line runs or is changing over to. A corrupt selection counts as none."""
    with suppress(StorageError):
        default_number = next((recipe.number for recipe in data_directory.config.recipes), None)
        return data_directory.recipes.get_selected_number() or default_number
    return None


def list_recipes(data_directory: DataDirectory, include_archived: bool = False) -> list[RecipeSummary]:
    """An unreadable recipe is listed with its `read_error`."""
    summaries = (
        _summarize_recipe(data_directory, number) for number in data_directory.recipes.list_numbers()
    )
    return [summary for summary in summaries if include_archived or not summary.is_archived]


def get_recipe(
    data_directory: DataDirectory, recipe_number: int, heartbeat: Heartbeat | None = None
) -> RecipeDetails:
    recipe, config = require_recipe(data_directory, recipe_number), data_directory.config
    labels = data_directory.labels.list_all_labels(recipe_number)
    return RecipeDetails(
        number=recipe_number,
        name=recipe.name,
        active_version=recipe.active_number,
        previous_version=recipe.promotion_history[-2] if len(recipe.promotion_history) > 1 else None,
        next_version=recipe.rollback_history[-1] if recipe.rollback_history else None,
        rules_version=recipe.rules_version,
        activation=_get_activation(config, recipe, heartbeat) if heartbeat else None,
        revision=recipe.revision,
        task=recipe.task,
        is_archived=recipe.is_archived,
        product_number=config.get_product_number(recipe_number),
        view=_get_view_name(config, recipe_number),
        views=_list_views(config, recipe_number),
        versions=recipe.versions,
        label_counts=_count_labels([label for label in labels if label.annotation]),
        holdout_requirement=HoldoutRequirement(
            min_good_count=config.recording.retraining.locked_good,
            min_defective_count=get_min_defective_count(recipe, config.recording.retraining),
        ),
        defect_kinds=list_defect_kinds(labels),
        grades=list_grades(recipe, labels),
    )


def list_defect_kinds(labels: Sequence[Label]) -> list[str]:
    """Return the default kinds, then all others by first use, which keeps keyboard shortcuts stable."""
    used_kinds = _sort_by_first_use(
        (annotation.time, annotation.kind)
        for label in labels
        for annotation in label.annotations
        if annotation.kind and annotation.kind != GOOD_KIND
    )
    default_kinds = [
        next((kind for kind in used_kinds if kind.casefold() == default), default)
        for default in DEFAULT_DEFECT_KINDS
    ]
    return list(dict.fromkeys([*default_kinds, *used_kinds]))


def list_grades(recipe: Recipe, labels: Sequence[Label]) -> list[str]:
    """Return the declared grades, then every other that was ever used."""
    used_grades = _sort_by_first_use(
        (annotation.time, annotation.grade)
        for label in labels
        for annotation in label.annotations
        if annotation.grade
    )
    return list(dict.fromkeys([*recipe.grades, *used_grades]))


def create_recipe(
    context: UserContext,
    recipe_number: int,
    name: str,
    mm_per_pixel: float | None = None,
    task: RecipeTask | None = None,
    grades: Sequence[str] = (),
) -> RecipeDetails:
    """Create a product. The scale and the grades are those of its first view."""
    context.require_role("operator")
    data_directory = context.data_directory
    name, grades = validate_text(name, "the recipe name"), _validate_grades(grades)
    if mm_per_pixel is not None and not 0 < mm_per_pixel < math.inf:
        raise LinesvcError(f"mm_per_pixel must be finite and above 0, got {mm_per_pixel:g}")
    with data_directory.disk.lock_directory(data_directory.root):
        check_number_is_free(data_directory, recipe_number)
        check_name_is_free(data_directory, name, recipe_number)
        product = Recipe(
            number=recipe_number,
            name=name,
            task=task,
            grades=grades,
            mm_per_pixel=mm_per_pixel,
            preceding_number=get_selected_number(data_directory),
        )
        with context.audit_change("recipe", f"Created recipe {recipe_number}, {name}", recipe_number):
            data_directory.recipes.add_recipe(product)
            for number in data_directory.config.get_view_recipe_numbers(recipe_number)[1:]:
                data_directory.recipes.create_recipe(
                    number, format_recipe_name(data_directory.config, name, number)
                )
    return get_recipe(data_directory, recipe_number)


def update_recipe(
    context: UserContext,
    recipe_number: int,
    *,
    name: str | None = None,
    is_archived: bool | None = None,
    task: RecipeTask | None = None,
    grades: Sequence[str] | None = None,
    expected_revision: int | UnsetType = UNSET,
) -> None:
    """Rename, archive or restore the whole product; set the task or the declared grades of this recipe."""
    context.require_role("operator")
    data_directory = context.data_directory
    with data_directory.disk.lock_directory(data_directory.root):
        recipe = require_recipe(data_directory, recipe_number)
        product_recipes = list_product_recipes(data_directory, recipe_number)
        product = product_recipes[0]
        name = product.name if name is None else validate_text(name, "the recipe name")
        is_archived = product.is_archived if is_archived is None else is_archived
        task, grades = task or recipe.task, recipe.grades if grades is None else _validate_grades(grades)
        descriptions = {
            f"renamed to {name}": name != product.name,
            "archived" if is_archived else "restored from the archive": is_archived != product.is_archived,
            f"task {task}": task != recipe.task,
            f"grades {', '.join(grades) or 'none'}": grades != recipe.grades,
        }
        if not (changes := [text for text, has_changed in descriptions.items() if has_changed]):
            return
        check_expected_state("the recipe's revision", recipe.revision, expected_revision)
        if task != recipe.task and recipe.active_version:
            context.require_role("engineer")  # the task decides what the promotion checks require
        if is_archived and not product.is_archived and get_selected_number(data_directory) == product.number:
            raise ConflictError(
                f"recipe {product.number} is selected; change over before archiving it", code="recipe_in_use"
            )
        if not is_archived and (name != product.name or product.is_archived):
            check_name_is_free(data_directory, name, product.number)
        with context.audit_change("recipe", f"Changed {recipe.name}: {'; '.join(changes)}", recipe_number):
            for number in (view_recipe.number for view_recipe in product_recipes):
                with data_directory.recipes.edit_recipe(number) as stored:
                    if name != product.name:
                        stored.configured_name = stored.configured_name or stored.name
                        stored.name = format_recipe_name(data_directory.config, name, number)
                    if number == recipe_number:
                        stored.task, stored.grades = task, list(grades)
                    stored.is_archived, stored.revision = is_archived, stored.revision + 1


def check_number_is_free(data_directory: DataDirectory, product_number: int) -> None:
    config, store = data_directory.config, data_directory.recipes
    if config.get_product_number(product_number) != product_number:
        raise LinesvcError(f"with several views, a product's number must be below {VIEW_RECIPE_STRIDE}")
    for number in config.get_view_recipe_numbers(product_number):
        if store.has_recipe(number):
            name = _summarize_recipe(data_directory, number).name
            raise ConflictError(
                f"recipe {number} already exists: {name}", code="recipe_exists", number=number, name=name
            )


def check_name_is_free(data_directory: DataDirectory, name: str, recipe_number: int) -> None:
    for other in list_recipes(data_directory):
        if other.number != recipe_number and other.name.casefold() == name.casefold():
            raise ConflictError(
                f"recipe {other.number} is already called {other.name}",
                code="recipe_name_exists",
                number=other.number,
                name=other.name,
            )


def format_recipe_name(config: Config, product_name: str, recipe_number: int) -> str:
    is_first_view = config.get_product_number(recipe_number) == recipe_number
    return product_name if is_first_view else f"{product_name} ({_get_view_name(config, recipe_number)})"


def _validate_grades(grades: Sequence[str]) -> list[str]:
    names = [validate_text(grade, "a grade") for grade in grades]
    if len({name.casefold() for name in names}) < len(names):
        raise LinesvcError(f"grades need distinct names, got {names}")
    return names


def _sort_by_first_use(uses: Iterable[tuple[float, str]]) -> list[str]:
    return list(dict.fromkeys(name for _, name in sorted(uses)))


def _list_views(config: Config, recipe_number: int) -> list[ViewRecipe]:
    numbers = config.get_view_recipe_numbers(config.get_product_number(recipe_number))
    return list(map(ViewRecipe, config.view_names, numbers))


def _get_view_name(config: Config, recipe_number: int) -> str | None:
    return next(
        (view.name for view in _list_views(config, recipe_number) if view.recipe == recipe_number), None
    )


def _get_activation(config: Config, recipe: Recipe, heartbeat: Heartbeat) -> Activation:
    if heartbeat.wanted_recipe != config.get_product_number(recipe.number):
        return Activation("not_selected")
    if not recipe.active_version:
        return Activation("no_model")
    if heartbeat.reason_code == ReasonCode.NO_HEARTBEAT:
        return Activation("pending", heartbeat.reason, heartbeat.reason_code)
    if heartbeat.recipe_fault:
        # The heartbeat may predate this recipe's first promotion, or another view may still be untrained.
        is_pending = heartbeat.reason_code == ReasonCode.RECIPE_NOT_TRAINED
        return Activation(
            "pending" if is_pending else "refused", heartbeat.recipe_fault, heartbeat.reason_code
        )
    running_versions = {view.recipe: view.version for view in heartbeat.views} | {
        heartbeat.recipe: heartbeat.version
    }
    has_old_rules = heartbeat.recipe == recipe.number and heartbeat.rules_version != recipe.rules_version
    is_running = running_versions.get(recipe.number) == recipe.active_number and not has_old_rules
    return Activation("running" if is_running else "pending")


def _summarize_recipe(data_directory: DataDirectory, recipe_number: int) -> RecipeSummary:
    summary = RecipeSummary(
        number=recipe_number,
        name="(damaged)",
        active_version=None,
        product_number=data_directory.config.get_product_number(recipe_number),
        view=_get_view_name(data_directory.config, recipe_number),
    )
    try:
        recipe = data_directory.recipes.get_recipe(recipe_number)
    except StorageError as error:
        summary.read_error = str(error)
    else:
        summary.name, summary.active_version, summary.is_archived = (
            recipe.name,
            recipe.active_number,
            recipe.is_archived,
        )
    return summary


def _count_labels(labels: Sequence[Label]) -> LabelCounts:
    good_labels = [label for label in labels if not label.annotations[-1].is_defective]
    defective_labels = [label for label in labels if label.annotations[-1].is_defective]
    return LabelCounts(
        training_set=sum(label.source == "teaching" for label in labels),
        good=sum(label.source != "teaching" for label in good_labels),
        defective=sum(label.source != "teaching" for label in defective_labels),
        holdout_good=sum(label.is_holdout for label in good_labels),
        holdout_defective=sum(label.is_holdout for label in defective_labels),
    )
