"""Detects lens and lamp degradation, which hides small defects and so raises the apparent yield.

Parts vary, so no single frame raises an alarm. Degradation is a window of parts that are all worse
than nearly every part of the reference, which is fitted to a recipe's first passed parts and stored on disk.
"""

import logging
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import numpy as np

from linesvc.atomic_write import write_atomically
from linesvc.camera.image_quality import (
    GRID_COLUMNS,
    GRID_ROWS,
    FrameQuality,
    QualityReference,
    measure_frame_quality,
)
from linesvc.camera.npz_format import NpzFormat, NpzReadError
from linesvc.config.camera import OpticsConfig
from linesvc.reasons import Reason, ReasonCode

logger = logging.getLogger(__name__)

Severity = Literal["warn", "stop"]

FILE_FORMAT = NpzFormat(
    version=1,
    stored_keys={
        "lower_levels": "low",
        "upper_levels": "high",
        "local_contrast": "relief",
        "face_mask": "watched",
        "fault_message": "fault",
    },
)
REFERENCE_PART_COUNT = 64
WINDOW_PART_COUNTS: dict[Severity, int] = {"warn": 12, "stop": 16}
RELEARN_HINT = "If the image is correct, run `linesvc camera relearn`."

_file_writer = ThreadPoolExecutor(1)  # a disk write can outlast the supervisor's liveness timeout


def get_reference_path(data_directory: Path, setup_key: str) -> Path:
    return data_directory / "optics" / f"{setup_key}.npz"


class ImageQualityMonitor:
    """Compares recent parts with the reference. A fault is stored with it, to persist across restarts."""

    def __init__(self, limits: OpticsConfig, path: Path) -> None:
        self._limits, self._path = limits, path
        self._samples: deque[FrameQuality] = deque(maxlen=REFERENCE_PART_COUNT)
        self._candidates: dict[int, FrameQuality] = {}  # by frame id, until their inspection
        self._reference: QualityReference | None = None
        self._warning_message: str | None = None
        self._fault_message: str | None = None
        self._last_write: Future[bool] | None = None
        self._load_reference()

    @property
    def warning(self) -> Reason | None:
        """The reason for the `optics` alarm, while a `warn` limit is exceeded."""
        if not self._warning_message:
            return None
        return Reason(ReasonCode.OPTICS_WARNING, f"{self._warning_message}. {RELEARN_HINT}")

    @property
    def fault(self) -> Reason | None:
        """The reason to leave parts uninspected, while a `stop` limit is exceeded."""
        if not self._fault_message:
            return None
        return Reason(ReasonCode.OPTICS_FAULT, f"optics: {self._fault_message}")

    @property
    def has_reference(self) -> bool:
        return self._reference is not None

    def add_candidate(self, frame_id: int, image: np.ndarray) -> None:
        """Measure a frame for the reference. It counts only after `accept_candidate`."""
        self._candidates[frame_id] = measure_frame_quality(image)
        if len(self._candidates) > REFERENCE_PART_COUNT:
            del self._candidates[next(iter(self._candidates))]

    def accept_candidate(self, frame_id: int) -> None:
        if (sample := self._candidates.pop(frame_id, None)) and not self.has_reference:
            self._add_reference_sample(sample)

    def add_frame(self, image: np.ndarray) -> None:
        """Compare `image` with the reference. Until there is one, `image` enters it unchecked."""
        if self._reference is None:
            return self._add_reference_sample(measure_frame_quality(image))
        self._samples.append(measure_frame_quality(image))
        had_fault = bool(self._fault_message)
        message = self._detect_degradation("warn", image.shape)
        self._fault_message = message and self._detect_degradation("stop", image.shape)
        self._warning_message = message and message[0].upper() + message[1:]
        if had_fault != bool(self._fault_message):
            self._save_reference()

    def reset_if_reference_deleted(self) -> None:
        """Start fitting a new reference if `linesvc camera relearn` has deleted the file."""
        is_saved = self._last_write is None or (self._last_write.done() and self._last_write.result())
        if self._reference and is_saved and not self._path.exists():
            self._reference = self._warning_message = self._fault_message = None
            self._samples.clear()

    def _add_reference_sample(self, sample: FrameQuality) -> None:
        self._samples.append(sample)
        if len(self._samples) == REFERENCE_PART_COUNT:
            self._reference = QualityReference.fit(list(self._samples))
            self._save_reference()

    def _detect_degradation(self, severity: Severity, image_shape: tuple[int, ...]) -> str | None:
        """Return a message for the first limit of `severity` that the recent parts exceed."""
        assert self._reference
        reference, samples, window_size = self._reference, list(self._samples), WINDOW_PART_COUNTS[severity]
        if len(samples) < 2:
            return self._fault_message
        light_limit, sharpness_limit, spot_limit = (
            limits.warn if severity == "warn" else limits.stop
            for limits in (self._limits.light, self._limits.sharpness, self._limits.marks)
        )
        if len(samples) >= window_size or self._fault_message:
            levels = np.sort([sample.levels for sample in samples[-window_size:]], axis=0)
            losses = 1 - (levels[-2] + 1e-6) / (reference.lower_levels + 1e-6)  # tolerates one outlier
            if (light_loss := losses[1:].max()) > light_limit:
                return (
                    f"the light has fallen by {light_loss:.0%}, limit {light_limit:.0%}:"
                    " check the lamp and the lens"
                )
            if (ratio := (reference.upper_levels[1:] / levels[1, 1:]).min()) < 1 - light_limit:
                return (
                    f"the light has risen by {1 / ratio - 1:.0%}, limit {1 / (1 - light_limit) - 1:.0%}:"
                    " check the aperture, and for daylight"
                )
            if losses[0] > sharpness_limit:
                return (
                    f"the sharpness has fallen by {losses[0]:.0%}, limit {sharpness_limit:.0%}:"
                    " clean and focus the lens"
                )
        # Spots need twice the window, because a real defect can recur at one position for a few parts.
        if len(samples) >= 2 * window_size or self._fault_message:
            contrast_maps = [sample.local_contrast for sample in samples[-2 * window_size :]]
            spot_loss, (column, row) = reference.find_darkest_spot(contrast_maps)
            if spot_loss > spot_limit:
                x = (column + 0.5) * image_shape[1] / GRID_COLUMNS
                y = (row + 0.5) * image_shape[0] / GRID_ROWS
                return (
                    f"every part has a dark mark at x {x:.0f}, y {y:.0f}, {spot_loss:.0%} darker,"
                    f" limit {spot_limit:.0%}: clean the lens and its window"
                )
        return None

    def _load_reference(self) -> None:
        try:
            fields = FILE_FORMAT.read_fields(self._path)
        except NpzReadError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                logger.warning("cannot read %s (%s); fitting a new optics reference", self._path, error)
            return
        self._fault_message = str(fields.pop("fault_message")) or None
        self._warning_message = self._fault_message and f"Before the restart, {self._fault_message}"
        self._reference = QualityReference(**fields)

    def _save_reference(self) -> None:
        assert self._reference
        content = FILE_FORMAT.encode(fault_message=self._fault_message or "", **asdict(self._reference))
        self._last_write = _file_writer.submit(_write_reference, self._path, content)


def _write_reference(path: Path, content: bytes) -> bool:
    """Return whether the write succeeded."""
    try:
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        logger.warning("cannot write the optics reference %s: %s", path, error.strerror)
        return False
    return True
