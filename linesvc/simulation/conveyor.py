"""A simulated conveyor that presents image files to simulated cameras.

The cameras run in the daemon and the conveyor is controlled from another process. They share their state in a
memory-mapped file, so the conveyor's position survives a restart of a camera process.
"""

import ctypes
import mmap
import os
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self, get_args

import numpy as np

from linesvc.camera.base import Camera, Frame, NodeSettings
from linesvc.config import MAX_VIEW_COUNT, Config
from linesvc.errors import CameraError, ImageError
from linesvc.image_io import find_images, read_image
from linesvc.reasons import Reason, ReasonCode
from linesvc.runtime.specs import SimulatedCameraSpec

CameraFault = Literal["lost", "incomplete", "unplugged", "hang", "crash"]
CAMERA_FAULTS: tuple[CameraFault, ...] = get_args(CameraFault)

UNLIMITED_PART_COUNT = 2**62
MAX_IMAGE_CACHE_BYTES = 1 << 29
PRELOAD_TIMEOUT_S = 2.0
MAX_TRIGGER_LAG_S = 0.02  # limits the burst of triggers after a stall
TRIGGER_POLL_INTERVAL_S = 0.002
NOISE_PIXEL_COUNT = 48
VIEW_NODE = "LightSelector"  # the camera setting that selects a view for the software trigger


class CameraSlot(ctypes.Structure):
    _fields_ = (
        ("part_count", ctypes.c_int64),  # that have reached this camera
        ("fault_number", ctypes.c_int64),  # 1-based index into CAMERA_FAULTS; 0 for none
        ("is_frozen", ctypes.c_bool),
        ("last_image_index", ctypes.c_int64),
        ("last_noise_seed", ctypes.c_int64),
    )


class ConveyorState(ctypes.Structure):
    _fields_ = (
        ("rate", ctypes.c_double),  # parts per second
        ("part_limit", ctypes.c_int64),  # the conveyor stops when the first camera's count reaches it
        ("selected_image_number", ctypes.c_int64),  # 1-based; 0 cycles through the images
        ("cameras", CameraSlot * MAX_VIEW_COUNT),  # by the index of each camera's first view
    )

    @classmethod
    def map_file(cls, path: Path) -> Self:
        with path.open("r+b") as file:
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))


class Conveyor:
    """Cycles through the images under `image_directory` in name order. It is stopped until `start`.

    With `view_names`, each view shows its own subdirectory, and `image_paths` are those of the first.
    With `has_sensor_noise`, no two frames are equal unless the camera is frozen.
    """

    def __init__(
        self,
        image_directory: Path,
        state_directory: Path,
        view_names: Sequence[str] = (),
        has_sensor_noise: bool = False,
    ) -> None:
        self.image_paths = find_images(image_directory.joinpath(*view_names[:1]))
        if not self.image_paths:
            raise ImageError(f"{image_directory} contains no images")
        state_path = state_directory / "conveyor.state"
        state_path.write_bytes(bytes(ctypes.sizeof(ConveyorState)))
        self._state = ConveyorState.map_file(state_path)
        self.camera_spec = SimulatedCameraSpec(
            f"{__name__}:{ConveyorCamera.__name__}",
            image_directory.absolute(),
            state_path,
            tuple(view_names),
            has_sensor_noise,
        )

    @property
    def part_count(self) -> int:
        """The number of parts that have reached the camera, including those whose frame was lost."""
        return self._state.cameras[0].part_count

    @property
    def is_finished(self) -> bool:
        return self.part_count >= self._state.part_limit

    @property
    def has_pending_fault(self) -> bool:
        return any(camera.fault_number for camera in self._state.cameras)

    def get_image_path(self, part_number: int) -> Path:
        return self.image_paths[(part_number - 1) % len(self.image_paths)]

    def start(self, rate: float, part_count: int | None = None) -> None:
        """Generate `rate` hardware triggers per second, for `part_count` more parts or indefinitely."""
        self._state.rate = rate
        self._state.part_limit = UNLIMITED_PART_COUNT if part_count is None else self.part_count + part_count

    def stop(self) -> None:
        self._state.part_limit = 0

    def select_image(self, index: int) -> None:
        """Present `image_paths[index]` at every following trigger."""
        self._state.selected_image_number = index + 1

    def inject_fault(self, fault: CameraFault, view_name: str | None = None) -> None:
        """Make the camera whose first view is `view_name` fail with `fault` on its next frame."""
        self._get_slot(view_name).fault_number = CAMERA_FAULTS.index(fault) + 1

    def set_frozen(self, is_frozen: bool, view_name: str | None = None) -> None:
        """A frozen camera repeats its last frame under new counters, also after it is reopened."""
        self._get_slot(view_name).is_frozen = is_frozen

    def _get_slot(self, view_name: str | None) -> CameraSlot:
        return self._state.cameras[self.camera_spec.view_names.index(view_name) if view_name else 0]


