"""A GenICam camera, accessed through its vendor's GenTL producer."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from linesvc.camera.base import Camera, CameraSettingError, Frame, FrameError, NodeSettings
from linesvc.camera.device_setup import apply_base_settings, configure_outputs, select_profile
from linesvc.camera.flat_field import FlatField
from linesvc.camera.gentl import VENDOR_ERRORS, EventCounter, find_camera, gentl, translate_vendor_errors
from linesvc.camera.node_map import NodeMap
from linesvc.camera.pixel_formats import decode_buffer
from linesvc.config.camera import CameraConfig
from linesvc.config.camera_profile import OutputName, expand_steps
from linesvc.errors import CameraError
from linesvc.reasons import ReasonCode

DISCONNECTED_MESSAGE = "the camera is disconnected"
SENTINEL_NODES = ("TriggerMode", "Width", "PixelFormat")  # a camera restart resets them
FETCH_TIMEOUT_S = 0.00003  # limits harvesters to one native wait; 0 would mean no timeout
ARRIVAL_TOLERANCE_S = 0.02  # a frame fetched this soon after the queue was empty counts as just arrived
MIN_STALL_TIMEOUT_S = 1.2
MAX_16_BIT_FRAME_ID = 0xFFFF
IMAGE_PAYLOAD_TYPES = (0, 1)  # GenTL's PAYLOAD_TYPE_UNKNOWN and PAYLOAD_TYPE_IMAGE


class ImageLayout(NamedTuple):
    """0 means unknown."""

    pfnc_code: int
    width: int
    height: int


class FrameCounter:
    """Converts the camera's frame ids, which start at any value and may wrap, to a count from 1."""

    def __init__(self) -> None:
        self.value = 0
        self._last_id: int | None = None
        self._unidentified_count = 0

    def add_unidentified_frame(self) -> None:
        """Count an incomplete frame, whose id harvesters does not report."""
        self.value += 1
        self._unidentified_count += 1

    def add_frame_id(self, frame_id: int) -> bool:
        """Advance the count to `frame_id`. Return False if the id did not increase."""
        step = 1 if self._last_id is None else frame_id - self._last_id
        if (
            -MAX_16_BIT_FRAME_ID <= step < -MAX_16_BIT_FRAME_ID // 2
            and frame_id - step <= MAX_16_BIT_FRAME_ID
        ):
            step += MAX_16_BIT_FRAME_ID + (frame_id == 0)  # GigE Vision skips 0 when it wraps
        self.value += max(1, step - self._unidentified_count)
        self._last_id, self._unidentified_count = frame_id, 0
        return step > 0


