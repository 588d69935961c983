"""The settings in effect for a recipe: the config's, its edited rules, and its stored calibration."""

import time
from contextlib import suppress

from linesvc.config import Config
from linesvc.config.recipe import RecipeSettings
from linesvc.config.rules import Rules
from linesvc.config.size import PlaneCalibration
from linesvc.config.sorting import SortingRules
from linesvc.config.yaml_loader import validate_config
from linesvc.errors import ConfigError, StorageError
from linesvc.storage.audit_log import CONFIG_AUTHOR, AuditLog
from linesvc.storage.disk import Disk
from linesvc.storage.recipe_document import Recipe, RuleSections, RuleVersion
from linesvc.storage.recipes import RecipeStore


def apply_overrides(config: Config, number: int | None, overrides: RuleSections) -> RecipeSettings:
    """Return the configured settings of recipe `number`, with the sections of `overrides` replaced."""
    settings = config.get_recipe_settings(number)
    return validate_config(dict(settings) | overrides, type(settings)) if overrides else settings


def resolve_settings(config: Config, recipe: Recipe | None, number: int | None = None) -> RecipeSettings:
    """Return the settings for `recipe`, or for recipe `number` if it is not stored yet.

    A `mm_per_pixel` in the config or in the edited rules overrides the calibration.
    """
    if recipe is None:
        return config.get_recipe_settings(number)
    return apply_calibration(apply_overrides(config, recipe.number, recipe.get_rule_overrides()), recipe)


def apply_calibration(settings: RecipeSettings, recipe: Recipe) -> RecipeSettings:
    if settings.mm_per_pixel:
        return settings
    plane = settings.calibration or (
        validate_config(recipe.plane, PlaneCalibration) if recipe.plane else None
    )
    mm_per_pixel = plane.mm_per_pixel if settings.calibration and plane else recipe.mm_per_pixel
    return settings.model_copy(update={"mm_per_pixel": mm_per_pixel, "calibration": plane})


def inherit_allowances(settings: RecipeSettings, product: RecipeSettings | None) -> RecipeSettings:
    """Return a view's `settings` with the allowances of `product`, since they apply to the whole part."""
    if product is None:
        return settings
    defects = settings.defects.model_copy(update={"allow": product.defects.allow})
    return settings.model_copy(update={"defects": defects, "quality": product.quality})


def resolve_rules(config: Config, recipe: Recipe | None, number: int | None = None) -> Rules:
    return resolve_settings(config, recipe, number).rules


def load_rules(config: Config, number: int | None) -> Rules:
    """Return the rules for recipe `number`, whether or not the data directory holds it."""
    store = RecipeStore(config.data_dir)
    recipe = store.get_recipe(number) if number is not None and number in store.list_numbers() else None
    return resolve_rules(config, recipe, number)


def dump_configured_rules(config: Config, number: int) -> RuleSections:
    return SortingRules.from_settings(config.get_recipe_settings(number)).dump_sections()


def add_rule_version(config: Config, recipe: Recipe, overrides: RuleSections, author: str, note: str) -> None:
    """Append a rules version to `recipe`, and make it the active one."""
    number = len(recipe.rule_versions) + 1
    recipe.rule_versions.append(
        RuleVersion(number=number, overrides=overrides, creation_time=time.time(), author=author, note=note)
    )
    recipe.rules_history.append(number)
    recipe.configured_rules = dump_configured_rules(config, recipe.number)


def import_config(config: Config) -> None:
    """At startup, store what has changed in the config since the last start."""
    store = RecipeStore(config.data_dir)
    for recipe_config in config.recipes:
        store.import_from_config(recipe_config)
    for number in store.list_numbers():
        with suppress(StorageError):  # an unreadable recipe is reported when it is selected
            _import_rules(config, store, number)


def _import_rules(config: Config, store: RecipeStore, number: int) -> None:
    """The later change wins: a section that was changed in the config replaces the edited one."""
    with store.edit_recipe(number) as recipe:
        if not recipe.rule_versions:
            return
        configured_rules, overrides = dump_configured_rules(config, number), recipe.get_rule_overrides()
        changed_names = [
            name for name in overrides if configured_rules.get(name) != recipe.configured_rules.get(name)
        ]
        recipe.configured_rules = configured_rules
        overrides = {name: value for name, value in overrides.items() if name not in changed_names}
        try:
            apply_overrides(config, number, overrides)
        except ConfigError as error:
            raise ConfigError(
                f"recipe {number}: the config conflicts with its edited {', '.join(overrides)}: {error}."
                " Correct the config, or use `linesvc recipes rules --rollback`"
            ) from error
        if changed_names:
            note = f"{', '.join(changed_names)} changed in the config"
            add_rule_version(config, recipe, overrides, CONFIG_AUTHOR, note)
            text = f"Applied rules version {recipe.rules_version}: {note}"
            AuditLog(Disk(config.data_dir)).add_entry(CONFIG_AUTHOR, "rules", text, number)
