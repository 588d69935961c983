"""The rules of dimensional inspection, and the calibration that converts pixels to mm."""

from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from linesvc.config.base import ConfigSection

MatrixRow = tuple[float, float, float]


class Calibre(ConfigSection):
    """A class of `length_mm`. A length on a shared boundary belongs to the class that is listed first."""

    min_mm: PositiveFloat
    max_mm: PositiveFloat

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.min_mm >= self.max_mm:
            raise ValueError(f"min_mm ({self.min_mm:g}) must be less than max_mm ({self.max_mm:g})")
        return self


class SizeRules(ConfigSection):
    nominal_mm: tuple[PositiveFloat, PositiveFloat] | None = None  # length and width, in either order
    tolerance_mm: PositiveFloat | None = None  # of the length and the width, either way
    straightness_mm: PositiveFloat | None = None  # maximum deviation of any side
    rectangularity_mm: PositiveFloat | None = None  # maximum deviation at any corner
    calibres: list[Calibre] = Field(default_factory=list, max_length=255)

    @property
    def needs_scale(self) -> bool:
        return bool(self.tolerance_mm or self.straightness_mm or self.rectangularity_mm or self.calibres)

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if (self.nominal_mm is None) != (self.tolerance_mm is None):
            raise ValueError("give both nominal_mm and tolerance_mm, or neither")
        for lower, upper in pairwise(sorted(self.calibres, key=lambda calibre: calibre.min_mm)):
            if upper.min_mm < lower.max_mm:
                raise ValueError(f"calibres overlap between {upper.min_mm:g} and {lower.max_mm:g} mm")
        return self


class PlaneCalibration(ConfigSection):
    """The map from pixels to mm on the plane of the part's face: lens correction, then a homography."""

    frame_width: PositiveInt  # in pixels; offsets from `centre` are divided by it
    centre: tuple[float, float]  # of the lens distortion, in pixels
    radial: tuple[float, float] = (0, 0)  # coefficients of the radius squared, and to the fourth power
    homography: tuple[MatrixRow, MatrixRow, MatrixRow]
    # Only x passes through a line-scan camera's lens. This is the perspective along its sensor.
    line_scan_tilt: float | None = None

    @property
    def mm_per_pixel(self) -> float:
        """The geometric mean of the two scales."""
        return float(np.sqrt(np.prod(self.axis_scales)))

    @property
    def axis_scales(self) -> tuple[float, float]:
        """The mm per pixel along x and y, at `centre`."""
        origin, *neighbours = self.map_to_plane(np.add(self.centre, [(0, 0), (1, 0), (0, 1)]))
        x_scale, y_scale = np.linalg.norm(neighbours - origin, axis=1).tolist()
        return x_scale, y_scale

    def map_to_plane(self, points: np.ndarray) -> np.ndarray:
        """Convert (x, y) points of any leading shape from pixels to mm."""
        matrix = np.array(self.homography)
        projected = self.correct_lens(points) @ matrix[:, :2].T + matrix[:, 2]
        return projected[..., :2] / projected[..., 2:]

    def correct_lens(self, points: np.ndarray) -> np.ndarray:
        """Return the undistorted offsets of `points` from `centre`, as fractions of `frame_width`."""
        offsets = (points - np.array(self.centre)) / self.frame_width
        optical = offsets if self.line_scan_tilt is None else offsets[..., :1]
        squared_radius = np.square(optical).sum(axis=-1, keepdims=True)
        optical *= 1 + squared_radius * (self.radial[0] + squared_radius * self.radial[1])
        if self.line_scan_tilt:
            optical /= 1 + self.line_scan_tilt * optical
        return offsets