class GenICamCamera(Camera):
    def __init__(self, config: CameraConfig, enable_outputs: bool = False) -> None:
        self._has_outputs, self._is_hardware_triggered = enable_outputs, config.trigger == "hardware"
        self.settling_time_s = 0.0 if config.trigger == "software" else config.settle_ms / 1000
        # Only in free run is the absence of frames a fault, and strips stop with the belt.
        has_frame_rate = config.trigger == "free" and not config.stitch
        self._stall_timeout_s = (
            max(MIN_STALL_TIMEOUT_S, config.frame_timeout_ms / 1000) if has_frame_rate else math.inf
        )
        self._buffer: gentl.Buffer | None = None  # backs the last frame's image
        self._flat_field: FlatField | None = None
        self._undo_settings: NodeSettings = []
        self._pulse_widths_ms: dict[OutputName, float] = {}
        self._sentinels: deque[tuple[str, object]] = deque()
        self._missed_trigger_total: int | None = None
        self._incomplete_events = EventCounter()
        self._producer, self.device = find_camera(config.producer, config.serial)
        try:
            self._acquirer = self._producer.open_device(self.device)
            self.nodes = NodeMap(self._acquirer.remote_device.node_map)
            with self._classify_setting_errors():
                self.profile = select_profile(self.nodes, config.profile)
                self.is_line_scan = self.profile.line_scan
                self._trigger_settings = expand_steps(self.profile.fire)
                self._configure_stream(config.buffers)
                self._configure_device(config)
                self._configure_outputs()
        except BaseException:
            self.close()
            raise

    def describe(self) -> list[str]:
        notes = [str(self.device)]
        if not self.profile.tried_on_hardware:
            notes.append(f"its profile, {self.profile.name}, has not been tested on hardware")
        if self._is_hardware_triggered and self._missed_trigger_total is None:
            notes.append("it does not count missed triggers, so only the PLC's count detects them")
        if self._has_outputs and "ready" not in self.profile.outputs:
            notes.append("it has a PASS output but no READY output")
        return notes

    def start(self) -> None:
        with translate_vendor_errors("the camera cannot start"):
            self._stop_stream()
            self._counter, self._queue_empty_time = FrameCounter(), time.monotonic()
            self._fetch_times: deque[float] = deque(maxlen=self._acquirer.num_buffers)
            self._configured_layout = self._read_configured_layout()
            self._acquirer.start()
            self._last_activity_time = time.monotonic()

    def grab_frame(self, timeout_s: float) -> Frame | None:
        deadline = time.monotonic() + timeout_s
        with translate_vendor_errors(DISCONNECTED_MESSAGE):
            if self._buffer:
                buffer, self._buffer = self._buffer, None
                buffer.parent.queue_buffer(buffer)
            if self._acquirer.timeout_period_on_update_event_data_call != (wait_ms := int(timeout_s > 0)):
                self._acquirer.timeout_period_on_update_event_data_call = wait_ms
            while True:
                poll_time, self._incomplete_events.count = time.monotonic(), 0
                self._buffer = self._acquirer.try_fetch(timeout=FETCH_TIMEOUT_S, is_raw=True)
                if self._buffer or self._incomplete_events.count:
                    return self._create_frame()
                self._queue_empty_time = poll_time
                if poll_time - self._last_activity_time > self._stall_timeout_s:
                    raise CameraError(f"the camera has sent no frame for {self._stall_timeout_s:g} s")
                if time.monotonic() >= deadline:
                    return None

    def execute_software_trigger(self) -> None:
        with self._classify_setting_errors():
            self._write_unverified(self._trigger_settings)

    def apply_settings(self, settings: NodeSettings) -> bool:
        with self._classify_setting_errors():
            has_locked_node = any(self.nodes.is_locked(name) for name, _ in self._undo_settings + settings)
            if is_stopped := has_locked_node and self._acquirer.is_acquiring():
                self._stop_stream()
            try:
                self.nodes.apply_settings(self._undo_settings)
                self._undo_settings = []
                self.nodes.apply_settings(settings, self._undo_settings)
                self.nodes.verify_settings(settings)
            finally:
                if any(name.startswith("UserSetLoad") for name, _ in settings):  # it overwrites the outputs
                    self._configure_outputs()
                self._record_sentinels()
                self._configured_layout = self._read_configured_layout()
        return is_stopped

    def set_flat_field(self, path: Path | None) -> None:
        self._flat_field = FlatField.load(path) if path else None

    def pulse_output(self, output: OutputName, width_ms: float) -> None:
        if not (steps := self.profile.outputs.get(output)):
            return  # a camera with one output line has no READY
        with self._classify_setting_errors():
            if self._pulse_widths_ms.get(output) != width_ms:
                self.nodes.apply_settings(expand_steps(steps.width, us=round(1000 * width_ms)))
                self._pulse_widths_ms[output] = width_ms
            self._write_unverified(expand_steps(steps.pulse))

    def read_missed_trigger_count(self) -> int:
        previous_total = self._missed_trigger_total
        if previous_total is None or not self.profile.missed_triggers:
            return 0
        with translate_vendor_errors(DISCONNECTED_MESSAGE):
            self._missed_trigger_total = int(self.nodes.read_value(self.profile.missed_triggers.node))
        return max(0, self._missed_trigger_total - previous_total)

    def check_connection(self) -> None:
        """Read the next sentinel node. A disconnection raises no event, and resembles a stopped belt."""
        if self._sentinels:
            self._sentinels.rotate()
            name, expected = self._sentinels[0]
            with translate_vendor_errors(DISCONNECTED_MESSAGE):
                if (actual := self.nodes.read_value(name)) != expected:
                    raise CameraError(f"the camera has lost its settings: {name} is {actual}, not {expected}")

    def close(self) -> None:
        self._buffer = None
        if hasattr(self, "nodes"):
            self.nodes.close()
        self._producer.close()

    def _configure_stream(self, buffer_count: int) -> None:
        acquirer = self._acquirer
        if len(acquirer.data_streams) != 1:
            raise CameraError(f"the camera has {len(acquirer.data_streams)} data streams, expected 1")
        acquirer.num_buffers = max(buffer_count, acquirer.min_num_buffers)
        acquirer.add_callback(acquirer.Events.INCOMPLETE_BUFFER, self._incomplete_events)
        with suppress(AttributeError, *VENDOR_ERRORS):
            acquirer.data_streams[0].node_map.StreamBufferHandlingMode.value = "OldestFirst"

    def _configure_device(self, config: CameraConfig) -> None:
        apply_base_settings(self.nodes, self.profile, config)
        if config.trigger == "hardware" and (counter := self.profile.missed_triggers):
            with suppress(CameraSettingError):
                self.nodes.apply_settings(expand_steps(counter.setup))
                self._missed_trigger_total = int(self.nodes.read_value(counter.node))
        self._record_sentinels()

    def _configure_outputs(self) -> None:
        if self._has_outputs:
            self._pulse_widths_ms.clear()
            configure_outputs(self.nodes, self.profile)

    def _read_configured_layout(self) -> ImageLayout:
        nodes = self.nodes
        if not all(map(nodes.is_readable, ("PixelFormat", "Width", "Height"))):
            return ImageLayout(0, 0, 0)
        width, height = int(nodes.read_value("Width")), int(nodes.read_value("Height"))
        return ImageLayout(nodes.read_pfnc_code(), width, height)

    def _record_sentinels(self) -> None:
        self._sentinels = deque(
            (name, self.nodes.read_value(name)) for name in SENTINEL_NODES if self.nodes.is_readable(name)
        )

    def _write_unverified(self, settings: NodeSettings) -> None:
        """Write `settings` without read-back, which would double the latency."""
        for name, value in settings:
            self.nodes.write_value(name, value)

    def _stop_stream(self) -> None:
        self._buffer = None  # stopping revokes every buffer
        self._acquirer.stop()

    @contextmanager
    def _classify_setting_errors(self) -> Iterator[None]:
        """Distinguish a rejected setting from a disconnected camera, on which every write fails too."""
        try:
            with translate_vendor_errors(DISCONNECTED_MESSAGE):
                yield
        except CameraSettingError:
            self.check_connection()
            raise

    def _create_frame(self) -> Frame:
        arrival_time = self._estimate_arrival_time()
        try:
            image = self._read_image()
        except FrameError as error:
            return Frame(self._counter.value, arrival_time, fault=error.reason)
        return Frame(self._counter.value, arrival_time, image)

    def _read_image(self) -> np.ndarray:
        """Count, decode and correct the fetched buffer. Raises `FrameError`."""
        if not self._buffer:
            self._counter.add_unidentified_frame()
            raise FrameError(ReasonCode.INCOMPLETE_FRAME, "incomplete frame: data was lost in transmission")
        if not self._counter.add_frame_id(frame_id := self._buffer.frame_id):
            raise FrameError(
                ReasonCode.REPEATED_FRAME, f"repeated frame: frame id {frame_id} did not increase"
            )
        image = _decode_gentl_buffer(self._buffer, self._configured_layout)
        return self._flat_field.apply(image) if self._flat_field else image

    def _estimate_arrival_time(self) -> float:
        """Return the earliest possible arrival time of a frame that was queued while this process stalled."""
        now, earliest = time.monotonic(), self._queue_empty_time
        if len(self._fetch_times) == self._fetch_times.maxlen:  # its buffer was in use until then
            earliest = max(earliest, self._fetch_times[0])
        self._fetch_times.append(now)
        self._last_activity_time = now
        return min(now, earliest + ARRIVAL_TOLERANCE_S)


