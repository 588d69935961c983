"""A camera process: writes frames to the frame pool, and sends a `FrameEvent` for each view of a part.

A camera fault ends the process. Its replacement reloads the producer, which is the only recovery
that works in every state of the vendor's library.
"""

import math
import mmap
import pkgutil
import secrets
import time
from collections import deque
from contextlib import closing
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

from linesvc.camera.assembly import PartStream, RepeatFilter, create_assembler
from linesvc.camera.assembly.base import PartFrame
from linesvc.camera.base import Camera, CameraSettingError, NodeSettings, get_fault_reason
from linesvc.camera.factory import open_camera
from linesvc.camera.repeat_detection import compute_frame_digest
from linesvc.errors import CameraError
from linesvc.ipc import AlarmSender, IpcChannel
from linesvc.ipc_messages import (
    CameraSetup,
    CameraState,
    FrameAccepted,
    FrameEvent,
    FrameRef,
    Pulse,
    SoftwareTrigger,
    Stop,
)
from linesvc.reasons import Reason, ReasonCode
from linesvc.runtime.frame_pool import SLOT_COUNT, FramePool
from linesvc.runtime.specs import FrameAccessSpec
from linesvc.runtime.view_setup import ViewSetup, check_common_settings, load_flat_fields

MAX_MONITORED_BACKLOG = SLOT_COUNT // 4  # with more frames queued, the workers need the CPU time
HEALTH_CHECK_INTERVAL_S = 0.25
REOPEN_INTERVAL_S = 1.0
MAX_OPEN_RETRY_COUNT = 30  # per process, because some producers leak on each attempt
MAX_CONSECUTIVE_TRIGGER_TIMEOUTS = 3
MAX_MEMORY_GROWTH_BYTES = 1 << 30

CAMERA_STARTING = Reason(ReasonCode.CAMERA_STARTING, "starting")
CAMERA_BUSY = Reason(ReasonCode.MISSED_TRIGGER, "missed trigger: the camera was busy with the previous frame")


class AcquisitionState(Enum):
    AWAITING_SETUP = auto()  # the stream starts with the first `CameraSetup`
    STREAMING = auto()  # hardware trigger or free run: a frame can arrive at any time
    AWAITING_TRIGGER = auto()  # software trigger: no frame is expected
    AWAITING_FRAME = auto()  # software trigger: commands are queued until the frame arrives or times out


@dataclass(frozen=True)
class PollTimeouts:
    """The channel and the camera cannot be polled together, so the loop blocks on one of them."""

    channel_s: float
    camera_s: float

    @classmethod
    def create(cls, has_outputs: bool) -> "PollTimeouts":
        # An output pulse, which arrives on the channel, is more urgent than a frame.
        return cls(0.001, 0.0) if has_outputs else cls(0.0, 0.01)


@dataclass(frozen=True)
class AppliedSetup:
    """The result of applying the latest `CameraSetup`."""

    views: list[ViewSetup]
    fault: Reason | None = CAMERA_STARTING
    memory_limit_bytes: float = math.inf


@dataclass
class StreamState:
    """Everything that a restart of the stream resets."""

    parts: PartStream
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    last_counter: int = 0
    missed_trigger_count: int = 0  # added to the counter, so that each missed trigger is a part
    settled_time: float = -math.inf  # earlier frames may have the previous settings
    next_health_check_time: float = 0.0


@dataclass(frozen=True)
class Exposure:
    """One view's share of a software trigger."""

    request: SoftwareTrigger
    view_index: int
    execution_time: float = math.inf


@dataclass
class FrameTiming:
    last_arrival_time: float = -math.inf
    interval_s: float = -math.inf
    trigger_timeout_count: int = 0  # since the last frame

    def record_arrival(self, arrival_time: float) -> None:
        self.interval_s, self.last_arrival_time = arrival_time - self.last_arrival_time, arrival_time
        self.trigger_timeout_count = 0

    def is_frame_due(self, settling_time_s: float) -> bool:
        """Return whether, at the current part rate, changing settings now would invalidate a frame."""
        time_to_frame_s = self.last_arrival_time + self.interval_s - time.monotonic()
        return self.interval_s > 2 * settling_time_s > 0 and abs(time_to_frame_s) < 1.5 * settling_time_s


