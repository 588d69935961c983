"""The dimensions of a part, as defined by ISO 10545-2."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linesvc.vision.outline import EDGE_SAMPLE_STEP, Outline, QuadOutline
from linesvc.vision.robust_fit import fit_subpixel_curve
from linesvc.vision.shape_template import AFFINE_TERM_COUNT, TemplateOutline, fit_displacement
from linesvc.vision.subpixel_edges import refine_edges

SAMPLES_PER_SIDE = 128
CORNER_CLEARANCE_PX = 6  # blur rounds a corner over this distance
MIN_VALID_FRACTION = 0.3  # of a side's samples

PointMap = Callable[[np.ndarray], np.ndarray]


class PartSize(NamedTuple):
    """In the unit of the plane that the edges were mapped to."""

    length: float
    width: float
    straightness: float  # the largest deviation of a side's centre from its chord
    rectangularity: float | None  # the largest deviation of a side's end from the normal to its neighbour


class QuadEdges(NamedTuple):
    """The four sides to a fraction of a pixel, each as a polynomial that chips and lugs do not move."""

    outline: QuadOutline
    corrections: np.ndarray  # 4 x 5: inward offsets from each side's parabola, from -1 to 1 along the side

    def measure_size(self, map_to_plane: PointMap = np.asarray, inset: float = 0.0) -> PartSize:
        """Measure between points that lie `inset`, in the unit of the plane, from the corners."""
        corners = map_to_plane(self.outline.corners)
        lengths = np.linalg.norm(corners[[1, 2, 3, 0]] - corners, axis=1)
        ends = np.maximum(1 - 2 * inset / lengths, 0.5)[:, None] * (-1, 0, 1)
        points, normals = _sample_sides(self.outline, ends)
        offsets = (ends[..., None] ** np.arange(5) * self.corrections[:, None]).sum(axis=2)
        starts, centres, stops = (map_to_plane(points + offsets[..., None] * normals) @ [1, 1j]).T
        chords = stops - starts
        directions = chords / np.abs(chords)
        # The distance of each side's start from the opposite side's end, along the normal of the former.
        spans = np.abs(((stops[[2, 3, 0, 1]] - starts) / directions).imag)
        width, length = sorted((spans[::2].mean(), spans[1::2].mean()))
        straightness = np.abs(((centres - starts) / directions).imag).max()
        rectangularity = np.abs((chords / directions[[[3, 0, 1, 2], [1, 2, 3, 0]]]).real).max()
        return PartSize(float(length), float(width), float(straightness), float(rectangularity))


class TemplateEdges(NamedTuple):
    """The outline of any other shape, refitted to a fraction of a pixel."""

    outline: TemplateOutline
    points: np.ndarray

    def measure_size(self, map_to_plane: PointMap = np.asarray, inset: float = 0.0) -> PartSize:
        """Return the sides of the bounding box, and the largest deviation from an affine template."""
        points, template = map_to_plane(self.points), self.outline.template
        affine = template.fit_affine(points)
        axes = affine[1:] / np.linalg.norm(affine[1:], axis=1, keepdims=True)
        extents = np.ptp(axes @ np.vstack([points, template.extrapolate_vertices(points)]).T, axis=1)
        width, length = sorted(extents.tolist())
        offsets = points - template.terms[:, :AFFINE_TERM_COUNT] @ affine
        deviation = np.abs((offsets * template.compute_normals(affine)).sum(axis=1)).max()
        return PartSize(length, width, float(deviation), None)


def fit_edges(image: np.ndarray, outline: Outline, min_contrast: float) -> QuadEdges | TemplateEdges | None:
    """Return None if too little of the edge is visible. `min_contrast` is in 8-bit levels."""
    if isinstance(outline, TemplateOutline):
        return _fit_template_edges(image, outline, min_contrast)
    assert isinstance(outline, QuadOutline)
    extents = 1 - 2 * CORNER_CLEARANCE_PX / outline.lengths
    positions = extents[:, None] * np.linspace(-1, 1, SAMPLES_PER_SIDE)
    points, normals = _sample_sides(outline, positions)
    offsets = refine_edges(image, points.reshape(-1, 2), normals.reshape(-1, 2), min_contrast).reshape(4, -1)
    is_valid = np.isfinite(offsets)
    for side, row, distances in zip(outline.sides, is_valid, _get_distances(outline, positions), strict=True):
        row &= ~side.is_hidden.take(np.rint(distances / EDGE_SAMPLE_STEP).astype(int), mode="clip")
    if is_valid.mean(axis=1).min() < MIN_VALID_FRACTION:
        return None
    sides = zip(positions, offsets, is_valid, strict=True)
    return QuadEdges(outline, np.array([fit_subpixel_curve(x[mask], y[mask]) for x, y, mask in sides]))


def _fit_template_edges(
    image: np.ndarray, outline: TemplateOutline, min_contrast: float
) -> TemplateEdges | None:
    edge, terms = outline.edge, outline.template.terms
    samples = np.arange(0, len(terms), len(terms) // (4 * SAMPLES_PER_SIDE) + 1)
    offsets = refine_edges(image, edge.points[samples], edge.normals[samples], min_contrast)
    is_valid = np.isfinite(offsets) & ~edge.is_hidden[samples]
    if is_valid.mean() < MIN_VALID_FRACTION:
        return None
    samples, offsets = samples[is_valid], offsets[is_valid]
    bias = np.median(offsets)
    displacement = fit_displacement(terms[samples], edge.normals[samples], offsets - bias, (2, 1, 0.6))
    return TemplateEdges(outline, edge.points + terms @ displacement + bias * edge.normals)


def _get_distances(outline: QuadOutline, positions: np.ndarray) -> np.ndarray:
    """Convert `positions`, a row per side from -1 to 1, to distances along the sides' tangents."""
    starts, stops = np.array(outline.side_ranges).T[..., None]
    return starts + (positions + 1) / 2 * (stops - starts)


def _sample_sides(outline: QuadOutline, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points on the parabolas at `positions`, and their inward normals."""
    distances = _get_distances(outline, positions)[..., None]
    origins, tangents, normals, coefficients = (
        np.array([getattr(side, name) for side in outline.sides])[:, None]
        for name in ("origin", "tangent", "inward_normal", "coefficients")
    )
    offsets = (coefficients[..., :1] * distances + coefficients[..., 1:2]) * distances + coefficients[..., 2:]
    return origins + distances * tangents + offsets * normals, normals.repeat(positions.shape[1], axis=1)