def _decode_gentl_buffer(buffer: gentl.Buffer, configured_layout: ImageLayout) -> np.ndarray:
    """Some producers do not report a buffer's layout, which is then the configured one."""
    raw = np.frombuffer(buffer.raw_buffer, np.uint8)[: _get_optional_info(buffer, "size_filled") or None]
    layout = ImageLayout(
        _get_optional_info(buffer, "pixel_format"),
        _get_optional_info(buffer, "width"),
        _get_optional_info(buffer, "delivered_image_height") or _get_optional_info(buffer, "height"),
    )
    if not all(layout):
        payload_type = _get_optional_info(buffer, "payload_type")
        layout = ImageLayout(
            *(value or default for value, default in zip(layout, configured_layout, strict=True))
        )
        if payload_type not in IMAGE_PAYLOAD_TYPES or not all(layout):
            raise FrameError(
                ReasonCode.UNDECODABLE_FRAME,
                f"cannot decode a payload of type {payload_type}: expected a single image",
            )
    offset, row_padding = _get_optional_info(buffer, "image_offset"), _get_optional_info(buffer, "padding_x")
    return decode_buffer(raw[offset:], *layout, row_padding)


def _get_optional_info(buffer: gentl.Buffer, attribute: str) -> int:
    """Return `attribute` of `buffer`, or 0 if the producer does not implement it."""
    try:
        return getattr(buffer, attribute)
    except gentl.GenericException:
        return 0
