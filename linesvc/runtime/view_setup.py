"""What a camera process holds for each of its views: settings, flat field and image quality monitor."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from linesvc.camera.assembly.base import PartFrame
from linesvc.camera.base import Camera, CameraSettingError, FrameError, NodeSettings
from linesvc.camera.flat_field import FlatField
from linesvc.camera.image_quality_monitor import ImageQualityMonitor, get_reference_path
from linesvc.config.camera import OpticsConfig
from linesvc.ipc_messages import CameraSetup
from linesvc.reasons import Reason


@dataclass
class ViewSetup:
    key: str = ""
    settings: NodeSettings = field(default_factory=list)
    calibration_path: Path | None = None
    quality_monitor: ImageQualityMonitor | None = None
    flat_field: FlatField | None = None  # with several views; the camera corrects a single one

    @classmethod
    def create(cls, setup: CameraSetup, optics: OpticsConfig, data_directory: Path) -> Self:
        calibration_path = Path(setup.calibration_path) if setup.calibration_path else None
        reference_path = get_reference_path(data_directory, setup.key)
        monitor = ImageQualityMonitor(optics, reference_path) if optics.enabled else None
        return cls(setup.key, setup.settings, calibration_path, monitor)

    @property
    def optics_fault(self) -> Reason | None:
        return self.quality_monitor.fault if self.quality_monitor else None

    @property
    def needs_reference(self) -> bool:
        return self.quality_monitor is not None and not self.quality_monitor.has_reference

    def apply_flat_field(self, part: PartFrame) -> PartFrame:
        if part.image is None or self.flat_field is None:
            return part
        try:
            return replace(part, image=self.flat_field.apply(part.image))
        except FrameError as error:
            return replace(part, image=None, fault=error.reason)

    def monitor_frame(self, generation: int, image: np.ndarray) -> None:
        if monitor := self.quality_monitor:
            monitor.add_frame(image) if monitor.has_reference else monitor.add_candidate(generation, image)


def check_common_settings(views: list[ViewSetup]) -> None:
    """Only a software trigger leaves time to change the settings between two views."""
    if any(view.settings not in ([], views[0].settings) for view in views):
        raise CameraSettingError(
            "the views' recipes have different camera settings, which needs trigger: software;"
            " otherwise program the camera's sequencer in its `settings`"
        )


def load_flat_fields(camera: Camera, views: list[ViewSetup], is_replay: bool) -> None:
    """Replayed images are already corrected."""
    if len(views) == 1:
        camera.set_flat_field(views[0].calibration_path)
    elif not is_replay:
        for view in views:
            view.flat_field = FlatField.load(view.calibration_path) if view.calibration_path else None
