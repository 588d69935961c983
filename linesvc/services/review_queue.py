"""The review queue, and its division among concurrent reviewers."""

import threading
import time
from collections.abc import Container
from typing import NamedTuple

from linesvc.services.captures import CaptureDetails, join_label
from linesvc.services.recipes import require_recipe
from linesvc.storage import capture_index, verdicts
from linesvc.storage.data_directory import DataDirectory

LEASE_DURATION_S = 120.0


class _Lease(NamedTuple):
    recipe_number: int
    keys: list[str]
    expiry_time: float


class ReviewLeases:
    """Reserves the parts that a reviewer has been offered, so that no other reviewer is offered them."""

    def __init__(self) -> None:
        self._leases: dict[str | None, _Lease] = {}  # by reviewer
        self._lock = threading.Lock()

    def lease_queue(
        self, data_directory: DataDirectory, recipe_number: int, limit: int, reviewer_id: str | None
    ) -> list[CaptureDetails]:
        """Return the reviewer's unlabelled parts, followed by unreserved ones. None reserves nothing."""
        with self._lock:
            now = time.monotonic()
            self._leases = {owner: lease for owner, lease in self._leases.items() if lease.expiry_time > now}
            lease = self._leases.get(reviewer_id)
            own_keys = lease.keys if lease and lease.recipe_number == recipe_number else []
            queue = _list_unlabelled(data_directory, own_keys)[:limit]
            if len(queue) < limit:
                reserved_keys = {key for lease in self._leases.values() for key in lease.keys}
                queue += get_review_queue(data_directory, recipe_number, limit - len(queue), reserved_keys)
            if reviewer_id:
                keys = [capture.key for capture in queue]
                self._leases[reviewer_id] = _Lease(recipe_number, keys, now + LEASE_DURATION_S)
            return queue

    def release_leases(self, reviewer_id: str | None) -> None:
        with self._lock:
            self._leases.pop(reviewer_id, None)


def get_review_queue(
    data_directory: DataDirectory, recipe_number: int, limit: int, reserved_keys: Container[str] = ()
) -> list[CaptureDetails]:
    """Return the unlabelled parts whose labels would be most informative."""
    active_number = require_recipe(data_directory, recipe_number).active_number
    queue: list[CaptureDetails] = []
    stale_keys = []  # labelled while the database was busy, or the image was deleted
    with data_directory.database.open_connection() as connection:
        for capture in capture_index.iterate_review_queue(connection, recipe_number, active_number):
            if capture.key in reserved_keys:
                continue
            details = join_label(data_directory, capture)
            if data_directory.captures.has_image(capture.key) and not details.is_undoable:
                queue.append(details)
            else:
                stale_keys.append(capture.key)
            if len(queue) == limit:
                break
    if stale_keys:
        capture_index.mark_reviewed(data_directory.database, stale_keys, True)
    return queue


def _list_unlabelled(data_directory: DataDirectory, keys: list[str]) -> list[CaptureDetails]:
    with data_directory.database.open_connection() as connection:
        captures = [
            verdicts.get_capture(connection, key) for key in keys if data_directory.captures.has_image(key)
        ]
    all_details = (join_label(data_directory, capture) for capture in captures if capture)
    return [details for details in all_details if not details.is_undoable]
