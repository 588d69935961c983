"""Opens parts from triggers and frames. Frames are matched by counter, never by arrival order."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from linesvc.ipc_messages import FrameEvent, SoftwareTrigger, Trigger
from linesvc.reasons import Reason, ReasonCode
from linesvc.runtime.active_recipe import ActiveRecipe
from linesvc.runtime.part_tracker import PartTracker, TrackedPart

MAX_LOST_FRAME_COUNT = 1000  # a larger gap means a faulty counter, which must not flood the line with parts
PLC_COUNT_MODULUS = 1 << 16
PLC_SOURCE = -1  # the other sources of counts are view indices
UNEXPECTED_TRIGGER_REASON = Reason(
    ReasonCode.UNEXPECTED_TRIGGER,
    "unexpected trigger: set camera.trigger to software, or to hardware without plc_count.enabled: false",
)


class PlcCount(NamedTuple):
    stream_id: str
    value: int


class TriggerMatcher:
    """For one view with a hardware trigger or in free run: each frame opens a part."""

    def __init__(self, tracker: PartTracker) -> None:
        self.alarm: Reason | None = None
        self._tracker = tracker
        self._last_counts: dict[int, PlcCount] = {}  # by view index

    def handle_trigger(self, trigger: Trigger, recipe: ActiveRecipe) -> None:
        part = self._tracker.open_part(trigger.timestamp, recipe, trigger.plc_id)
        part.mark_uninspected(UNEXPECTED_TRIGGER_REASON)

    def handle_frame(self, frame: FrameEvent, recipe: ActiveRecipe) -> TrackedPart | None:
        """Return the part that `frame` belongs to, if that part is still open."""
        lost_count = self._advance_counter(frame)
        if lost_count is None:
            return None
        self._open_lost_parts(lost_count, frame, recipe)
        return self._tracker.open_part(frame.timestamp, recipe)

    def expire_unmatched_events(self, now: float) -> None:
        """Called periodically. Only matchers that pair events override it."""

    def _advance_counter(self, frame: FrameEvent) -> int | None:
        """Return the number of frames lost before `frame`, or None if it is a duplicate or out of order."""
        last_count = self._last_counts.get(frame.view_index)
        last_value = last_count.value if last_count and last_count.stream_id == frame.stream_id else 0
        if frame.counter <= last_value:
            return None
        self._last_counts[frame.view_index] = PlcCount(frame.stream_id, frame.counter)
        return min(frame.counter - last_value - 1, MAX_LOST_FRAME_COUNT)

    def _open_lost_parts(self, lost_count: int, next_frame: FrameEvent, recipe: ActiveRecipe) -> None:
        for counter in range(next_frame.counter - lost_count, next_frame.counter):
            message = f"lost frame: the camera counted frame {counter}, which never arrived"
            part = self._tracker.open_part(next_frame.timestamp, recipe)
            part.mark_uninspected(Reason(ReasonCode.LOST_FRAME, message))


class SoftwareTriggerMatcher(TriggerMatcher):
    """The PLC's trigger opens a part and triggers the cameras, whose frames carry the part number."""

    def __init__(
        self,
        tracker: PartTracker,
        trigger_cameras: Callable[[TrackedPart, SoftwareTrigger], None],
        max_delay_s: float,
    ) -> None:
        super().__init__(tracker)
        self._trigger_cameras = trigger_cameras
        self._max_delay_s = max_delay_s  # after this, the next part may be at the camera

    def handle_trigger(self, trigger: Trigger, recipe: ActiveRecipe) -> None:
        part = self._tracker.open_part(trigger.timestamp, recipe, trigger.plc_id)
        deadline = trigger.timestamp + min(self._max_delay_s, recipe.settings.deadline_s)
        self._trigger_cameras(part, SoftwareTrigger(part_number=part.number, deadline=deadline))

    def handle_frame(self, frame: FrameEvent, recipe: ActiveRecipe) -> TrackedPart | None:
        part = self._tracker.get_part(frame.part_number or 0)
        return part if part and part.views[frame.view_index].frame is None else None


@dataclass
class EventGroup:
    """The events of one trigger edge."""

    part: TrackedPart
    is_ambiguous: bool  # another part is so close that an event may belong to either
    counts: dict[int, PlcCount] = field(default_factory=dict)  # by source


