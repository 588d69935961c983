"""An output's view of the line: the latest heartbeat and verdicts, and the requests that clients can make."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Self, TypeVar

from linesvc.ipc import AlarmSender, IpcChannel
from linesvc.ipc_messages import Heartbeat, Message, SelectRecipe, SetLot, Trigger
from linesvc.outputs.sorting_fields import SortingFields, extract_sorting_fields
from linesvc.outputs.token_bucket import TokenBucket
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import Verdict

HEARTBEAT_TIMEOUT_S = 1.0
RECIPE_CHANGE_TIMEOUT_S = 60.0
MAX_RECENT_VERDICTS = 256
MAX_PLC_ID = 2**31 - 1
MAX_RECIPE_NUMBER = 0xFFFF
MAX_TRIGGERS_PER_SECOND = 200
MAX_RECIPE_CHANGES_PER_SECOND = 5
MAX_LOT_CHANGES_PER_SECOND = 5
MAX_LOT_NAME_LENGTH = 60

_STOPPED_REASON = Reason(ReasonCode.STOPPED, "the line has stopped")
_NO_HEARTBEAT_REASON = Reason(
    ReasonCode.NO_HEARTBEAT, f"the line is silent: no heartbeat within {HEARTBEAT_TIMEOUT_S:g} s"
)
_SHADOW_MODE_REASON = Reason(ReasonCode.SHADOW_MODE, "shadow mode: not sorting")

LineEvent = Verdict | Heartbeat
T = TypeVar("T")


class RequestRejectedError(Exception):
    """A client's request was not executed. The message gives the cause."""


