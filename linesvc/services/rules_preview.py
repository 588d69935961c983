"""How a recipe's latest parts would have been sorted under other rules.

Quality classes, allowances and lanes are applied to the stored results. Any other change, and any reject
that would pass, requires a new inspection of the stored image.
"""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, Self

from msgspec import Struct, field
from msgspec.structs import replace

from linesvc.config.recipe import RecipeSettings
from linesvc.config.sorting import SortingRules
from linesvc.errors import ConfigError, NotFoundError, StorageError
from linesvc.inspection.decision import apply_defect_rules, decide
from linesvc.reasons import ReasonCategory, ReasonCode
from linesvc.results import InspectionResult, Outcome, Verdict
from linesvc.services.captures import load_image, require_capture, search_captures
from linesvc.services.context import UserContext
from linesvc.services.model_cache import load_model, model_lock
from linesvc.services.recipes import require_recipe
from linesvc.services.rules import compute_overrides, validate_overrides
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.effective_recipe import (
    apply_calibration,
    apply_overrides,
    inherit_allowances,
    resolve_settings,
)
from linesvc.storage.recipe_document import Recipe
from linesvc.storage.reports import BucketCounts

PREVIEW_PART_COUNT = 300
INSPECTION_TIMEOUT_S = 20.0


class Sorting(Struct, kw_only=True):
    verdict: Outcome
    reason_code: ReasonCode | None
    quality: str | None
    calibre: int | None
    shade: int
    lane: int

    @classmethod
    def from_result(cls, result: InspectionResult, lane: int) -> Self:
        return cls(
            verdict=result.verdict,
            reason_code=result.reason_code,
            quality=result.quality,
            calibre=result.calibre,
            shade=result.shade,
            lane=lane,
        )


class SortingChange(Struct):
    key: str
    before: Sorting
    after: Sorting


class Tally(Struct, kw_only=True):
    """Qualities, calibres and shades are those of the passed parts."""

    verdicts: BucketCounts
    qualities: BucketCounts
    calibres: BucketCounts
    shades: BucketCounts
    lanes: BucketCounts


class RulesPreview(Struct, kw_only=True):
    part_count: int = field(name="parts")
    skipped_count: int = field(name="skipped")  # needed an inspection, but had no image or ran out of time
    reinspected_count: int = field(name="reinspected")
    before: Tally  # as the parts were sorted
    after: Tally
    changed_count: int = field(name="changed")
    changes: list[SortingChange]


def preview_rules(context: UserContext, recipe_number: int, rules: SortingRules) -> RulesPreview:
    context.require_role("engineer")
    data_directory, config = context.data_directory, context.data_directory.config
    recipe = require_recipe(data_directory, recipe_number)
    settings = validate_overrides(data_directory, recipe, compute_overrides(data_directory, recipe, rules))
    product = require_recipe(data_directory, config.get_product_number(recipe_number))
    product_settings = settings if product.number == recipe_number else resolve_settings(config, product)

    @cache
    def is_replayable_verdict(rules_version: int) -> bool:
        with suppress(ConfigError, StorageError):
            old_settings = apply_overrides(config, recipe_number, recipe.get_rule_overrides(rules_version))
            return _dump_measurement_rules(
                apply_calibration(old_settings, recipe)
            ) == _dump_measurement_rules(settings)
        return False

    captures = search_captures(
        data_directory, time.time() + 1, None, None, PREVIEW_PART_COUNT, recipe_number=product.number
    )
    verdicts = {capture.key: capture.verdict for capture in captures if capture.verdict}
    comparisons, reinspected_count = [], 0
    deadline = time.monotonic() + INSPECTION_TIMEOUT_S
    for key, verdict in verdicts.items():
        result: InspectionResult | None = verdict
        if _depends_on_rules(verdict):
            can_replay = product.number == recipe_number and is_replayable_verdict(verdict.rules_version)
            result = _replay_decision(verdict, product_settings) if can_replay else None
        if result is None and time.monotonic() < deadline:
            with suppress(NotFoundError):
                result = _inspect_part(data_directory, key, verdict, recipe, settings, product_settings)
                reinspected_count += 1
        if result:
            after = Sorting.from_result(result, product_settings.select_lane(result))
            comparisons.append(SortingChange(key, Sorting.from_result(verdict, verdict.lane), after))
    changes = [comparison for comparison in comparisons if comparison.before != comparison.after]
    return RulesPreview(
        part_count=len(comparisons),
        skipped_count=len(verdicts) - len(comparisons),
        reinspected_count=reinspected_count,
        before=_count_sortings([comparison.before for comparison in comparisons]),
        after=_count_sortings([comparison.after for comparison in comparisons]),
        changed_count=len(changes),
        changes=changes,
    )


def _dump_measurement_rules(settings: RecipeSettings) -> dict[str, Any]:
    return settings.rules.model_dump(exclude={"quality": True, "defects": {"allow"}})


def _depends_on_rules(verdict: Verdict) -> bool:
    """A part that was late, or whose frame was lost or invalid, stays uninspected under any rules."""
    category = verdict.reason_code.category if verdict.reason_code else None
    was_scored = category == ReasonCategory.GRADE or (
        category == ReasonCategory.IMAGE and verdict.score is not None
    )
    return verdict.verdict != "uninspected" or was_scored


def _replay_decision(verdict: Verdict, settings: RecipeSettings) -> InspectionResult | None:
    """Return None if the defects no longer reject the part: its inspection had stopped at them."""
    result = replace(verdict)
    if verdict.reason_code == ReasonCode.DEFECT:
        result.verdict = "pass"
    apply_defect_rules(result, settings)
    return None if (verdict.verdict, result.verdict) == ("reject", "pass") else result


def _inspect_part(
    data_directory: DataDirectory,
    key: str,
    verdict: Verdict,
    recipe: Recipe,
    settings: RecipeSettings,
    product_settings: RecipeSettings,
) -> InspectionResult:
    """Inspect with the active model of `recipe`. Other views that passed keep their results."""
    if not verdict.views:
        return _inspect_image(data_directory, key, recipe, settings)
    results: dict[str, InspectionResult] = {}
    for view in verdict.views:
        if view.recipe != recipe.number and view.verdict == "pass":
            results[view.name] = require_capture(data_directory, view.key).verdict
            continue
        view_recipe = require_recipe(data_directory, view.recipe or 0)
        view_settings = (
            settings if view.recipe == recipe.number else resolve_settings(data_directory.config, view_recipe)
        )
        results[view.name] = _inspect_image(
            data_directory, view.key, view_recipe, inherit_allowances(view_settings, product_settings)
        )
    return decide(results, product_settings)


def _inspect_image(
    data_directory: DataDirectory, key: str, recipe: Recipe, settings: RecipeSettings
) -> InspectionResult:
    image = load_image(data_directory, key)
    with model_lock:
        return load_model(data_directory, recipe).inspect(image, settings.rules)


def _count_sortings(sortings: list[Sorting]) -> Tally:
    def count_values(values: Iterable[str | int | None]) -> BucketCounts:
        return [(str(value), count) for value, count in sorted(Counter(filter(None, values)).items())]

    passed = [sorting for sorting in sortings if sorting.verdict == "pass"]
    return Tally(
        verdicts=count_values(sorting.verdict for sorting in sortings),
        qualities=count_values(sorting.quality for sorting in passed),
        calibres=count_values(sorting.calibre for sorting in passed),
        shades=count_values(sorting.shade for sorting in passed),
        lanes=count_values(sorting.lane for sorting in sortings),
    )
