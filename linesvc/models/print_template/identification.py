"""Coarse-to-fine search for the references that a part shows, each with its rotation and affine alignment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import cv2
import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view

from linesvc.models.print_template.affine import create_rotation, create_scaling, get_centre
from linesvc.models.print_template.planes import LOG_OFFSET, build_pyramid, get_quadratic_basis
from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.contour_fit import get_full_scale

BASE_STEP = 4  # pixels between the samples of level 0
MAX_DESCRIPTOR_SIZE = 56  # the geometric mean of its sides, in samples
MIN_LEVEL_CONTRAST = 0.2  # of the strongest level; a level under it does not resolve a periodic decor
MAX_SIZE_DIFFERENCE = 0.15  # log ratio of a part's side to a reference's
MAX_ALIGNED_POINTS = 2000  # per level
MAX_CANDIDATE_COUNT = 8  # per search
MIN_SIMILARITY = 0.25  # of descriptors; it only spares the alignment of hopeless candidates
MIN_DETAIL_SCALE = 0.004  # nepers; weaker detail is not amplified
CERTAIN_CORRELATION = 0.6  # after alignment; unrelated prints stay under it
AMBIGUITY_RATIO = 0.8  # a candidate within this ratio of the best one is kept
# The maximum shift in descriptor samples, and the angles. The wide search runs only if the narrow one fails.
SEARCHES = ((1, (0,)), (3, (0, -3, 3, -6, 6)))


@dataclass(frozen=True, eq=False)
class ImagePyramid:
    """Band-passed levels of log luma, from the finest that is aligned to the one of the descriptor."""

    type_key: ClassVar[str] = "print_pyramid"
    schema_version: ClassVar[int] = 1

    levels: list[np.ndarray]
    top_level: int  # level n has a step of BASE_STEP * 2**n
    origin: float  # both coordinates of the first sample
    shape: tuple[int, int]  # of the face, in pixels
    descriptor: np.ndarray  # the centre of the top level, with unit norm

    @classmethod
    def from_base(
        cls, base: np.ndarray, origin: float, shape: tuple[int, int], top_level: int
    ) -> "ImagePyramid":
        levels = build_pyramid(_remove_shading(base), top_level + 1)[min(top_level, 1) :]
        levels = [_apply_band_pass(level) for level in levels]
        top = levels[-1]
        crop = min(1, MAX_DESCRIPTOR_SIZE / np.sqrt(top.size))
        rows, columns = (int(side * (1 - crop) / 2) for side in top.shape)
        descriptor = top[rows : len(top) - rows, columns : top.shape[1] - columns]
        return cls(
            levels, top_level, origin, shape, descriptor / (np.linalg.norm(descriptor) + np.float32(1e-9))
        )

    @classmethod
    def from_part(cls, part: PartImage, top_level: int) -> "ImagePyramid":
        return cls.from_base(part.get_cached(compute_base_level), 0.5, part.grey.shape, top_level)

    @property
    def centre(self) -> np.ndarray:
        return get_centre(self.shape) + self.origin - 0.5

    def get_level_transform(self, depth: int) -> np.ndarray:
        """Return the transform from the indices of the level `depth` under the top to positions."""
        return create_scaling(BASE_STEP * 2 ** (self.top_level - depth), self.origin)


class FaceMatch(NamedTuple):
    reference_index: int
    quarter_turns: int  # of the part from the reference, clockwise on screen
    transform: np.ndarray  # from the reference's coordinates to face coordinates
    correlation: float


def compute_base_level(part: PartImage) -> np.ndarray:
    """Return the face's log luma at BASE_STEP. The first sample lies at (0.5, 0.5)."""
    rows, columns = (side // 2 for side in part.grey.shape)
    half = cv2.resize(part.grey[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
    return np.log(cv2.pyrDown(half) * np.float32(1 / get_full_scale(half)) + np.float32(LOG_OFFSET))


def select_top_level(part: PartImage) -> int:
    """Return the finest level that fits a descriptor, or a finer one if that does not resolve the print."""
    base = _remove_shading(part.get_cached(compute_base_level))
    level_count = 1 + max(0, int(np.ceil(np.log2(np.sqrt(base.size) / MAX_DESCRIPTOR_SIZE))))
    contrasts = np.array(
        [
            np.median(np.abs(cv2.GaussianBlur(level, (0, 0), 0.7) - cv2.GaussianBlur(level, (0, 0), 2.5)))
            for level in build_pyramid(base, level_count)
        ]
    )
    return int(np.flatnonzero(contrasts >= MIN_LEVEL_CONTRAST * contrasts.max())[-1])


def list_quarter_turns(shape: tuple[int, ...], reference_shape: tuple[int, ...]) -> list[int]:
    """Return the rotations that give `reference_shape` about the sides of `shape`."""
    return [
        turns
        for turns, sides in enumerate([reference_shape, reference_shape[::-1]] * 2)
        if all(abs(math.log(a / b)) <= MAX_SIZE_DIFFERENCE for a, b in zip(shape, sides, strict=True))
    ]


def find_matches(
    query: ImagePyramid, references: Sequence[ImagePyramid], min_correlation: float = CERTAIN_CORRELATION
) -> list[FaceMatch]:
    """Return the best match first, then any that are about as good. `references` must be of one shape."""
    if not references:
        return []
    descriptors = np.stack([reference.descriptor.ravel() for reference in references])
    matches: dict[tuple[int, int], FaceMatch] = {}
    certain_similarity = 0.0
    for max_shift, angles in SEARCHES:
        for candidate in _rank_candidates(query, references[0], descriptors, max_shift, angles):
            if candidate.correlation < AMBIGUITY_RATIO * certain_similarity:
                break
            match = _align_candidate(query, references[candidate.reference_index], candidate)
            key = match.reference_index, match.quarter_turns
            if match.correlation >= (matches[key].correlation if key in matches else min_correlation):
                matches[key] = match
            if match.correlation >= CERTAIN_CORRELATION:
                certain_similarity = max(certain_similarity, candidate.correlation)
        if certain_similarity:
            break
    ranked = sorted(matches.values(), key=lambda match: -match.correlation)
    return [match for match in ranked if match.correlation > AMBIGUITY_RATIO * ranked[0].correlation]


def _remove_shading(plane: np.ndarray) -> np.ndarray:
    rows, columns = map(get_quadratic_basis, plane.shape)
    return plane - rows @ (rows.T @ plane @ columns / plane.size) @ columns.T


def _apply_band_pass(level: np.ndarray) -> np.ndarray:
    """The result is compressed, so that one strong defect cannot dominate a correlation."""
    detail = cv2.GaussianBlur(level, (5, 5), 0.7) - cv2.GaussianBlur(level, (13, 13), 2.5)
    magnitude = np.abs(detail)
    sample = np.sort(magnitude.ravel()[:: magnitude.size // 1000 * 2 + 1])
    return detail / (magnitude + max(2 * sample[len(sample) * 3 // 4], np.float32(MIN_DETAIL_SCALE)))


def _rank_candidates(
    query: ImagePyramid,
    reference: ImagePyramid,
    descriptors: np.ndarray,
    max_shift: int,
    angles: tuple[int, ...],
) -> list[FaceMatch]:
    """Return the best shift and angle of the most similar references and quarter turns."""
    shape = reference.descriptor.shape
    margins = np.subtract(reference.levels[-1].shape, shape)[::-1] / 2
    to_reference = reference.get_level_transform(0) @ create_scaling(1, margins - max_shift)
    to_query_level = np.linalg.inv(query.get_level_transform(0))
    size = shape[1] + 2 * max_shift, shape[0] + 2 * max_shift
    candidates = []
    for quarter_turns in list_quarter_turns(query.shape, reference.shape):
        rotations = [create_rotation(90 * quarter_turns + a, reference.centre, query.centre) for a in angles]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        views = np.stack(
            [
                cv2.warpAffine(
                    query.levels[-1], (to_query_level @ rotation @ to_reference)[:2], size, flags=flags
                )
                for rotation in rotations
            ]
        )
        windows = sliding_window_view(views, shape, axis=(1, 2)).reshape(-1, descriptors.shape[1])
        norms = np.sqrt(np.einsum("ij,ij->i", windows, windows)) + np.float32(1e-9)
        similarities = windows @ descriptors.T / norms[:, None]
        maxima = similarities.max(axis=0)
        for index in np.flatnonzero(maxima >= MIN_SIMILARITY).tolist():
            best = int(similarities[:, index].argmax())
            candidates.append((float(similarities[best, index]), int(index), quarter_turns, rotations, best))
    candidates.sort(key=lambda candidate: -candidate[0])
    matches = []
    for similarity, index, quarter_turns, rotations, best in candidates[:MAX_CANDIDATE_COUNT]:
        angle_index, row, column = np.unravel_index(best, (len(angles), 2 * max_shift + 1, 2 * max_shift + 1))
        shift = create_scaling(1, to_reference[0, 0] * (np.array([column, row]) - max_shift))
        matches.append(FaceMatch(index, quarter_turns, rotations[angle_index] @ shift, similarity))
    return matches


def _align_candidate(query: ImagePyramid, reference: ImagePyramid, candidate: FaceMatch) -> FaceMatch:
    """The correlation is the highest under the top level, where chance and noise both matter least."""
    transform, correlations = candidate.transform, []
    top_extent = reference.descriptor.size**0.5 / reference.levels[-1].size ** 0.5
    # From the centre outward, where a small rotation would shift a periodic decor by a whole period.
    extents = [extent for extent in top_extent * 2.0 ** np.arange(-1, 8) if extent < 0.9 and top_extent < 1]
    for depth, extent in [*((0, e) for e in extents), *((d, 1.0) for d in range(len(reference.levels)))]:
        to_face, to_reference = query.get_level_transform(depth), reference.get_level_transform(depth)
        level_transform = np.linalg.solve(to_face, transform @ to_reference)
        template = np.array(reference.levels[-1 - depth])  # writable, so that the kernel compiles once
        correlation = _refine_affine(query.levels[-1 - depth], template, level_transform, extent)
        transform = to_face @ level_transform @ np.linalg.inv(to_reference)
        if correlation < MIN_SIMILARITY and depth == 0:
            return candidate._replace(correlation=correlation)
        correlations.append(correlation)
    is_plausible = np.abs(np.log(np.linalg.svd(transform[:2, :2])[1] + 1e-9)).max() < MAX_SIZE_DIFFERENCE
    correlation = max(correlations[len(extents) + 1 :] or correlations[-1:]) if is_plausible else 0.0
    return candidate._replace(transform=transform, correlation=correlation)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _refine_affine(image: np.ndarray, template: np.ndarray, transform: np.ndarray, extent: float) -> float:
    """Refine `transform` in place by Gauss-Newton, on the central `extent`. Return the correlation."""
    height, width = template.shape
    top, left = int(height * (1 - extent) / 2), int(width * (1 - extent) / 2)
    stride = int(extent * np.sqrt(height * width / MAX_ALIGNED_POINTS)) + 1
    centre_x, centre_y, radius = width / 2, height / 2, extent * max(height, width) / 2
    terms = np.empty((8, (height // stride + 1) * (width // stride + 1)), np.float32)
    moments = np.zeros((8, 8))
    for _ in range(12):
        count = 0
        for row in range(top, height - top, stride):
            for column in range(left + row // stride % stride, width - left, stride):
                x = transform[0, 0] * column + transform[0, 1] * row + transform[0, 2]
                y = transform[1, 0] * column + transform[1, 1] * row + transform[1, 2]
                if not (0 <= x < image.shape[1] - 1 and 0 <= y < image.shape[0] - 1):
                    continue
                i, j = int(y), int(x)
                upper_slope, lower_slope = (
                    image[i, j + 1] - image[i, j],
                    image[i + 1, j + 1] - image[i + 1, j],
                )
                upper, lower = image[i, j] + (x - j) * upper_slope, image[i + 1, j] + (x - j) * lower_slope
                dx, dy = upper_slope + (y - i) * (lower_slope - upper_slope), lower - upper
                u, v = (column - centre_x) / radius, (row - centre_y) / radius
                terms[0, count], terms[1, count], terms[2, count] = dx * u, dx * v, dx
                terms[3, count], terms[4, count], terms[5, count] = dy * u, dy * v, dy
                terms[6, count], terms[7, count] = upper + (y - i) * dy, template[row, column]
                count += 1
        for a in range(8):
            for b in range(a + 1):
                first, second, total = terms[a], terms[b], np.float32(0)
                for index in range(count):
                    total += first[index] * second[index]
                moments[a, b] = moments[b, a] = total
        step = _solve_step(moments)
        for axis in range(2):
            u, v = step[3 * axis] / radius, step[3 * axis + 1] / radius
            transform[axis, 0] += u
            transform[axis, 1] += v
            transform[axis, 2] += step[3 * axis + 2] - u * centre_x - v * centre_y
        if np.abs(step).max() < 0.05:
            break
    return moments[6, 7] / np.sqrt(moments[6, 6] * moments[7, 7] + 1e-12)


@njit(fastmath=True, error_model="numpy")
def _solve_step(moments: np.ndarray) -> np.ndarray:
    """Solve the damped normal equations by Gauss-Seidel; they are nearly diagonal."""
    gain = np.sqrt(moments[6, 6] / (moments[7, 7] + 1e-12))
    damping, step = 1e-3 * (moments[2, 2] + moments[5, 5]) + 1e-9, np.zeros(6)
    for _ in range(20):
        for a in range(6):
            mismatch = gain * moments[a, 7] - moments[a, 6] - damping * step[a]
            for b in range(6):
                mismatch -= moments[a, b] * step[b]
            step[a] += mismatch / (moments[a, a] + damping)
    return step