def run_process(channel: IpcChannel, frame_access: FrameAccessSpec) -> None:
    config, index = channel.config, frame_access.camera_index
    name, has_outputs = list(config.get_cameras())[index], config.uses_camera_outputs and index == 0
    frame_pool = FramePool(frame_access.pool_fd, index, config.frame_pool_bytes_per_camera)
    if spec := frame_access.simulated_camera:
        camera = pkgutil.resolve_name(spec.factory)(config, name, spec)
    else:
        camera = _open_with_retries(channel, name, has_outputs)
    with closing(camera):
        try:
            Acquisition(channel, name, camera, frame_pool).run(PollTimeouts.create(has_outputs))
        except CameraError as error:
            channel.send(CameraState(fault=get_fault_reason(error)))  # before close(), which can hang
            raise


def _open_with_retries(channel: IpcChannel, name: str, has_outputs: bool) -> Camera:
    """Runs before the first `receive`, so the supervisor's liveness timeout does not apply yet."""
    config = channel.config.get_cameras()[name]
    for _ in range(MAX_OPEN_RETRY_COUNT):
        try:
            return open_camera(config, has_outputs)
        except CameraError as error:
            channel.send(CameraState(fault=get_fault_reason(error)))
            time.sleep(REOPEN_INTERVAL_S)
    return open_camera(config, has_outputs)


