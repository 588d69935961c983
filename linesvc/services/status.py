"""The line's current state, and advice for the operator when it is not running."""

import hashlib
import time
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import asdict

from linesvc.errors import StorageError
from linesvc.ipc_messages import Heartbeat
from linesvc.reasons import NO_MODEL_CODES, ReasonCode
from linesvc.results import Verdict
from linesvc.storage import capture_index, reports, verdicts
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.lot import read_current_lot
from linesvc.storage.reports import Totals
from linesvc.storage.shifts import get_period, get_time_zone
from linesvc.storage.verdicts import Capture, CaptureFilter

RECENT_REJECT_COUNT = 8
MAX_RECORDING_LAG_S = 2.0
IDLE_TIMEOUT_S = 60.0

OperatingState = Literal["starting", "running", "alarm", "shadow", "fault"]


class LineCondition(NamedTuple):
    state: OperatingState
    advice: str


DEFAULT_FAULT_CONDITION = LineCondition("fault", "No part passes. Call an engineer.")
CONDITION_BY_REASON_CODE: dict[ReasonCode | None, LineCondition] = {
    ReasonCode.STARTING: LineCondition("starting", "The line is starting. No part passes until it is ready."),
    ReasonCode.CAMERA_STARTING: LineCondition(
        "starting", "The camera is starting. No part passes until it is ready."
    ),
    ReasonCode.STOPPING: LineCondition("fault", "The service is stopping. No part passes."),
    ReasonCode.SHADOW_MODE: LineCondition(
        "shadow", "Parts are inspected and recorded, but the line does not sort by the verdicts."
    ),
    ReasonCode.NO_WORKER: LineCondition(
        "fault", "No part passes. The workers restart automatically; if this persists, call an engineer."
    ),
    ReasonCode.CAMERA_FAULT: LineCondition(
        "fault", "No part passes. Check the camera's cable, power and lamp. It reconnects automatically."
    ),
    **{
        code: LineCondition("fault", f"No part passes. {code.remedy}")
        for code in (ReasonCode.CAMERA_SETTING_REJECTED, ReasonCode.OPTICS_FAULT)
    },
    **dict.fromkeys(
        NO_MODEL_CODES,
        LineCondition("fault", "No part passes. Under Recipes, choose a recipe, teach one, or roll back."),
    ),
}


class LineStatus(Heartbeat, kw_only=True, tag=False):
    """The latest heartbeat, with its interpretation for the operator."""

    state: OperatingState
    advice: str
    time: float
    time_zone: str
    revision: str  # changes whenever something other than the parts does
    idle_seconds: float  # since the last part
    is_idle: bool = field(name="idle")  # ready, but no part has come for IDLE_TIMEOUT_S


class Throughput(Struct, kw_only=True):
    """Measured over the last minute."""

    parts_per_minute: int = field(name="parts_a_minute")
    latency_p50_ms: float | None
    latency_p99_ms: float | None
    idle_seconds: float


class Dashboard(Throughput, kw_only=True):
    """The data of the page's live view."""

    heartbeat: Heartbeat = field(name="status")
    time: float
    shift_start: int | None = field(name="shift")  # None if recording is disabled
    lot: str
    state: OperatingState
    advice: str
    recipe_name: str | None = None
    last_capture: Capture | None = field(name="last", default=None)
    last_reject: Capture | None = None
    recent_rejects: list[Capture] = field(name="rejects", default_factory=list)
    totals: Totals | None = None


def get_line_condition(heartbeat: Heartbeat) -> LineCondition:
    if heartbeat.ready:
        return LineCondition("alarm" if heartbeat.alarms else "running", "")
    return CONDITION_BY_REASON_CODE.get(heartbeat.reason_code, DEFAULT_FAULT_CONDITION)


def get_line_status(data_directory: DataDirectory, heartbeat: Heartbeat, idle_seconds: float) -> LineStatus:
    state, advice = get_line_condition(heartbeat)
    line_state = (
        (heartbeat.run, heartbeat.recipe, heartbeat.wanted_recipe, heartbeat.recipe_fault, heartbeat.lot),
        (heartbeat.version, heartbeat.rules_version, heartbeat.views, heartbeat.ready),
    )
    revision = hashlib.sha256(repr((line_state, data_directory.get_file_versions())).encode()).hexdigest()[
        :16
    ]
    return LineStatus(
        **asdict(heartbeat),
        state=state,
        advice=advice,
        time=time.time(),
        time_zone=get_time_zone(),
        revision=revision,
        idle_seconds=idle_seconds,
        is_idle=heartbeat.ready and idle_seconds >= IDLE_TIMEOUT_S,
    )


def build_dashboard(
    data_directory: DataDirectory,
    heartbeat: Heartbeat,
    last_verdict: Verdict | None,
    last_reject: Verdict | None,
    throughput: Throughput,
) -> Dashboard:
    """Fields whose storage cannot be read keep their defaults, so the line's state is always available."""
    now, recording = time.time(), data_directory.config.recording
    shift_start = get_period(now, recording.shifts).shift_start
    state, advice = get_line_condition(heartbeat)
    dashboard = Dashboard(
        **asdict(throughput),
        heartbeat=heartbeat,
        time=now,
        shift_start=shift_start if recording.enabled else None,
        lot=read_current_lot(data_directory.disk).name,
        state=state,
        advice=advice,
    )
    if heartbeat.recipe:
        with suppress(StorageError):
            dashboard.recipe_name = data_directory.recipes.get_recipe(heartbeat.recipe).name
    with suppress(StorageError), data_directory.database.open_connection() as connection:
        if data_directory.config.view_names:  # the images belong to the views, not to the part
            last_captures = verdicts.find_captures(connection, CaptureFilter(now + 1), 1)
        else:
            last_captures = capture_index.list_latest_captures(connection, 1)
        dashboard.last_capture = next(iter(last_captures), None)
        dashboard.recent_rejects = verdicts.find_captures(
            connection, CaptureFilter(now + 1, outcome="reject"), RECENT_REJECT_COUNT
        )
        dashboard.totals = reports.get_shift_totals(connection, shift_start)
    if not recording.enabled:
        counts = heartbeat.totals
        dashboard.totals = Totals.from_counts(
            sum(counts.values()), counts.get("pass", 0), counts.get("reject", 0)
        )
    dashboard.last_capture = _select_current_capture(dashboard.last_capture, last_verdict)
    dashboard.last_reject = _select_current_capture(next(iter(dashboard.recent_rejects), None), last_reject)
    return dashboard


def _select_current_capture(recorded: Capture | None, published: Verdict | None) -> Capture | None:
    """Prefer the recorded part, which has an image, unless recording is disabled or lags."""
    if published and (not recorded or published.time - recorded.verdict.time > MAX_RECORDING_LAG_S):
        key = verdicts.format_key(published.run, published.part)
        return Capture(key=key, verdict=published, lot=published.lot, retention_reason=None)
    return recorded
