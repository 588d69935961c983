"""The messages between processes. Every `timestamp` and `deadline` is a `time.monotonic()` value."""

import math
from typing import Any, Literal

from msgspec import Struct

from linesvc.reasons import Reason, ReasonCode
from linesvc.results import InspectionResult, Outcome, Verdict

NodeValue = bool | int | float | str


class Message(Struct, kw_only=True, tag_field="type", tag=True):
    pass


# Line status


class Alarm(Message):
    """Raises the alarm `name`, or clears it if `reason` is None. Any process may send it."""

    name: str
    reason: Reason | None = None


class WorkerState(Struct):
    pid: int
    ready: bool


class ViewState(Struct):
    name: str
    recipe: int | None
    version: int | None
    model: str | None


class Heartbeat(Message, tag="Heartbeat"):
    """The line's status. The tag and the field names are published as JSON, so they must not change."""

    run: str
    boot: int  # the number of daemon starts
    count: int
    ready: bool
    reason: str | None = None  # why the line is not ready
    reason_code: ReasonCode | None = None
    part: int = 0  # the last part with a verdict
    recipe: int | None = None  # None if the selected recipe does not exist
    wanted_recipe: int | None = None  # differs from `recipe` during a changeover, or after a failed one
    recipe_fault: str | None = None  # why `wanted_recipe` cannot run
    model: str | None = None
    version: int | None = None
    rules_version: int = 0  # 0 for the rules of the config file
    views: list[ViewState] = []  # with several views
    lot: str = ""
    deadline_ms: float = 0.0
    shadow: bool = False
    alarms: dict[str, str] = {}  # name to message
    alarm_codes: dict[str, ReasonCode] = {}  # same keys as `alarms`
    totals: dict[Outcome, int] = {}
    workers: list[WorkerState] = []
    processes: dict[str, int] = {}  # name to pid
    restarts: int = 0


# Between the supervisor and each child process


class Alive(Message):
    """A liveness signal."""


class Stop(Message):
    """Asks a process to flush its buffers and exit."""


class ProcessFailure(Message):
    """Sent by a process that is about to exit with an error."""

    message: str
    is_fatal: bool = False  # aborts the daemon's startup, if that is still in progress


# From a PLC, a robot or the operator


class Trigger(Message):
    """A part is at the camera. With a hardware trigger, `plc_id` is the PLC's edge count."""

    plc_id: int
    timestamp: float


class SelectRecipe(Message):
    number: int
    source: str | None = "PLC"  # the author in the audit log; None if the sender writes the entry


class SetLot(Message):
    """Parts that open after this message belong to the lot `name`. An empty name ends the lot."""

    name: str
    source: str | None = "PLC"  # the author in the audit log; None if the sender has stored the lot


class Pulse(Message):
    """Raises a camera output for `width_ms`, timed by the camera. Ignored after `deadline`."""

    output: Literal["pass", "ready"]
    width_ms: float
    deadline: float


# Between the line process and the camera process


class CameraSetup(Message):
    """A recipe's camera settings and calibration. Frames acquired with them carry `key`."""

    key: str
    settings: list[tuple[str, NodeValue]] = []
    calibration_path: str | None = None
    later_views: "list[CameraSetup]" = []  # of a camera with several views

    @property
    def views(self) -> "list[CameraSetup]":
        return [self, *self.later_views]


class SoftwareTrigger(Message):
    """Requests a frame of each view. Each gets exactly one `FrameEvent` with the same `part_number`."""

    part_number: int
    deadline: float


class CameraState(Message):
    fault: Reason | None  # None while frames can be acquired
    setup_keys: list[str] = []  # of each view of the `CameraSetup` in effect


class FrameRef(Struct):
    """The location of an image in the frame pool."""

    slot: int
    generation: int  # unique to this use of the slot
    shape: tuple[int, ...]
    dtype: Literal["uint8", "uint16"]

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * (2 if self.dtype == "uint16" else 1)


class FrameEvent(Message):
    """One part's image, or the reason why there is no valid image."""

    stream_id: str  # changes whenever `counter` restarts
    counter: int  # 1-based within a stream, and never wraps; a gap means lost frames
    timestamp: float
    setup_key: str
    frame_ref: FrameRef | None = None
    fault: Reason | None = None  # if set, the image is recorded but not inspected
    part_number: int | None = None  # of the `SoftwareTrigger` that requested the frame
    view_index: int = 0  # among the views of all cameras
    digest: int | None = None  # of the pixels; None if they may legitimately repeat
    is_missed_trigger: bool = False  # reported after the fact, from the camera's counter
    is_reference_candidate: bool = False  # requests `FrameAccepted`


class FrameAccepted(Message):
    """The frame passed its inspection, so it may enter the image quality reference."""

    generation: int


# Between the line process and a worker


class LoadModel(Message):
    """Loads a model under `key`, and unloads every model that is not in `retained_keys`."""

    key: str
    path: str
    rules: dict[str, Any]  # a serialized `Rules`
    model_id: str = ""
    deadline_s: float = math.inf  # which determines the thread count to warm up
    shared_path: str | None = None  # a copy of `path` whose arrays the workers share
    retained_keys: list[str] = []


class ModelLoadResult(Message):
    key: str
    inspection_ms: float = 0.0  # the time of one inspection on this PC, on one thread
    pixel_count: int = 1  # of the timed image
    grades: list[str] = []
    error: str | None = None

    @property
    def ms_per_pixel(self) -> float:
        return self.inspection_ms / self.pixel_count


class InspectionJob(Message):
    part_number: int
    model_key: str
    frame_ref: FrameRef
    thread_count: int = 1


class JobResult(Message):
    """Also signals that the worker is idle."""

    part_number: int
    result: InspectionResult
    cpu_ms: float = 0.0


# Between the line process and the recorder


class RecordVerdict(Message):
    """The frame, if any, stays leased until the recorder sends `ReleaseFrame`."""

    verdict: Verdict
    frame_ref: FrameRef | None = None
    is_image_dropped: bool = False  # because the recorder holds too many frames


class ReleaseFrame(Message):
    generation: int
