"""The outline of a part of any shape: a learnt contour, aligned with the edges in the frame."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import cv2
import numpy as np

from linesvc.vision.background_map import Background
from linesvc.vision.contour_fit import get_search_range, is_at_frame_border
from linesvc.vision.outline import EDGE_SAMPLE_STEP, EdgeProfile, Outline, compute_border_margin

ALIGNMENT_SAMPLE_COUNT = 256
INLIER_TOLERANCE_PX = 2.0
MIN_VERTEX_ANGLE_DEG = 25
AFFINE_TERM_COUNT, QUADRATIC_TERM_COUNT = 3, 6
_ANGLES = np.radians(np.arange(360))
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])


class FaceLayout(NamedTuple):
    mask: np.ndarray  # uint8, 1 on the part
    outside_indices: np.ndarray  # flat
    source_indices: np.ndarray  # of the mirror image of each

    def mirror_outward(self, face: np.ndarray) -> None:
        """Replace the background in `face`, in place, so that no filter responds to the part's edge."""
        pixels = face.reshape(self.mask.size, -1).view(f"V{face.strides[1]}")[:, 0]
        pixels.put(self.outside_indices, pixels.take(self.source_indices))


@dataclass(frozen=True, eq=False)
class ShapeTemplate:
    type_key: ClassVar[str] = "shape_template"
    schema_version: ClassVar[int] = 1

    points: np.ndarray  # clockwise, EDGE_SAMPLE_STEP apart, in pixels from the centre of their bounding box

    @classmethod
    def from_contour(cls, contour: np.ndarray, sigma: float) -> Self:
        """Smooth `contour` over `sigma` pixels, and rotate it upright by the smallest angle."""
        if cv2.contourArea(contour.astype(np.float32), oriented=True) < 0:
            contour = contour[::-1]
        points = _resample_contour(_smooth_contour(_resample_contour(contour), sigma / EDGE_SAMPLE_STEP))
        angles = np.radians(np.arange(-45, 45, 0.05))
        hull = cv2.convexHull(points.astype(np.float32))[:, 0]
        rotated = (hull @ [1, 1j])[:, None] * np.exp(-1j * angles)
        diagonals = np.sqrt(np.ptp(rotated.real, axis=0) * np.ptp(rotated.imag, axis=0))
        points = points @ _make_rotation(_select_angle(angles, diagonals, 0.005 * diagonals.min())).T
        return cls(points - (points.min(axis=0) + points.max(axis=0)) / 2)

    @cached_property
    def size(self) -> np.ndarray:
        """Width and height."""
        return np.ptp(self.points, axis=0)

    @cached_property
    def terms(self) -> np.ndarray:
        return _compute_terms(self.points / self.size)

    @cached_property
    def tangents(self) -> np.ndarray:
        smooth = _smooth_contour(self.points, 2)
        return np.roll(smooth, -1, axis=0) - np.roll(smooth, 1, axis=0)

    @cached_property
    def vertex_indices(self) -> np.ndarray:
        """The convex corners."""
        directions = self.tangents @ [1, 1j]
        turns = np.degrees(np.angle(np.roll(directions, -4) / np.roll(directions, 4)))
        is_peak = (turns >= np.roll(turns, 1)) & (turns > np.roll(turns, -1))
        return np.flatnonzero(is_peak & (turns > MIN_VERTEX_ANGLE_DEG))

    @cached_property
    def hull(self) -> "_Hull":
        return _Hull.from_points(self.points)

    @cached_property
    def border_margin(self) -> float:
        return compute_border_margin(float(self.size.max()))

    @cached_property
    def face(self) -> FaceLayout:
        margin = self.border_margin
        columns, rows = np.maximum(1, np.rint(self.size - 2 * margin)).astype(int)
        padding = int(margin) + 3
        scaled = (self.points / self.size + 0.5) * (columns + 2 * margin, rows + 2 * margin)
        padded = np.zeros((rows + 2 * padding, columns + 2 * padding), np.uint8)
        cv2.fillPoly(padded, [np.rint(scaled - 0.5 - margin + padding).astype(np.int32)], 1)
        depths = cv2.distanceTransform(padded, cv2.DIST_L2, 5)[padding:-padding, padding:-padding]
        is_outside = depths <= margin + 1
        _, labels = cv2.distanceTransformWithLabels(
            is_outside.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        outside = np.flatnonzero(is_outside)
        nearest = np.flatnonzero(~is_outside)[labels.ravel()[outside].astype(int) - 1]
        y, x = 2 * np.array(np.divmod(nearest, columns)) - np.divmod(outside, columns)
        mirrored = np.ravel_multi_index((y, x), (rows, columns), mode="clip")
        sources = np.where(is_outside.flat[mirrored], nearest, mirrored)
        return FaceLayout((~is_outside).view(np.uint8), outside, sources)

    def fit_outline(
        self, image: np.ndarray, blob: np.ndarray, stride: int, background: Background, can_bend: bool = True
    ) -> "TemplateOutline":
        """Align the template with thumbnail contour `blob`, then with the edges in `image`.

        With `can_bend`, the map is quadratic, so that lens distortion is no chip.
        """
        margin, depth = get_search_range(self.size.min(), stride)
        coefficients = self._align_hull(_Hull.from_points(stride * blob[:, 0]), stride)
        subsample = slice(None, None, len(self.points) // ALIGNMENT_SAMPLE_COUNT + 1)
        for term_count, tolerances, samples in (
            (AFFINE_TERM_COUNT, (4 * stride + 8, 2 * stride + 4, stride + 2), subsample),
            (QUADRATIC_TERM_COUNT if can_bend else AFFINE_TERM_COUNT, (6, 3, 2), slice(None)),
        ):
            terms = self.terms[samples]
            points, normals = terms @ coefficients, self.compute_normals(coefficients, samples)
            depths = background.trace_rays(image, points - margin * normals, normals, depth) - margin
            edge_points = points + depths[:, None] * normals
            at_frame_border = is_at_frame_border(image, edge_points - normals)
            is_hidden = at_frame_border | background.is_ambiguous(points)
            used = np.flatnonzero(~is_hidden)[:: len(terms) // ALIGNMENT_SAMPLE_COUNT + 1]
            coefficients[:term_count] += fit_displacement(
                terms[used, :term_count], normals[used], depths[used], tolerances
            )
        points = self.terms @ coefficients
        depths = np.where(is_hidden, 0, ((edge_points - points) * normals).sum(axis=1))
        return TemplateOutline(
            self, coefficients, EdgeProfile(points, normals, depths, is_hidden), int(at_frame_border.sum())
        )

    def fit_affine(self, points: np.ndarray) -> np.ndarray:
        """Return the coefficients of the affine map that best takes the template's points to `points`."""
        return self._affine_inverse @ points

    def extrapolate_vertices(self, points: np.ndarray) -> np.ndarray:
        """Return the vertices of `points`, a mapped template, without the blur that rounds them."""
        indices = self.vertex_indices[:, None] + (-14, -5, 14, 5)
        far, near, other_far, other_near = (points @ [1, 1j]).take(indices, mode="wrap").T
        first, second = near - far, other_near - other_far
        is_sharp = np.abs(np.sin(np.angle(first / second))) > 0.4
        steps = ((other_near - near) / second).imag[is_sharp] / (first / second).imag[is_sharp]
        vertices = near[is_sharp] + steps.clip(0, 1.5) * first[is_sharp]
        return np.stack([vertices.real, vertices.imag], axis=1)

    def compute_normals(self, coefficients: np.ndarray, samples: slice = slice(None)) -> np.ndarray:
        """Return the inward normals under the affine terms of `coefficients`."""
        x, y = (self.tangents[samples] / self.size @ coefficients[1:3]).T
        return np.stack([-y, x], axis=1) / np.hypot(x, y)[:, None]

    @cached_property
    def _affine_inverse(self) -> np.ndarray:
        return np.linalg.pinv(self.terms[:, :AFFINE_TERM_COUNT])

    def _align_hull(self, hull: "_Hull", stride: int) -> np.ndarray:
        """Return the coefficients of the similarity transform that maps the template's hull onto `hull`."""
        scale = np.sqrt(hull.area / self.hull.area)
        expected = scale * self.hull.support_spectrum
        correlation = np.fft.irfft(hull.support_spectrum * expected.conj())
        energy = np.square(np.fft.irfft(hull.support_spectrum)) + np.square(np.fft.irfft(expected))
        errors = np.sqrt(np.maximum(energy.sum() - 2 * correlation, 0) / len(_ANGLES))
        rotation = scale * _make_rotation(_select_angle(_ANGLES - np.pi, np.roll(errors, 180), 0.35 * stride))
        coefficients = np.zeros((QUADRATIC_TERM_COUNT, 2))
        coefficients[0] = hull.centroid - self.hull.centroid @ rotation
        coefficients[1:3] = self.size[:, None] * rotation
        return coefficients


@dataclass(frozen=True)
class TemplateOutline(Outline):
    template: ShapeTemplate
    coefficients: np.ndarray  # 6 x 2: the frame's x and y as quadratics of the template's
    profile: EdgeProfile
    frame_border_count: int  # samples at which the frame ends, not the part

    @cached_property
    def corners(self) -> np.ndarray:
        box = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
        affine = self.template.fit_affine(self.profile.points)
        return affine[0] + box @ affine[1:]

    @property
    def vertices(self) -> np.ndarray:
        return self.profile.points[self.template.vertex_indices]

    @property
    def edge(self) -> EdgeProfile:
        return self.profile

    @property
    def distortion(self) -> float:
        return float(np.abs(self.coefficients[AFFINE_TERM_COUNT:]).sum(axis=0).max() / 2)

    @property
    def is_cut_off(self) -> bool:
        return self.frame_border_count > 3

    @property
    def inlier_fraction(self) -> float:
        """Of the samples, those that are visible and on the fitted outline."""
        return float(np.mean((np.abs(self.profile.depths) < INLIER_TOLERANCE_PX) & ~self.profile.is_hidden))

    def interpolate_points(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return _compute_terms(np.stack([u, v], axis=-1) - 0.5) @ self.coefficients

    def hide_samples(self, is_hidden: np.ndarray) -> Self:
        depths, is_hidden = np.where(is_hidden, 0, self.profile.depths), is_hidden | self.profile.is_hidden
        return replace(self, profile=self.profile._replace(depths=depths, is_hidden=is_hidden))


class _Hull(NamedTuple):
    area: float
    centroid: np.ndarray
    support_spectrum: np.ndarray  # of the extent per direction, without the terms of size and position

    @classmethod
    def from_points(cls, points: np.ndarray) -> "_Hull":
        hull = cv2.convexHull(points.astype(np.float32))[:, 0]
        moments = cv2.moments(hull)
        spectrum = np.fft.rfft((hull @ _DIRECTIONS).max(axis=0))
        spectrum[:2] = 0
        return cls(moments["m00"], np.array([moments["m10"], moments["m01"]]) / moments["m00"], spectrum)


def fit_displacement(
    terms: np.ndarray, normals: np.ndarray, depths: np.ndarray, tolerances: tuple[float, ...]
) -> np.ndarray:
    """Return the coefficients of `terms` that move points by `depths` along their `normals`.

    Each of `tolerances` is an iteration with Tukey's weights. A small ridge term fixes a circle's rotation.
    """
    design = (terms[:, :, None] * normals[:, None, :]).reshape(len(terms), 2 * terms.shape[1])
    ridge = 1e-4 * (len(terms) + 1) * np.eye(design.shape[1])
    residuals = depths - (np.median(depths) if len(depths) else 0)
    for tolerance in tolerances:
        weighted = design.T * np.square(np.maximum(1 - np.square(residuals / tolerance), 0))
        solution = np.linalg.solve(weighted @ design + ridge, weighted @ depths)
        residuals = depths - design @ solution
    return solution.reshape(-1, 2)


def _compute_terms(points: np.ndarray) -> np.ndarray:
    x, y = points[..., 0], points[..., 1]
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)


def _make_rotation(angle_rad: float) -> np.ndarray:
    """Return the matrix that rotates a row vector by `angle_rad`, clockwise on screen."""
    return np.array([[np.cos(angle_rad), np.sin(angle_rad)], [-np.sin(angle_rad), np.cos(angle_rad)]])


def _select_angle(angles: np.ndarray, costs: np.ndarray, tolerance: float) -> float:
    """Return the smallest of the angles that minimise `costs`: a symmetric shape has several."""
    if np.ptp(costs) < 2 * tolerance:  # a circle
        return 0.0
    is_candidate = costs <= costs.min() + tolerance
    basins = np.cumsum(~is_candidate)
    basin = basins[np.where(is_candidate, np.abs(angles), np.inf).argmin()]
    return float(angles[np.where(is_candidate & (basins == basin), costs, np.inf).argmin()])


def _resample_contour(points: np.ndarray) -> np.ndarray:
    closed = np.vstack([points, points[:1]])
    distances = np.r_[0, np.linalg.norm(np.diff(closed, axis=0), axis=1).cumsum()]
    positions = np.linspace(0, distances[-1], round(distances[-1] / EDGE_SAMPLE_STEP), endpoint=False)
    return np.stack([np.interp(positions, distances, coordinates) for coordinates in closed.T], axis=1)


def _smooth_contour(points: np.ndarray, sigma: float) -> np.ndarray:
    gain = np.exp(-2 * np.square(np.pi * sigma * np.fft.rfftfreq(len(points))))
    return np.fft.irfft(np.fft.rfft(points, axis=0) * gain[:, None], len(points), axis=0)