class ConveyorCamera(Camera):
    """Delivers a `Conveyor`'s images in a camera process. The first camera paces the hardware triggers."""

    def __init__(self, config: Config, name: str, spec: SimulatedCameraSpec) -> None:
        view_indices = config.get_view_indices(name)
        self._image_paths = [
            find_images(spec.image_directory.joinpath(*spec.view_names[index : index + 1]))
            for index in view_indices
        ]
        self.has_sensor_noise = spec.has_sensor_noise
        self._state = ConveyorState.map_file(spec.state_path)
        self._slot, self._is_first_camera = self._state.cameras[view_indices[0]], view_indices[0] == 0
        self._is_software_triggered = config.camera.trigger == "software"
        self._selected_view_index = 0
        self._image_cache: dict[Path, np.ndarray] = {}
        self._free_cache_bytes = MAX_IMAGE_CACHE_BYTES
        preload_deadline = time.monotonic() + PRELOAD_TIMEOUT_S
        for path in (path for paths in self._image_paths for path in paths):
            if self._free_cache_bytes > 0 and time.monotonic() < preload_deadline:
                self._load_frame(path, counter=0)
        self.start()

    def start(self) -> None:
        self._frame_counter = 0
        self._exposures: deque[tuple[int, int]] = deque()  # view index and image index
        self._last_trigger_time = time.monotonic()
        self._slot.part_count = self._state.cameras[0].part_count

    def apply_settings(self, settings: NodeSettings) -> bool:
        self._selected_view_index = int(dict(settings).get(VIEW_NODE, 0))
        return False

    def execute_software_trigger(self) -> None:
        self._exposures.append((self._selected_view_index, self._get_image_index()))

    def grab_frame(self, timeout_s: float) -> Frame | None:
        if not self._exposures:
            if self._is_software_triggered:
                time.sleep(timeout_s)
            elif self._wait_for_trigger(timeout_s):
                self._exposures.extend(enumerate([self._get_image_index()] * len(self._image_paths)))
        return self._capture_frame(*self._exposures.popleft()) if self._exposures else None

    def _wait_for_trigger(self, timeout_s: float) -> bool:
        if not self._is_first_camera:
            time.sleep(min(timeout_s, TRIGGER_POLL_INTERVAL_S))
            return self._slot.part_count < self._state.cameras[0].part_count
        if self._slot.part_count < self._state.part_limit:
            now = time.monotonic()
            trigger_time = max(self._last_trigger_time + 1 / self._state.rate, now - MAX_TRIGGER_LAG_S)
            if trigger_time <= now + timeout_s:
                time.sleep(max(0, trigger_time - now))
                self._last_trigger_time = trigger_time
                return True
        time.sleep(timeout_s)
        return False

    def _get_image_index(self) -> int:
        if image_number := self._state.selected_image_number:
            return image_number - 1
        return self._slot.part_count % len(self._image_paths[0])

    def _capture_frame(self, view_index: int, image_index: int) -> Frame | None:
        slot, fault = self._slot, None
        if slot.fault_number:
            fault, slot.fault_number = CAMERA_FAULTS[slot.fault_number - 1], 0
        match fault:
            case "unplugged":
                raise CameraError("disconnected (simulated fault)")
            case "hang":
                time.sleep(3600)
            case "crash":
                os._exit(1)
        self._frame_counter += 1
        slot.part_count += view_index == len(self._image_paths) - 1
        if fault == "lost":
            return None
        if fault == "incomplete":
            reason = Reason(ReasonCode.INCOMPLETE_FRAME, "incomplete frame: packets were lost")
            return Frame(self._frame_counter, time.monotonic(), fault=reason)
        if not slot.is_frozen:
            slot.last_image_index, slot.last_noise_seed = image_index, time.monotonic_ns()
        frame = self._load_frame(self._image_paths[view_index][slot.last_image_index], self._frame_counter)
        if self.has_sensor_noise and frame.image is not None:
            return Frame(frame.counter, frame.arrival_time, _add_noise(frame.image, slot.last_noise_seed))
        return frame

    def _load_frame(self, path: Path, counter: int) -> Frame:
        if (image := self._image_cache.get(path)) is None:
            try:
                image = read_image(path)
            except ImageError as error:
                return Frame(counter, time.monotonic(), fault=Reason(ReasonCode.UNREADABLE_FILE, str(error)))
            if self._free_cache_bytes > 0:
                self._image_cache[path] = image
                self._free_cache_bytes -= image.nbytes
        return Frame(counter, time.monotonic(), image)


def _add_noise(image: np.ndarray, seed: int) -> np.ndarray:
    """Return a copy whose first pixels have their lowest bit flipped by the bits of `seed`."""
    noisy = image.copy()
    noisy.reshape(-1)[:NOISE_PIXEL_COUNT] ^= (seed >> np.arange(NOISE_PIXEL_COUNT) & 1).astype(image.dtype)
    return noisy
