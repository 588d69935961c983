"""Queries for recorded parts and their images."""

from contextlib import suppress
from dataclasses import replace
from typing import Self

import numpy as np
from msgspec import Struct, field

from linesvc.errors import NotFoundError, StorageError
from linesvc.results import Outcome, Verdict
from linesvc.storage import capture_index, verdicts
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.labels import Annotation, Label
from linesvc.storage.reports import ReportFilter, get_time_span
from linesvc.storage.verdicts import Capture, CaptureFilter


class CaptureDetails(Struct, kw_only=True):
    """A recorded or imported part, with its label."""

    key: str
    recipe: int | None
    verdict: Verdict | None  # None for an imported image
    lot: str
    retention_reason: str | None = field(name="why")  # None if no image is stored
    annotation: Annotation | None = field(name="label", default=None)
    is_holdout: bool = field(name="locked", default=False)
    is_undoable: bool = field(name="undoable", default=False)
    is_excluded: bool = field(name="excluded", default=False)  # a user left it out of training
    author: str | None = field(name="labelled_by", default=None)  # only this user can undo
    revision: int = 0
    history: list[Annotation] = []

    @classmethod
    def from_label(cls, label: Label, retention_reason: str | None = None) -> Self:
        latest = label.latest_annotation
        return cls(
            key=label.key,
            recipe=label.recipe,
            verdict=label.verdict,
            lot=label.lot,
            retention_reason=retention_reason or label.source,
            annotation=label.annotation,
            is_holdout=label.is_holdout,
            is_undoable=latest is not None,
            is_excluded=label.is_excluded,
            author=latest.author if latest else None,
            revision=label.revision,
            history=label.annotations,
        )


def require_capture(data_directory: DataDirectory, key: str) -> Capture:
    """Return the database record for `key`, or raise NotFoundError."""
    with data_directory.database.open_connection() as connection:
        if capture := verdicts.get_capture(connection, key):
            return capture
    raise NotFoundError(f"there is no capture {key!r}")


def get_capture(data_directory: DataDirectory, key: str) -> CaptureDetails:
    """Return one part. A labelled part is read without the database."""
    if label := data_directory.labels.get_label(key):
        return CaptureDetails.from_label(label)
    return join_label(data_directory, require_capture(data_directory, key))


def load_image(data_directory: DataDirectory, key: str, memory_map: bool = False) -> np.ndarray:
    """Return the captured image, or the label's copy if the capture was pruned."""
    if (image := data_directory.captures.read_image(key, memory_map)) is not None:
        return image
    if label := data_directory.labels.get_label(key):
        from linesvc.image_io import read_image  # Importing OpenCV would delay startup.

        return read_image(data_directory.labels.directory / label.image_file)
    raise NotFoundError(f"no image is stored for capture {key!r}", code="no_image")


def find_image_key(data_directory: DataDirectory, key: str) -> str:
    """Return `key`, or for a part with several views, the key of the view that decided its verdict."""
    if data_directory.captures.has_image(key) or data_directory.labels.get_label(key):
        return key
    verdict = require_capture(data_directory, key).verdict
    views = sorted(verdict.views, key=lambda view: view.verdict != verdict.verdict)
    return views[0].key if views else key


def search_captures(
    data_directory: DataDirectory,
    before: float,
    plc_id: int | None,
    outcome: Outcome | None,
    limit: int,
    *,
    offset: int = 0,
    lot: str | None = None,
    recipe_number: int | None = None,
) -> list[CaptureDetails]:
    """Return the parts recorded at or before the Unix time `before`, newest first."""
    with data_directory.database.open_connection() as connection:
        capture_filter = CaptureFilter(before, plc_id=plc_id, outcome=outcome, lot=lot, recipe=recipe_number)
        if lot is not None or recipe_number is not None:  # neither is indexed
            start, end = get_time_span(connection, ReportFilter(lot=lot, recipe=recipe_number))
            capture_filter = replace(capture_filter, start=start, before=min(before, end))
        captures = verdicts.find_captures(connection, capture_filter, limit, offset)
    return [join_label(data_directory, capture) for capture in captures]


def list_latest_captures(
    data_directory: DataDirectory, recipe_number: int, limit: int, offset: int = 0
) -> list[CaptureDetails]:
    """Return the recipe's parts that have an image, newest first."""
    with data_directory.database.open_connection() as connection:
        captures = capture_index.list_latest_captures(connection, limit, recipe_number, offset)
    return [join_label(data_directory, capture) for capture in captures]


def join_label(data_directory: DataDirectory, capture: Capture) -> CaptureDetails:
    """Combine `capture` with its label. A corrupt label counts as none."""
    with suppress(StorageError):
        if label := data_directory.labels.get_label(capture.key):
            return CaptureDetails.from_label(label, capture.retention_reason)
    return CaptureDetails(
        key=capture.key,
        recipe=capture.verdict.recipe,
        verdict=capture.verdict,
        lot=capture.lot,
        retention_reason=capture.retention_reason,
    )
