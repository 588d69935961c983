"""The geometry of a part.

Points are (x, y), with pixel centres at integer coordinates. Sides are ordered clockwise from the top.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np

EDGE_SAMPLE_STEP = 2  # pixels between two measurements of an edge

Distance = TypeVar("Distance", float, np.ndarray)


def compute_border_margin(size: float) -> float:
    """Return the width of the band along the edge in which a part of `size` blurs into the background."""
    return 3 + size / 700


class EdgeProfile(NamedTuple):
    """Measurements around a whole outline, clockwise and about EDGE_SAMPLE_STEP apart."""

    points: np.ndarray  # on the fitted outline
    normals: np.ndarray  # inward
    depths: np.ndarray  # of the measured edge along the normal; 0 where it is hidden
    is_hidden: np.ndarray


class Outline(ABC):
    """An intact outline fitted to a part, and the deviation of the part's edge from it."""

    @property
    @abstractmethod
    def corners(self) -> np.ndarray:
        """The four corners of the rectified face. Top left is first."""

    @property
    @abstractmethod
    def vertices(self) -> np.ndarray:
        """The corners of the part itself."""

    @property
    @abstractmethod
    def edge(self) -> EdgeProfile: ...

    @property
    @abstractmethod
    def distortion(self) -> float:
        """The approximate error of the best affine map of the whole face, in pixels."""

    @property
    @abstractmethod
    def is_cut_off(self) -> bool: ...

    @abstractmethod
    def interpolate_points(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Map fractions of the part's width (`u`) and height (`v`) to the frame."""

    @abstractmethod
    def hide_samples(self, is_hidden: np.ndarray) -> Self:
        """Return a copy in which these samples of `edge` are hidden too."""

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.linalg.norm(self.corners[[1, 2, 3, 0]] - self.corners, axis=1)

    @property
    def size(self) -> tuple[float, float]:
        """Width and height."""
        top, right, bottom, left = self.lengths.tolist()
        return (top + bottom) / 2, (right + left) / 2

    @property
    def angle(self) -> float:
        """In degrees, clockwise on screen."""
        x, y = self.corners[1] - self.corners[0] + self.corners[2] - self.corners[3]
        return float(np.degrees(np.arctan2(y, x)))

    @property
    def max_depth(self) -> float:
        return float(self.edge.depths.max())

    def measure_margins(self, points: np.ndarray) -> tuple[float, float]:
        """Return the least distance of `points` from the edge, and from a vertex."""
        edge_margin, vertex_margin = (
            float(np.sqrt(np.square(points[:, None] - targets).sum(axis=2).min(initial=np.inf)))
            for targets in (self.edge.points, self.vertices)
        )
        return edge_margin, vertex_margin


@dataclass(frozen=True)
class OutlineSide:
    """A measured edge, and a parabola fitted to it, since a lens bends straight lines."""

    origin: np.ndarray
    tangent: np.ndarray  # unit vector
    coefficients: np.ndarray  # of the inward offset, as a polynomial of the distance along the tangent
    offsets: np.ndarray  # measured every EDGE_SAMPLE_STEP pixels
    at_frame_border: np.ndarray  # True where the frame ends, not the part
    is_hidden: np.ndarray  # True where the edge is not visible, at the frame's border too

    @cached_property
    def inward_normal(self) -> np.ndarray:
        return np.array([-self.tangent[1], self.tangent[0]])

    def compute_offset(self, distance: Distance) -> Distance:
        quadratic, linear, constant = self.coefficients.tolist()
        return (quadratic * distance + linear) * distance + constant

    def compute_point(self, distance: np.ndarray) -> np.ndarray:
        distance = np.asarray(distance)[..., None]
        return self.origin + distance * self.tangent + self.compute_offset(distance) * self.inward_normal

    def snap_point(self, point: complex) -> complex:
        """Move `point`, x + yj, along the normal onto the parabola."""
        origin, tangent = complex(*self.origin.tolist()), complex(*self.tangent.tolist())
        distance = ((point - origin) / tangent).real
        return origin + tangent * complex(distance, self.compute_offset(distance))

    def project_point(self, point: np.ndarray) -> float:
        """Return the distance of `point` along the tangent."""
        return float((point - self.origin) @ self.tangent)


@dataclass(frozen=True)
class QuadOutline(Outline):
    sides: list[OutlineSide]

    @cached_property
    def corners(self) -> np.ndarray:
        """The intersections of the fitted sides, which a broken corner does not move. Top left is first."""
        corners = []
        for previous, side in zip(self.sides[-1:] + self.sides[:-1], self.sides, strict=True):
            corner = complex(*side.origin)
            for _ in range(3):
                corner = side.snap_point(previous.snap_point(corner))
            corners.append((corner.real, corner.imag))
        return np.array(corners)

    @property
    def distortion(self) -> float:
        sagittas = np.abs([side.coefficients[0] for side in self.sides]) * self.lengths**2 / 4
        a, b, c, d = self.corners
        return float(3 * sagittas.max() + np.linalg.norm(a - b + c - d) / 4)

    @property
    def is_cut_off(self) -> bool:
        sides = zip(self.sides, self._sample_indices, strict=True)
        return any(np.count_nonzero(side.at_frame_border[samples]) > 3 for side, samples in sides)

    @property
    def vertices(self) -> np.ndarray:
        return self.corners

    @cached_property
    def edge(self) -> EdgeProfile:
        segments = []
        for index, side in enumerate(self.sides):
            bisector = side.inward_normal + self.sides[index - 1].inward_normal
            segments.append((self.corners[index, None], bisector[None], np.zeros(1), np.ones(1, bool)))
            samples = self._sample_indices[index]
            points = side.compute_point(EDGE_SAMPLE_STEP * samples)
            normals = np.broadcast_to(side.inward_normal, points.shape)
            segments.append((points, normals, self.compute_chip_depths(index), side.is_hidden[samples]))
        return EdgeProfile(*map(np.concatenate, zip(*segments, strict=True)))

    @property
    def max_depth(self) -> float:
        return max(float(self.compute_chip_depths(index).max(initial=0)) for index in range(4))

    def compute_chip_depths(self, side_index: int) -> np.ndarray:
        """Return the edge's inward deviation in pixels, every EDGE_SAMPLE_STEP from corner to corner."""
        return self._chip_depths[side_index]

    def hide_samples(self, is_hidden: np.ndarray) -> Self:
        sides, start = [], 1  # a corner precedes each side in `edge`
        for side, samples in zip(self.sides, self._sample_indices, strict=True):
            sides.append(replace(side, is_hidden=side.is_hidden.copy()))
            sides[-1].is_hidden[samples] |= is_hidden[start : start + len(samples)]
            start += len(samples) + 1
        return replace(self, sides=sides)

    def interpolate_points(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """A Coons patch."""
        top, right, bottom, left = (
            self._interpolate_side(index, fraction) for index, fraction in enumerate((u, v, 1 - u, 1 - v))
        )
        u, v = u[..., None], v[..., None]
        a, b, c, d = self.corners
        bilinear = (1 - v) * ((1 - u) * a + u * b) + v * ((1 - u) * d + u * c)
        return (1 - v) * top + v * bottom + (1 - u) * left + u * right - bilinear

    @cached_property
    def side_ranges(self) -> list[tuple[float, float]]:
        """The distances of each side's two corners along its tangent."""
        return [
            (side.project_point(self.corners[index]), side.project_point(self.corners[(index + 1) % 4]))
            for index, side in enumerate(self.sides)
        ]

    @cached_property
    def _chip_depths(self) -> list[np.ndarray]:
        return [
            (side.offsets[samples] - side.compute_offset(EDGE_SAMPLE_STEP * samples))
            * ~side.is_hidden[samples]
            for side, samples in zip(self.sides, self._sample_indices, strict=True)
        ]

    @cached_property
    def _sample_indices(self) -> list[np.ndarray]:
        """The samples of each side that lie between its corners."""
        return [
            np.arange(
                max(math.floor(start / EDGE_SAMPLE_STEP) + 2, 0),
                min(math.ceil(end / EDGE_SAMPLE_STEP) - 1, len(side.offsets)),
            )
            for side, (start, end) in zip(self.sides, self.side_ranges, strict=True)
        ]

    def _interpolate_side(self, index: int, fraction: np.ndarray) -> np.ndarray:
        start, end = self.side_ranges[index]
        return self.sides[index].compute_point(start + fraction * (end - start))
