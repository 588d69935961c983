"""Switches the active recipe, model version or rules between two parts."""

import time
from collections.abc import Iterable, Sequence

from linesvc.config import Config
from linesvc.config.recipe import RecipeSettings
from linesvc.ipc_messages import ModelLoadResult
from linesvc.reasons import Reason, ReasonCode
from linesvc.runtime.active_recipe import ActiveRecipe
from linesvc.runtime.recipe_watcher import RecipeWatcher
from linesvc.runtime.scheduler import Scheduler
from linesvc.runtime.time_budget import CORE_COUNT, check_inspection_time

RETRY_INTERVAL_S = 3.0
STARTING_REASON = Reason(ReasonCode.STARTING, "starting: the model is loading")


def check_loaded_models(
    load_results: Sequence[ModelLoadResult], settings: RecipeSettings, core_count: int = CORE_COUNT
) -> Reason | None:
    """Return the reason why the models of a product's views cannot run with `settings`, or None."""
    for load_result in load_results:
        if load_result.error:
            return Reason(ReasonCode.MODEL_LOAD_FAILED, load_result.error)
    slowest_ms = max(load_result.inspection_ms for load_result in load_results)
    if reason := check_inspection_time(slowest_ms, settings.deadline_s, core_count):
        return reason
    grades = next((load_result.grades for load_result in load_results if load_result.grades), [])
    if message := settings.lanes.describe_unknown_grade(grades):
        return Reason(ReasonCode.UNKNOWN_LANE_GRADE, message)
    return None


class RecipeManager:
    """Activates a recipe once every worker has loaded and timed its models; until then the old one runs."""

    def __init__(self, config: Config, scheduler: Scheduler, watcher: RecipeWatcher) -> None:
        self.active_recipe = self._previous_recipe = ActiveRecipe.create_unavailable(config, STARTING_REASON)
        self._scheduler, self._watcher = scheduler, watcher
        self._activation_alarm: Reason | None = None
        self._reload_alarm: Reason | None = None
        self._last_attempted_recipe: ActiveRecipe | None = None
        self._next_retry_time = 0.0

    @property
    def has_attempted_activation(self) -> bool:
        return self._last_attempted_recipe is not None

    @property
    def alarm(self) -> Reason | None:
        return self._reload_alarm or self._activation_alarm

    @property
    def requested_recipe_fault(self) -> Reason | None:
        is_current = self.active_recipe.number == self._watcher.requested_number
        return self.active_recipe.fault if is_current and self.has_attempted_activation else None

    def get_recipe_for_setups(self, setup_keys: Iterable[tuple[int, str]]) -> ActiveRecipe:
        """`setup_keys` holds (view index, key). Until a camera has the new settings, the old recipe runs."""
        active, previous = self.active_recipe, self._previous_recipe
        is_stale = any(
            active.views[index].camera_setup.key != key == previous.views[index].camera_setup.key
            for index, key in setup_keys
        )
        return previous if is_stale and not active.fault else active

    def update_active_recipe(self) -> bool:
        """Advance any pending changeover. Return whether `active_recipe` changed."""
        self._retry_active_models()
        active, candidate = self.active_recipe, self._watcher.latest_recipe
        is_retry_due = active.fault and not candidate.fault and time.monotonic() >= self._next_retry_time
        is_pending = candidate is not self._last_attempted_recipe or is_retry_due
        self._scheduler.request_models(active.load_requests + (candidate.load_requests if is_pending else []))
        if not is_pending:
            return False

        load_fault = None
        if not candidate.fault and candidate != active:
            load_results = [
                self._scheduler.get_load_result(request.key) for request in candidate.load_requests
            ]
            if None in load_results:
                return False
            if load_fault := check_loaded_models(list(filter(None, load_results)), candidate.settings):
                running_keys = {request.key for request in active.load_requests}
                for key in {request.key for request in candidate.load_requests} - running_keys:
                    self._scheduler.discard_load_results(key)
        self._last_attempted_recipe, self._next_retry_time = candidate, time.monotonic() + RETRY_INTERVAL_S

        if (fault := load_fault or candidate.fault) and self._revert_changes(candidate, fault):
            return False
        if load_fault:
            candidate = candidate.with_fault(load_fault.with_prefix("no model"))
        if candidate == active:
            return False
        self._activate_recipe(candidate)
        return True

    def _activate_recipe(self, recipe: ActiveRecipe) -> None:
        previous = self.active_recipe
        self._previous_recipe, self.active_recipe = previous, recipe
        self._activation_alarm = self._reload_alarm = None
        if recipe.number and recipe.fault:
            previous_code = previous.fault.code if previous.fault else None
            if (recipe.number, recipe.fault.code) != (previous.number, previous_code):
                self._watcher.log_refusal(recipe.number, recipe.fault)

    def _revert_changes(self, candidate: ActiveRecipe, fault: Reason) -> bool:
        """Keep the running product if only its versions or rules changed. Return whether it is kept."""
        active, alarm = self.active_recipe, None
        if active.fault or candidate.number != active.number or not candidate.is_stored:
            return False
        for new, old in zip(candidate.views, active.views, strict=True):
            assert old.number and old.version
            if new.version and new.version.number != old.version.number:
                message = f"Version {new.version.number} was not activated: {fault}"
                alarm = Reason(ReasonCode.MODEL_ACTIVATION_FAILED, message)
                self._watcher.revert_promotion(old.number, new.version.number, old.version.number, fault)
            if new.rules_version != old.rules_version:
                message = f"Rules version {new.rules_version} was not activated: {fault}"
                alarm = Reason(ReasonCode.RULES_ACTIVATION_FAILED, message)
                self._watcher.revert_rules(old.number, new.rules_version, old.rules_version, fault)
        self._activation_alarm = alarm
        return alarm is not None

    def _retry_active_models(self) -> None:
        """A restarted worker fails to load an active model if its file was corrupted after activation."""
        load_results = [
            self._scheduler.get_load_result(item.key) for item in self.active_recipe.load_requests
        ]
        if None in load_results:
            return
        self._reload_alarm = None
        if failure := next((result for result in load_results if result and result.error), None):
            message = f"A new worker cannot load the active model: {failure.error}"
            self._reload_alarm = Reason(ReasonCode.MODEL_RELOAD_FAILED, message)
            if time.monotonic() >= self._next_retry_time:
                self._next_retry_time = time.monotonic() + RETRY_INTERVAL_S
                self._scheduler.discard_load_results(failure.key, failures_only=True)
