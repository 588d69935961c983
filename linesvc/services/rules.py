"""The versions of a recipe's sorting rules: editing while the line runs, and rollback."""

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from linesvc.config.recipe import RecipeSettings
from linesvc.config.sorting import SortingRules
from linesvc.errors import ConfigError, ConflictError, NotFoundError
from linesvc.services.context import UserContext
from linesvc.services.model_cache import check_lane_grades
from linesvc.services.recipes import require_recipe
from linesvc.services.validation import check_expected_state, validate_text
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.effective_recipe import (
    add_rule_version,
    apply_calibration,
    apply_overrides,
    dump_configured_rules,
)
from linesvc.storage.recipe_document import Recipe, RuleSections

MAX_NOTE_LENGTH = 300


class RuleVersionSummary(Struct, kw_only=True):
    number: int
    author: str = field(name="by")
    creation_time: float = field(name="created")
    note: str
    sections: list[str]  # those that replace the config's
    load_error: str | None = field(name="refused")


class RulesDetails(Struct, kw_only=True):
    active_version: int = field(name="version")  # 0 is the config alone
    previous_version: int | None = field(name="previous")
    rules: SortingRules
    calibrated_mm_per_pixel: float | None
    versions: list[RuleVersionSummary]


def get_rules(data_directory: DataDirectory, recipe_number: int, version: int | None = None) -> RulesDetails:
    """Return the rules of `version`, by default the active ones, and the list of versions."""
    recipe = require_recipe(data_directory, recipe_number)
    if version is not None and not 0 <= version <= len(recipe.rule_versions):
        raise NotFoundError(f"recipe {recipe_number} has no rules version {version}")
    sections = dump_configured_rules(data_directory.config, recipe_number) | recipe.get_rule_overrides(
        version
    )
    return RulesDetails(
        active_version=recipe.rules_version,
        previous_version=_get_previous_version(recipe),
        rules=SortingRules.model_validate(sections),
        calibrated_mm_per_pixel=recipe.mm_per_pixel,
        versions=[
            RuleVersionSummary(
                number=stored.number,
                author=stored.author,
                creation_time=stored.creation_time,
                note=stored.note,
                sections=list(stored.overrides),
                load_error=stored.load_error,
            )
            for stored in recipe.rule_versions
        ],
    )


def set_rules(
    context: UserContext,
    recipe_number: int,
    rules: SortingRules,
    expected_version: int | UnsetType = UNSET,
    note: str = "",
) -> None:
    """Store `rules` as a new version. A running line applies it between two parts."""
    context.require_role("engineer")
    data_directory = context.data_directory
    note = validate_text(note, "the note", MAX_NOTE_LENGTH) if note.strip() else ""
    with data_directory.disk.lock_directory(data_directory.root):
        recipe = require_recipe(data_directory, recipe_number)
        overrides, active_overrides = (
            compute_overrides(data_directory, recipe, rules),
            recipe.get_rule_overrides(),
        )
        if overrides == active_overrides:
            return
        check_expected_state("the rules version", recipe.rules_version, expected_version)
        validate_overrides(data_directory, recipe, overrides)
        changes = "; ".join(
            f"{name} = {msgspec.json.encode(value).decode()}"
            for name, value in rules.dump_sections().items()
            if overrides.get(name, UNSET) != active_overrides.get(name, UNSET)
        )
        audit_text = (
            f"Applied rules version {len(recipe.rule_versions) + 1}{note and f' ({note})'}: {changes}"
        )
        with (
            context.audit_change("rules", audit_text, recipe_number),
            data_directory.recipes.edit_recipe(recipe_number) as stored_recipe,
        ):
            add_rule_version(data_directory.config, stored_recipe, overrides, context.username, note)


def roll_back_rules(
    context: UserContext, recipe_number: int, expected_version: int | UnsetType = UNSET
) -> int:
    """Reactivate the previous rules version, and return its number."""
    context.require_role("engineer")
    data_directory = context.data_directory
    with data_directory.disk.lock_directory(data_directory.root):
        recipe = require_recipe(data_directory, recipe_number)
        check_expected_state("the rules version", recipe.rules_version, expected_version)
        if (previous_version := _get_previous_version(recipe)) is None:
            raise ConflictError(
                f"recipe {recipe_number} has no earlier rules to roll back to", code="no_earlier_version"
            )
        validate_overrides(data_directory, recipe, recipe.get_rule_overrides(previous_version))
        audit_text = f"Rolled back from rules version {recipe.rules_version} to {previous_version}"
        with (
            context.audit_change("rules", audit_text, recipe_number),
            data_directory.recipes.edit_recipe(recipe_number) as stored_recipe,
        ):
            stored_recipe.rules_history = recipe.rules_history[:-1]
    return previous_version


def compute_overrides(data_directory: DataDirectory, recipe: Recipe, rules: SortingRules) -> RuleSections:
    """Return the sections of `rules` that differ from the config."""
    configured_sections = dump_configured_rules(data_directory.config, recipe.number)
    return {
        name: value for name, value in rules.dump_sections().items() if value != configured_sections[name]
    }


def validate_overrides(
    data_directory: DataDirectory, recipe: Recipe, overrides: RuleSections
) -> RecipeSettings:
    """Return the settings that `overrides` give. Raise if the line would refuse them."""
    try:
        settings = apply_calibration(apply_overrides(data_directory.config, recipe.number, overrides), recipe)
        settings.check_scale()
    except ConfigError as error:
        raise ConfigError(str(error), code="invalid_rules") from error
    check_lane_grades(data_directory, recipe, recipe.active_version, settings)
    return settings


def _get_previous_version(recipe: Recipe) -> int | None:
    return [0, *recipe.rules_history][-2] if recipe.rules_history else None
