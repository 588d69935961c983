"""Reads and writes the recipe files on a background thread, since disk I/O can stall past a deadline."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from linesvc.config import Config
from linesvc.errors import LinesvcError
from linesvc.reasons import Reason, ReasonCode
from linesvc.runtime.active_recipe import ActiveRecipe
from linesvc.runtime.current_lot import CurrentLot
from linesvc.storage.audit_log import LINE_AUTHOR, AuditLog
from linesvc.storage.disk import Disk
from linesvc.storage.recipes import RecipeStore

logger = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.25
NO_RECIPE_REASON = Reason(ReasonCode.NO_RECIPE_SELECTED, "no model: no recipe is selected")


class RecipeWatcher(threading.Thread):
    """Keeps `latest_recipe` and `lot` current. The recipe is replaced only when its contents change."""

    def __init__(self, config: Config) -> None:
        super().__init__(daemon=True)
        self._config, self._recipe_store = config, RecipeStore(config.data_dir)
        self._audit_log, self.lot = AuditLog(Disk(config.data_dir)), CurrentLot(Disk(config.data_dir))
        self._wake_event = threading.Event()
        self._pending_writes: deque[Callable[[], object]] = deque()
        self._is_stopping = False
        try:
            self.requested_number = self._recipe_store.get_selected_number()
            if self.requested_number is None and config.recipes:
                self.requested_number = config.get_product_number(config.recipes[0].number)
            self.latest_recipe = self._load_recipe(self.requested_number)
        except LinesvcError as error:
            fault = Reason(ReasonCode.RECIPE_UNAVAILABLE, f"no model: {error}")
            self.requested_number, self.latest_recipe = None, ActiveRecipe.create_unavailable(config, fault)
        self._saved_number = self.requested_number

    def select_recipe(self, number: int, source: str | None) -> None:
        if source and number != self.requested_number:
            text = f"Changed over to recipe {number}"
            self._pending_writes.append(
                partial(self._audit_log.add_entry, source, "changeover", text, number)
            )
        self.requested_number = number
        self._wake_event.set()

    def set_lot(self, name: str, source: str | None) -> None:
        self.lot.set_name(name, source)
        self._wake_event.set()

    def log_refusal(self, number: int, fault: Reason) -> None:
        text = f"Recipe {number} cannot run, so no part passes: {fault}"
        self._submit_write(partial(self._audit_log.add_entry, LINE_AUTHOR, "refusal", text, number))

    def revert_promotion(self, number: int, failed_version: int, running_version: int, fault: Reason) -> None:
        arguments = number, failed_version, running_version, fault.message, fault.code
        self._submit_write(partial(self._recipe_store.revert_promotion, *arguments))

    def revert_rules(self, number: int, failed_version: int, running_version: int, fault: Reason) -> None:
        self._submit_write(
            partial(self._recipe_store.revert_rules, number, failed_version, running_version, fault)
        )

    def stop(self, timeout_s: float) -> None:
        """Wait for the pending writes."""
        self._is_stopping = True
        self._wake_event.set()
        self.join(timeout_s)

    def run(self) -> None:
        is_last_pass = False
        while not is_last_pass:
            self._wake_event.wait(POLL_INTERVAL_S)
            self._wake_event.clear()
            is_last_pass, number = self._is_stopping, self.requested_number
            writes = [self._pending_writes.popleft() for _ in range(len(self._pending_writes))]
            writes += [partial(self._save_selection, number), self.lot.synchronize_file]
            for write in writes:
                try:
                    write()
                except LinesvcError as error:
                    logger.error("%s", error)
            if number is not None and (recipe := self._load_recipe(number)) != self.latest_recipe:
                self.latest_recipe = recipe

    def _submit_write(self, write: Callable[[], object]) -> None:
        self._pending_writes.append(write)
        self._wake_event.set()

    def _save_selection(self, number: int | None) -> None:
        if number is not None and number != self._saved_number:
            self._recipe_store.select_recipe(number)
            self._saved_number = number

    def _load_recipe(self, number: int | None) -> ActiveRecipe:
        if number is None:
            return ActiveRecipe.create_unavailable(self._config, NO_RECIPE_REASON)
        return ActiveRecipe.load_product(self._config, self._recipe_store, number)