class CountMatcher(TriggerMatcher):
    """One trigger edge reaches several sources, which each count it: the views, and perhaps the PLC.

    One event from each source within the window, with no other part nearby, forms a part. It can pass only
    if all counters have advanced equally since the previous complete part. So after a restart, or an edge
    that some source missed, the first part is uninspected and the second is synchronized again.

    `is_plc_counting=None` makes the PLC a source from its first count on.
    """

    def __init__(
        self,
        tracker: PartTracker,
        plc_window_s: float,
        is_plc_counting: bool | None = True,
        view_names: Sequence[str] = (),
        view_window_s: float = 0.0,
    ) -> None:
        super().__init__(tracker)
        self._plc_window_s, self._is_plc_counting = plc_window_s, is_plc_counting
        self._view_names, self._view_window_s = view_names, view_window_s if view_names else 0.0
        self._view_indices = range(len(view_names) or 1)
        self._group: EventGroup | None = None  # the newest; open while its part awaits a match
        self._matched_counts: dict[int, PlcCount] | None = None  # of the last complete part
        self._last_opened_at = -math.inf
        self._absence_counts = [0 for _ in self._view_indices]  # parts opened since each view's last frame

    @property
    def _window_s(self) -> float:
        return max(self._view_window_s, self._plc_window_s if self._is_plc_counting else 0)

    @property
    def _open_group(self) -> EventGroup | None:
        return self._group if self._group and self._group.part.is_awaiting_match else None

    def handle_trigger(self, trigger: Trigger, recipe: ActiveRecipe) -> None:
        if self._is_plc_counting is False:
            return super().handle_trigger(trigger, recipe)
        self._is_plc_counting = True
        part = self._add_event(PLC_SOURCE, PlcCount("", trigger.plc_id), trigger.timestamp, recipe)
        part.plc_id = trigger.plc_id

    def handle_frame(self, frame: FrameEvent, recipe: ActiveRecipe) -> TrackedPart | None:
        if not self._window_s:
            return super().handle_frame(frame, recipe)
        lost_count = self._advance_counter(frame)
        if lost_count is None or (frame.is_missed_trigger and self._is_plc_counting):
            return None  # the PLC's count opens the part of a missed trigger
        self.expire_unmatched_events(frame.timestamp)
        absence_count, self._absence_counts[frame.view_index] = self._absence_counts[frame.view_index], 0
        if not self._open_group:
            if not lost_count and self._is_late_for_closed_part(frame):
                return None
            unreported_count = max(0, lost_count - absence_count)  # the others already have verdicts
            self._open_lost_parts(unreported_count, frame, recipe)
            self._absence_counts = [count + unreported_count for count in self._absence_counts]
        part = self._add_event(
            frame.view_index, PlcCount(frame.stream_id, frame.counter), frame.timestamp, recipe
        )
        self._absence_counts[frame.view_index] = 0
        return self._tracker.get_part(part.number)

    def expire_unmatched_events(self, now: float) -> None:
        if (group := self._open_group) and now - group.part.opened_at > self._window_s:
            self._close_incomplete_group(group)

    def _is_late_for_closed_part(self, frame: FrameEvent) -> bool:
        """Such a frame must not open a second part."""
        if not self._group or frame.view_index in self._group.counts:
            return False
        return frame.timestamp - self._group.part.opened_at < 2 * self._window_s

    def _add_event(self, source: int, count: PlcCount, timestamp: float, recipe: ActiveRecipe) -> TrackedPart:
        group = self._open_group
        if group and (source in group.counts or abs(timestamp - group.part.opened_at) > self._window_s):
            self._close_incomplete_group(group)
        group = self._open_group or self._start_group(timestamp, recipe)
        group.counts[source] = count
        if len(group.counts) == len(self._view_indices) + bool(self._is_plc_counting):
            group.part.is_awaiting_match = False
            self._check_counts(group)
        return group.part

    def _start_group(self, timestamp: float, recipe: ActiveRecipe) -> EventGroup:
        part = self._tracker.open_part(timestamp, recipe)
        part.is_awaiting_match = True
        spacing_s, min_spacing_s = timestamp - self._last_opened_at, 2 * self._window_s
        previous, self._group = self._group, EventGroup(part, is_ambiguous=spacing_s < min_spacing_s)
        self._last_opened_at = max(self._last_opened_at, timestamp)
        self._absence_counts = [count + 1 for count in self._absence_counts]
        if self._group.is_ambiguous:
            cause = f"parts {1000 * spacing_s:.0f} ms apart, minimum {1000 * min_spacing_s:.0f} ms"
            self._report_mismatch(part, f"{cause}; check for a bouncing sensor")
            if previous and self._view_names:  # an extra exposure may have displaced one of its views
                self._report_mismatch(previous.part, f"{cause}; check for a bouncing sensor")
        return self._group

    def _check_counts(self, group: EventGroup) -> None:
        previous_counts, self._matched_counts = (
            self._matched_counts,
            {} if group.is_ambiguous else group.counts,
        )
        if group.is_ambiguous:
            return
        steps = {_compute_step(count, previous_counts, source) for source, count in group.counts.items()}
        is_one_stream = len({count.stream_id for count in group.counts.values()}) == 1
        if is_one_stream or (len(steps) == 1 and None not in steps):
            self.alarm = None
        else:
            counts = " and ".join(self._describe_count(*item) for item in sorted(group.counts.items()))
            self._report_mismatch(group.part, f"{counts} are not yet synchronized")

    def _describe_count(self, source: int, count: PlcCount) -> str:
        if source == PLC_SOURCE:
            return f"PLC count {count.value}"
        return f"frame counter {count.value}" + (
            f" of {self._view_names[source]}" if self._view_names else ""
        )

    def _close_incomplete_group(self, group: EventGroup) -> None:
        group.part.is_awaiting_match = False
        missing_indices = [index for index in self._view_indices if index not in group.counts]
        window = f"within {1000 * self._window_s:g} ms"
        if not missing_indices:
            cause = f"frame {group.counts[0].value} arrived, but the PLC counted no part {window}"
            self._report_mismatch(group.part, cause)
        elif not self._view_names:
            cause = f"the PLC counted part {group.counts[PLC_SOURCE].value}, but no frame arrived {window}"
            self._report_mismatch(group.part, cause)
        else:
            names = ", ".join(self._view_names[index] for index in missing_indices)
            self.alarm = Reason(ReasonCode.VIEW_MISSING, f"missing view: no frame of {names} {window}")
            group.part.mark_uninspected(self.alarm)

    def _report_mismatch(self, part: TrackedPart, cause: str) -> None:
        self.alarm = Reason(ReasonCode.COUNT_MISMATCH, f"count mismatch: {cause}")
        part.mark_uninspected(self.alarm)


def _compute_step(count: PlcCount, previous_counts: dict[int, PlcCount] | None, source: int) -> int | None:
    """Return the advance since the last complete part, or None if it is unknown."""
    if previous_counts is None:  # the cameras count from the daemon's start, but the PLC does not
        return None if source == PLC_SOURCE else count.value
    previous = previous_counts.get(source)
    if previous is None or previous.stream_id != count.stream_id:
        return None
    return (count.value - previous.value) % PLC_COUNT_MODULUS