class Acquisition:
    def __init__(self, channel: IpcChannel, name: str, camera: Camera, frame_pool: FramePool) -> None:
        self._channel, self._camera, self._frame_pool = channel, camera, frame_pool
        self._config = channel.config.get_cameras()[name]
        self._view_indices = channel.config.get_view_indices(name)  # among the views of all cameras
        self._alarms = AlarmSender(channel.send)
        self._commands: deque[Exposure | CameraSetup] = deque()
        self._setup = AppliedSetup([ViewSetup()] * len(self._view_indices))
        self._camera_settings: NodeSettings | None = []  # None if unknown
        self._timing = FrameTiming()
        self._stream: StreamState | None = None
        self._pending_trigger: Exposure | None = None

    @property
    def state(self) -> AcquisitionState:
        if not self._stream:
            return AcquisitionState.AWAITING_SETUP
        if self._pending_trigger:
            return AcquisitionState.AWAITING_FRAME
        if self._config.trigger == "software":
            return AcquisitionState.AWAITING_TRIGGER
        return AcquisitionState.STREAMING

    @property
    def _is_frame_expected(self) -> bool:
        return self.state in (AcquisitionState.STREAMING, AcquisitionState.AWAITING_FRAME)

    def run(self, timeouts: PollTimeouts) -> None:
        while True:
            timeout_s = timeouts.channel_s if self._is_frame_expected else HEALTH_CHECK_INTERVAL_S / 2
            match message := self._channel.receive(timeout_s):
                case Stop():
                    return self._drain_frames()
                case SoftwareTrigger():
                    self._commands.extend(
                        Exposure(message, index) for index in range(len(self._view_indices))
                    )
                case CameraSetup():
                    self._commands.append(message)
                case FrameAccepted(generation=generation):
                    for view in self._setup.views:
                        if view.quality_monitor:
                            view.quality_monitor.accept_candidate(generation)
                case Pulse():
                    self._pulse_output(message)
                case None if self._is_frame_expected:
                    self._poll_camera(timeouts.camera_s)
            self._execute_commands()
            if self._stream and time.monotonic() > self._stream.next_health_check_time:
                self._stream.next_health_check_time = time.monotonic() + HEALTH_CHECK_INTERVAL_S
                self._check_health()

    def _start_stream(self) -> None:
        assembler = create_assembler(self._config, self._channel.config.view_window_ms)
        if self._config.trigger == "free" and self._camera.has_sensor_noise:
            assembler = RepeatFilter(assembler)
        self._stream = StreamState(PartStream(self._camera, assembler))

    def _read_part(self, timeout_s: float) -> PartFrame | None:
        return self._stream.parts.read_part(timeout_s) if self._stream else None

    def _poll_camera(self, timeout_s: float) -> None:
        # Read before the poll, so that a frame that arrived while this process stalled is not timed out.
        poll_time, trigger = time.monotonic(), self._pending_trigger
        if part := self._read_part(timeout_s):
            self._handle_part(part)
        elif trigger and poll_time > trigger.execution_time + self._config.frame_timeout_ms / 1000:
            self._handle_trigger_timeout(trigger)

    def _drain_frames(self) -> None:
        """Handle the frames that are already queued."""
        for _ in range(self._config.buffers):
            if not self._is_frame_expected or not (part := self._read_part(0)):
                return
            self._handle_part(part)

    def _execute_commands(self) -> None:
        while self._commands and self.state is not AcquisitionState.AWAITING_FRAME:
            if isinstance(command := self._commands[0], Exposure):
                self._execute_trigger(command)
            elif command.settings != self._camera_settings and self._timing.is_frame_due(
                self._camera.settling_time_s
            ):
                return
            else:
                self._apply_setup(command)
            self._commands.popleft()
        if self.state is AcquisitionState.AWAITING_TRIGGER and not self._setup.fault:
            self._select_view(0)  # ahead of the next trigger

    def _apply_setup(self, setup: CameraSetup) -> None:
        self._drain_frames()
        # A stitched part must not join lines from two setups.
        fault, needs_restart = None, not self._stream or bool(self._config.stitch)
        data_directory = self._channel.config.data_dir
        views = [ViewSetup.create(view, self._config.optics, data_directory) for view in setup.views]
        try:
            if self._config.trigger == "software":
                for view in views[1:]:  # so that a rejected setting shows before the first part
                    needs_restart |= self._apply_settings(view.settings)
            else:
                check_common_settings(views)
            needs_restart |= self._apply_settings(setup.settings)
            load_flat_fields(self._camera, views, is_replay=bool(self._config.replay))
        except CameraSettingError as error:
            fault, needs_restart, self._camera_settings = get_fault_reason(error), True, None
        if needs_restart:
            self._start_stream()
        self._setup = AppliedSetup(views, fault, _read_private_memory_bytes() + self._get_max_growth_bytes())
        self._channel.send(CameraState(fault=fault, setup_keys=[view.key for view in views]))

    def _get_max_growth_bytes(self) -> int:
        """Stitching holds a part's strips and its joined image."""
        return MAX_MEMORY_GROWTH_BYTES + (2 * self._frame_pool.max_frame_bytes if self._config.stitch else 0)

    def _apply_settings(self, settings: NodeSettings) -> bool:
        """Return whether the stream was stopped."""
        if settings == self._camera_settings:
            return False
        is_stopped, self._camera_settings = self._camera.apply_settings(settings), settings
        if self._stream:
            self._stream.settled_time = time.monotonic() + self._camera.settling_time_s
        return is_stopped

    def _select_view(self, view_index: int) -> None:
        if self._apply_settings(self._setup.views[view_index].settings):
            self._start_stream()

    def _execute_trigger(self, exposure: Exposure) -> None:
        if fault := self._setup.fault or self._check_trigger_delay(exposure.request, time.monotonic()):
            self._send_event(PartFrame(0, time.monotonic(), fault=fault), exposure)
            return
        self._select_view(exposure.view_index)
        if self._read_part(0):  # an unrequested frame must not be attributed to this part
            self._start_stream()
        self._camera.execute_software_trigger()
        self._pending_trigger = replace(exposure, execution_time=time.monotonic())

    def _check_trigger_delay(self, request: SoftwareTrigger, execution_time: float) -> Reason | None:
        if execution_time <= request.deadline:
            return None
        return Reason(
            ReasonCode.MISSED_TRIGGER,
            f"missed trigger: the delay exceeded camera.fire_within_ms ({self._config.fire_within_ms:g})"
            f" by {1000 * (execution_time - request.deadline):.1f} ms",
        )

    def _handle_trigger_timeout(self, exposure: Exposure) -> None:
        self._pending_trigger = None
        message = (
            f"missed trigger: no frame within camera.frame_timeout_ms ({self._config.frame_timeout_ms:g})"
        )
        fault = Reason(ReasonCode.MISSED_TRIGGER, message)
        self._send_event(PartFrame(0, time.monotonic(), fault=fault), exposure)
        self._timing.trigger_timeout_count += 1
        if self._timing.trigger_timeout_count >= MAX_CONSECUTIVE_TRIGGER_TIMEOUTS:
            raise CameraError(f"{MAX_CONSECUTIVE_TRIGGER_TIMEOUTS} consecutive triggers produced no frame")
        self._start_stream()  # a late frame must not be attributed to the next part

    def _handle_part(self, part: PartFrame) -> None:
        assert self._stream
        stream, trigger, self._pending_trigger = self._stream, self._pending_trigger, None
        view = self._setup.views[trigger.view_index if trigger else part.view_index]
        part = view.apply_flat_field(part)
        timing_fault = self._check_frame_timing(part, stream, trigger)
        stream.last_counter = part.counter
        if not part.view_index:
            self._timing.record_arrival(part.arrival_time)
        frame_ref = self._send_event(part, trigger, timing_fault or view.optics_fault)
        # The event is sent, so the work below adds nothing to this part's latency.
        has_spare_time = frame_ref and frame_ref.slot % SLOT_COUNT < MAX_MONITORED_BACKLOG
        if frame_ref and part.image is not None and not timing_fault and has_spare_time:
            view.monitor_frame(frame_ref.generation, part.image)
        if timing_fault and timing_fault.code is ReasonCode.FRAME_OUT_OF_SEQUENCE:
            self._start_stream()
        if not self._channel.config.plc_count.enabled:  # otherwise the PLC's count reveals missed triggers
            for _ in range(min(self._camera.read_missed_trigger_count(), self._config.buffers)):
                self._stream.missed_trigger_count += 1
                self._send_event(PartFrame(part.counter, part.arrival_time, fault=CAMERA_BUSY))

    def _check_frame_timing(
        self, part: PartFrame, stream: StreamState, trigger: Exposure | None
    ) -> Reason | None:
        """Return a fault if `part` may show another part, or may have been exposed with other settings."""
        if trigger and part.counter != stream.last_counter + 1:
            return Reason(
                ReasonCode.FRAME_OUT_OF_SEQUENCE,
                f"frame out of sequence: counter {part.counter}, expected {stream.last_counter + 1}",
            )
        if trigger and (fault := self._check_trigger_delay(trigger.request, trigger.execution_time)):
            return fault
        if part.arrival_time < stream.settled_time:
            return Reason(
                ReasonCode.CAMERA_SETTINGS_CHANGED,
                "camera settings changed: the frame arrived within"
                f" camera.settle_ms ({self._config.settle_ms:g}) of the change",
            )
        return None

    def _send_event(
        self, part: PartFrame, exposure: Exposure | None = None, fault: Reason | None = None
    ) -> FrameRef | None:
        """Copy the image to the pool, and report the view. Return the image's location, if it was stored."""
        view_index = exposure.view_index if exposure else part.view_index
        view, stream, frame_ref, digest = self._setup.views[view_index], self._stream, None, None
        fault = part.fault or self._setup.fault or fault
        if part.image is not None:
            if not (frame_ref := self._frame_pool.write(part.image)):
                fault = fault or self._create_pool_fault(part.image.nbytes)
            if self._camera.has_sensor_noise and self._config.trigger != "free":  # see `RepeatFilter`
                digest = compute_frame_digest(part.image)
        self._channel.send(
            FrameEvent(
                stream_id=stream.id if stream else "",
                counter=part.counter + (stream.missed_trigger_count if stream else 0),
                timestamp=part.arrival_time,
                setup_key=view.key,
                frame_ref=frame_ref,
                fault=fault,
                part_number=exposure.request.part_number if exposure else None,
                view_index=self._view_indices[view_index],
                digest=digest,
                is_missed_trigger=part.fault is CAMERA_BUSY,
                is_reference_candidate=view.needs_reference,
            )
        )
        return frame_ref

    def _create_pool_fault(self, size_bytes: int) -> Reason:
        if size_bytes > (max_bytes := self._frame_pool.max_frame_bytes):
            message = f"frame too large: {size_bytes:,} bytes, maximum {max_bytes:,}; see frame_pool_mb"
            return Reason(ReasonCode.UNDECODABLE_FRAME, message)
        limits = f"{SLOT_COUNT} frames or frame_pool_mb ({self._channel.config.frame_pool_mb})"
        return Reason(ReasonCode.OVERRUN, f"overrun: the frame pool is full, at {limits}")

    def _pulse_output(self, pulse: Pulse) -> None:
        if time.monotonic() > pulse.deadline:
            return
        reason = None
        try:
            self._camera.pulse_output(pulse.output, pulse.width_ms)
        except CameraSettingError as error:
            reason = Reason(
                ReasonCode.CAMERA_OUTPUT_FAILED, f"The camera rejected the output pulse: {error}."
            )
        self._alarms.set_alarm(f"camera {pulse.output} output", reason)

    def _check_health(self) -> None:
        self._camera.check_connection()
        if (memory_bytes := _read_private_memory_bytes()) > self._setup.memory_limit_bytes:
            raise CameraError(
                f"the producer leaks memory and will be reloaded: {memory_bytes / 2**20:.0f} MiB allocated,"
                f" limit {self._setup.memory_limit_bytes / 2**20:.0f} MiB"
            )
        view_names = self._channel.config.view_names
        for index, view in zip(self._view_indices, self._setup.views, strict=True):
            if monitor := view.quality_monitor:
                monitor.reset_if_reference_deleted()
                alarm_name = f"optics {view_names[index]}" if view_names else "optics"
                self._alarms.set_alarm(alarm_name, monitor.warning)


def _read_private_memory_bytes() -> int:
    """Return the size of the data segment, including pages that are allocated but not yet touched."""
    return int(Path("/proc/self/statm").read_bytes().split()[5]) * mmap.PAGESIZE
