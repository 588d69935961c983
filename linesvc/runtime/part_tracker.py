"""Guarantees one result per part, in part order, by the deadline. Pure logic with an injected clock."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from linesvc.inspection.decision import decide
from linesvc.ipc_messages import FrameEvent, FrameRef
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import InspectionResult
from linesvc.runtime.active_recipe import ActiveRecipe
from linesvc.runtime.time_budget import compute_time_budget

MIN_STALL_S = 0.05  # between two calls of `pop_finished_parts`, which the event loop makes every 20 ms


@dataclass(slots=True, eq=False)
class PartView:
    """One image of a part."""

    recipe: ActiveRecipe
    is_frame_expected: bool = True
    frame: FrameEvent | None = None
    queued_at: float | None = None
    started_at: float | None = None  # by a worker
    result: InspectionResult | None = None

    @property
    def frame_ref(self) -> FrameRef | None:
        return self.frame.frame_ref if self.frame else None

    def mark_uninspected(self, reason: Reason) -> None:
        """Override any result. If the view is already uninspected, keep the first reason."""
        self.is_frame_expected = False
        if self.result is None or self.result.verdict != "uninspected":
            self.result = InspectionResult.create_uninspected(reason)

    def describe_stages(self, part: "TrackedPart", now: float) -> str:
        """Return the time that a queued view has spent in each stage."""
        assert self.queued_at is not None
        start_time = now if self.started_at is None else self.started_at
        return (
            f"frame after {1000 * (self.queued_at - part.opened_at):.0f} ms,"
            f" queued for {1000 * (start_time - self.queued_at):.0f} ms"
        ) + ("" if self.started_at is None else f", in the worker for {1000 * (now - start_time):.0f} ms")


@dataclass(slots=True, eq=False)
class TrackedPart:
    number: int
    opened_at: float
    expires_at: float
    recipe: ActiveRecipe
    views: list[PartView]
    lot: str = ""
    plc_id: int | None = None
    is_awaiting_match: bool = False  # a frame or the PLC's count may still arrive, and the counts may differ
    stall_s: float = 0.0  # of the line process, while this part was open

    @property
    def is_decided(self) -> bool:
        has_results = all(view.result and not view.is_frame_expected for view in self.views)
        return has_results and not self.is_awaiting_match

    def mark_uninspected(self, reason: Reason) -> None:
        for view in self.views:
            view.mark_uninspected(reason)

    def describe_stall(self) -> str:
        return f" the line process stalled for {1000 * self.stall_s:.0f} ms;" if self.stall_s else ""

    def merge_results(self) -> InspectionResult:
        results = {view.recipe.view_name: view.result for view in self.views if view.result}
        assert len(results) == len(self.views)
        first, *others = results.values()
        is_common_fault = first.verdict == "uninspected" and all(other == first for other in others)
        return first if is_common_fault or not others else decide(results, self.recipe.settings)


class PartTracker:
    """The open parts, in order. Parts are numbered consecutively from 1."""

    def __init__(self, clock: Callable[[], float], get_lot: Callable[[], str] = str) -> None:
        self._clock, self._get_lot = clock, get_lot
        self._open_parts: deque[TrackedPart] = deque()
        self._opened_count = 0
        self._last_poll_time = clock()

    def __iter__(self) -> Iterator[TrackedPart]:
        return iter(self._open_parts)

    def __len__(self) -> int:
        return len(self._open_parts)

    @property
    def last_closed_number(self) -> int:
        return self._opened_count - len(self._open_parts)

    @property
    def next_expiry_time(self) -> float:
        return self._open_parts[0].expires_at if self._open_parts else math.inf

    def open_part(self, timestamp: float, recipe: ActiveRecipe, plc_id: int | None = None) -> TrackedPart:
        self._opened_count += 1
        expires_at = timestamp + compute_time_budget(recipe.settings.deadline_s)
        # Without a model the part still waits for its frames, since they are the next training set.
        result = InspectionResult.create_uninspected(recipe.fault) if recipe.fault else None
        views = [PartView(view_recipe, result=result) for view_recipe in recipe.views]
        part = TrackedPart(self._opened_count, timestamp, expires_at, recipe, views, self._get_lot(), plc_id)
        # Verdicts are published in order, so no earlier part may expire after this one.
        for earlier_part in reversed(self._open_parts):
            if earlier_part.expires_at <= expires_at:
                break
            earlier_part.expires_at = expires_at
        self._open_parts.append(part)
        return part

    def get_part(self, number: int) -> TrackedPart | None:
        index = number - self.last_closed_number - 1
        return self._open_parts[index] if 0 <= index < len(self._open_parts) else None

    def set_result(self, part: TrackedPart, view: PartView, result: InspectionResult) -> None:
        """Only the first result counts. A duplicate or late result is ignored."""
        if view.frame_ref and view.result is None and self._clock() < part.expires_at:
            view.result = result

    def pop_finished_parts(self) -> Iterator[tuple[TrackedPart, InspectionResult]]:
        """Close and yield parts from the front of the queue while they are decided or expired."""
        self._record_stall()
        while self._open_parts:
            part, now = self._open_parts[0], self._clock()
            if now > part.opened_at + part.recipe.settings.deadline_s:
                cause = "late: the deadline passed before the line process could publish"
                part.mark_uninspected(_create_late_reason(part, now, ReasonCode.LINE_STALLED, cause))
            elif not part.is_decided:
                if now < part.expires_at:
                    return
                _expire_part(part, now)
            yield self._open_parts.popleft(), part.merge_results()

    def _record_stall(self) -> None:
        previous_time, self._last_poll_time = self._last_poll_time, self._clock()
        if self._last_poll_time - previous_time > MIN_STALL_S:
            for part in self._open_parts:
                part.stall_s += max(0, self._last_poll_time - max(previous_time, part.opened_at))


def _expire_part(part: TrackedPart, now: float) -> None:
    late_views = [view for view in part.views if view.result is None]
    for view in late_views:
        view.mark_uninspected(_create_late_reason(part, now, *_classify_timeout(part, view, now)))
    if part.is_awaiting_match:
        has_all_frames = all(view.frame for view in part.views)
        code = ReasonCode.PLC_COUNT_TIMEOUT if has_all_frames else ReasonCode.FRAME_TIMEOUT
        cause = "late: no count from the PLC" if has_all_frames else "late: no frame"
        part.mark_uninspected(_create_late_reason(part, now, code, cause))


def _classify_timeout(part: TrackedPart, view: PartView, now: float) -> tuple[ReasonCode, str]:
    if view.queued_at is None:
        return ReasonCode.FRAME_TIMEOUT, "late: no frame"
    stages = view.describe_stages(part, now)
    if view.started_at is None:
        return ReasonCode.OVERRUN, f"overrun: no worker was free in time; {stages}"
    return ReasonCode.INSPECTION_TIMEOUT, f"late: no result from the worker; {stages}"


def _create_late_reason(part: TrackedPart, now: float, code: ReasonCode, cause: str) -> Reason:
    elapsed_ms, deadline_ms = 1000 * (now - part.opened_at), 1000 * part.recipe.settings.deadline_s
    return Reason(
        code, f"{cause};{part.describe_stall()} {elapsed_ms:.0f} ms elapsed, deadline {deadline_ms:.0f} ms"
    )