class LineState:
    def __init__(
        self,
        send: Callable[[Message], None],
        clock: Callable[[], float] = time.monotonic,
        defect_kind_numbers: Mapping[str, int] | None = None,
    ) -> None:
        self.clock = clock
        self.heartbeat = Heartbeat(run="", boot=0, count=0, ready=False)
        self.recent_verdicts: deque[Verdict] = deque(maxlen=MAX_RECENT_VERDICTS)  # newest first
        self.observers: list[Callable[[LineEvent], None]] = []
        self._send, self._defect_kind_numbers = send, defect_kind_numbers or {}
        self._alarm_sender = AlarmSender(send)
        self._started_at = clock()
        self._heartbeat_received_at = -math.inf
        self._is_stopped = False
        self._pending_recipe: int | None = None  # requested, but not yet confirmed by a heartbeat
        self._recipe_requested_at = 0.0
        self._trigger_limiter = TokenBucket(MAX_TRIGGERS_PER_SECOND, MAX_TRIGGERS_PER_SECOND / 4, clock)
        self._recipe_limiter = TokenBucket(
            MAX_RECIPE_CHANGES_PER_SECOND, MAX_RECIPE_CHANGES_PER_SECOND, clock
        )
        self._lot_limiter = TokenBucket(MAX_LOT_CHANGES_PER_SECOND, MAX_LOT_CHANGES_PER_SECOND, clock)
        self._requested_lot, self._lot_requested_at = "", -math.inf

    @classmethod
    def from_channel(cls, channel: IpcChannel) -> Self:
        return cls(channel.send, defect_kind_numbers=channel.config.outputs.defect_kinds)

    def get_sorting_fields(self, verdict: Verdict) -> SortingFields:
        return extract_sorting_fields(verdict, self._defect_kind_numbers)

    def handle_message(self, message: Message | Verdict) -> None:
        """Update the state and notify the observers. Ignore parts that predate this process."""
        if isinstance(message, Heartbeat):
            self.heartbeat, self._heartbeat_received_at = message, self.clock()
            is_request_expired = self._heartbeat_received_at - self._recipe_requested_at > HEARTBEAT_TIMEOUT_S
            if is_request_expired or self._pending_recipe == self._target_recipe:
                self._pending_recipe = None
        elif isinstance(message, Verdict) and message.opened_at >= self._started_at:
            self.recent_verdicts.appendleft(message)
        else:
            return
        for observer in tuple(self.observers):
            observer(message)

    def mark_stopped(self) -> None:
        self._is_stopped = True

    @property
    def last_verdict(self) -> Verdict | None:
        return self.recent_verdicts[0] if self.recent_verdicts else None

    @property
    def last_part_number(self) -> int:
        return self.recent_verdicts[0].part if self.recent_verdicts else 0

    @property
    def is_alive(self) -> bool:
        return not self._is_stopped and self.clock() - self._heartbeat_received_at < HEARTBEAT_TIMEOUT_S

    @property
    def is_ready(self) -> bool:
        return self.is_alive and self.heartbeat.ready and not self.heartbeat.shadow

    @property
    def not_ready_reason(self) -> Reason | None:
        """None if and only if the line is ready."""
        heartbeat = self.heartbeat
        if not self.is_alive:
            return _STOPPED_REASON if self._is_stopped else _NO_HEARTBEAT_REASON
        if heartbeat.shadow:
            return _SHADOW_MODE_REASON
        if heartbeat.ready:
            return None
        return Reason(heartbeat.reason_code or ReasonCode.STARTING, heartbeat.reason or "")

    @property
    def not_ready_code(self) -> ReasonCode | None:
        return reason.code if (reason := self.not_ready_reason) else None

    @property
    def first_alarm_code(self) -> ReasonCode | None:
        """The code of the alarm that has been active longest."""
        return next(iter(self.heartbeat.alarm_codes.values()), None)

    @property
    def active_recipe(self) -> int | None:
        """None while the selected recipe has no running model, as when it does not exist."""
        return self.heartbeat.recipe if self.heartbeat.model else None

    @property
    def requested_recipe(self) -> int | None:
        return self._pending_recipe or self._target_recipe

    @property
    def recipe_fault(self) -> str | None:
        return None if self._pending_recipe else self.heartbeat.recipe_fault

    @property
    def is_changing_recipe(self) -> bool:
        is_loading = self._target_recipe != self.heartbeat.recipe and not self.recipe_fault
        return bool(self._pending_recipe) or is_loading

    @property
    def _target_recipe(self) -> int | None:
        return self.heartbeat.wanted_recipe or self.heartbeat.recipe

    def send_trigger(self, plc_id: int) -> None:
        if not 0 <= plc_id <= MAX_PLC_ID:
            raise RequestRejectedError(f"part id {plc_id} is outside the range 0 to {MAX_PLC_ID}")
        self._require_alive()
        if not self._trigger_limiter.acquire_token():
            raise RequestRejectedError(f"more than {MAX_TRIGGERS_PER_SECOND} triggers per second")
        self._send(Trigger(plc_id=plc_id, timestamp=self.clock()))

    def select_recipe(self, recipe_number: int) -> None:
        if not 1 <= recipe_number <= MAX_RECIPE_NUMBER:
            raise RequestRejectedError(
                f"recipe {recipe_number} is outside the range 1 to {MAX_RECIPE_NUMBER}"
            )
        self._require_alive()
        if recipe_number == self.requested_recipe:
            return
        if not self._recipe_limiter.acquire_token():
            raise RequestRejectedError(f"more than {MAX_RECIPE_CHANGES_PER_SECOND} recipe changes per second")
        self._pending_recipe, self._recipe_requested_at = recipe_number, self.clock()
        self._send(SelectRecipe(number=recipe_number))

    def set_lot(self, name: str) -> None:
        """Start the lot `name`, unless it is the current or the pending one."""
        name = " ".join(name.split())
        if not (1 <= len(name) <= MAX_LOT_NAME_LENGTH and name.isprintable()):
            raise RequestRejectedError(
                f"a lot name must have 1 to {MAX_LOT_NAME_LENGTH} printable characters"
            )
        self._require_alive()
        is_pending = self.clock() - self._lot_requested_at < HEARTBEAT_TIMEOUT_S
        if name == (self._requested_lot if is_pending else self.heartbeat.lot):
            return
        if not self._lot_limiter.acquire_token():
            raise RequestRejectedError(f"more than {MAX_LOT_CHANGES_PER_SECOND} lot changes per second")
        self._requested_lot, self._lot_requested_at = name, self.clock()
        self._send(SetLot(name=name))

    def set_alarm(self, code: ReasonCode, message: str | None) -> None:
        """Raise the alarm named `code.label`, or clear it if `message` is None."""
        self._alarm_sender.set_alarm(code.label, None if message is None else Reason(code, message))

    def request_inspection(self, plc_id: int) -> asyncio.Future[Verdict]:
        """Trigger immediately. The future resolves to this part's verdict, even if `plc_id` was reused."""
        requested_at, previous_part_number = self.clock(), self.last_part_number
        self.send_trigger(plc_id)
        deadline_s = self.heartbeat.deadline_ms / 1000
        # With a hardware trigger, the frame may precede the client's request.
        earliest_opened_at = requested_at - deadline_s

        def match_verdict(event: LineEvent) -> Verdict | None:
            if isinstance(event, Verdict) and event.plc_id == plc_id:
                is_new = event.part > previous_part_number and event.opened_at >= earliest_opened_at
                return event if is_new else None
            return None

        return self._create_response_future(match_verdict, deadline_s + HEARTBEAT_TIMEOUT_S, "no verdict")

    def request_recipe_change(self, recipe_number: int) -> asyncio.Future[int]:
        """Select the recipe immediately. The future resolves to `recipe_number` once it is active."""
        self.select_recipe(recipe_number)

        def match_recipe(_: LineEvent) -> int | None:
            if self.requested_recipe != recipe_number:
                raise RequestRejectedError(f"recipe {self.requested_recipe} was selected instead")
            if self.recipe_fault:
                raise RequestRejectedError(self.recipe_fault)
            return None if self.is_changing_recipe else recipe_number

        return self._create_response_future(
            match_recipe, RECIPE_CHANGE_TIMEOUT_S, f"recipe {recipe_number} did not load"
        )

    def _require_alive(self) -> None:
        if not self.is_alive:
            raise RequestRejectedError(str(self.not_ready_reason))

    def _create_response_future(
        self, match_event: Callable[[LineEvent], T | None], timeout_s: float, timeout_message: str
    ) -> asyncio.Future[T]:
        """Return a future for the first value of `match_event` that is not None."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()

        def handle_event(event: LineEvent) -> None:
            try:
                if not future.done() and (response := match_event(event)) is not None:
                    future.set_result(response)
            except RequestRejectedError as error:
                future.set_exception(error)

        def handle_timeout() -> None:
            if not future.done():
                future.set_exception(RequestRejectedError(f"{timeout_message} within {timeout_s:g} s"))

        timer = loop.call_later(timeout_s, handle_timeout)
        self.observers.append(handle_event)
        future.add_done_callback(lambda _: timer.cancel())
        future.add_done_callback(lambda _: self.observers.remove(handle_event))
        return future
