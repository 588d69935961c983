"""The active alarms, and the alarms that are derived from the sequence of verdicts."""

import logging

from linesvc.reasons import Reason, ReasonCode
from linesvc.results import Verdict
from linesvc.runtime.active_recipe import ActiveRecipe
from linesvc.runtime.shade_drift_monitor import ShadeDriftMonitor

logger = logging.getLogger(__name__)


class AlarmRegistry:
    """The active alarms, oldest first. Each is owned by the process that raised it."""

    def __init__(self) -> None:
        self.active_alarms: dict[str, Reason] = {}
        self._owners: dict[str, str] = {}

    def set_alarm(self, name: str, reason: Reason | None, owner: str = "line") -> None:
        """Raise or update the alarm `name`, or clear it if `reason` is None."""
        if reason:
            if name not in self.active_alarms:
                logger.warning("alarm %s: %s", name, reason)
            self.active_alarms[name], self._owners[name] = reason, owner
        elif self.active_alarms.pop(name, None):
            logger.info("alarm %s cleared", name)
            del self._owners[name]

    def clear_alarms(self, owner: str) -> None:
        """Called when `owner` restarts. The new process raises again any alarm that still applies."""
        for name in [name for name, alarm_owner in self._owners.items() if alarm_owner == owner]:
            self.set_alarm(name, None)


class VerdictMonitor:
    """Raises the alarms for shade drift, consecutive rejects and consecutive uninspected parts."""

    def __init__(self, alarms: AlarmRegistry) -> None:
        self._alarms = alarms
        self._recipe_number: int | None = None
        self._drift_monitor = ShadeDriftMonitor()
        self._reject_count = self._uninspected_count = 0

    def add_verdict(self, verdict: Verdict, recipe: ActiveRecipe) -> None:
        if recipe.number != self._recipe_number:
            self._recipe_number, self._drift_monitor = recipe.number, ShadeDriftMonitor()
            self._reject_count = self._uninspected_count = 0
        self._alarms.set_alarm("shade_drift", self._drift_monitor.add_result(verdict, recipe.settings.shade))
        if verdict.verdict == "uninspected":
            self._uninspected_count += not recipe.fault  # a recipe fault is already reported as not ready
        else:
            self._uninspected_count = 0
            self._reject_count = self._reject_count + 1 if verdict.verdict == "reject" else 0

        limit = recipe.settings.rejects_in_a_row
        reject_alarm = uninspected_alarm = None
        if self._reject_count >= limit:
            reject_alarm = Reason(
                ReasonCode.CONSECUTIVE_REJECTS,
                f"{self._reject_count} rejects in a row (limit {limit})."
                " Check the process upstream, and that the recipe matches the product.",
            )
        if self._uninspected_count >= limit:
            uninspected_alarm = Reason(
                ReasonCode.CONSECUTIVE_UNINSPECTED,
                f"{self._uninspected_count} uninspected in a row (limit {limit}): {verdict.reason}",
            )
        self._alarms.set_alarm("reject_run", reject_alarm)
        self._alarms.set_alarm("uninspected_run", uninspected_alarm)
