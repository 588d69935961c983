"""Conversion of responses in print coordinates to score maps on a part's grid of cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

import cv2
import numpy as np
from numba import njit

from linesvc.models.print_template.affine import create_scaling
from linesvc.models.print_template.kinds import PrintDefectKind
from linesvc.models.print_template.naming import is_periodic_profile
from linesvc.models.print_template.photometry import TemplateResidual
from linesvc.models.print_template.responses import (
    FilterResponse,
    FilterSupport,
    compute_responses,
    get_band_layout,
)
from linesvc.models.print_template.template import TemplatePlacement
from linesvc.postprocessing.defect_classifier import DefectKind
from linesvc.postprocessing.score_map import ScoreMap, ScoreMapSpec
from linesvc.vision.surface import CELL_SIZE, Surface

# A score is log(hypot(z, NOISE_Z)): proportional among defects, and nearly constant within the noise.
NOISE_Z = 2.0
MIN_SCATTERED_Z = 2.5  # of a profile, or of a response finer than a cell
MAX_LOCAL_STEP = CELL_SIZE  # a coarser response does not outline a defect

UNKNOWN_FACE_MAP = ScoreMapSpec("print_unknown", PrintDefectKind.UNKNOWN_FACE, score_offset=5, min_scale=0.01)
# Its small scale lets it outscore the local maps, which banding raises too.
BANDING_MAP = ScoreMapSpec(
    "print_banding", DefectKind.BANDING, min_score=float(np.log(5)), score_offset=0, min_scale=0.03
)
DEVIATION_MAPS = [
    ScoreMapSpec("print_offset", PrintDefectKind.PRINT_OFFSET, score_offset=0, min_scale=0.55),
    *(
        ScoreMapSpec(f"print_{name}", kind, score_offset=1, min_scale=0.7)
        for name, kind in (
            ("angle", PrintDefectKind.PRINT_OFFSET),
            ("contrast_low", PrintDefectKind.FADED_PRINT),
            ("contrast", PrintDefectKind.EXTRA_PRINT),
            ("colour", DefectKind.WRONG_COLOUR),
        )
    ),
]


@dataclass(frozen=True)
class VariationModel:
    """The standard deviations, among good tiles of one face, of what is measured once for a whole tile."""

    type_key: ClassVar[str] = "print_variation"
    schema_version: ClassVar[int] = 1

    offset_px: tuple[float, float]
    angle: float  # radians
    log_contrast: float
    chroma: float


class ResponseDeviations(NamedTuple):
    """Of a whole tile from its template, each scaled to the variance that an exact template would give."""

    placement: TemplatePlacement
    log_contrast: float
    chroma: float

    @classmethod
    def create(
        cls, placement: TemplatePlacement, residual: TemplateResidual, relative_variance: float
    ) -> "ResponseDeviations":
        """`placement` is already scaled. `relative_variance` scales the residual, as in `Placement.scale`."""
        gain = relative_variance**-0.5
        return cls(
            placement, gain * residual.log_contrast, gain * float(np.linalg.norm(residual.chroma_shift))
        )

    def standardize(self, variation: VariationModel) -> list[float]:
        """Return the values of DEVIATION_MAPS."""
        contrast = self.log_contrast / variation.log_contrast
        offset = float(np.linalg.norm(self.placement.offset / variation.offset_px))
        angle = self.placement.angle / variation.angle
        return [offset, angle, min(contrast, 0), max(contrast, 0), self.chroma / variation.chroma]


class ResponseGrid(NamedTuple):
    """A part's grid of cells."""

    shape: tuple[int, int]
    transform: np.ndarray  # from print coordinates to those of `Surface.luma`

    @classmethod
    def from_surface(cls, surface: Surface, to_face: np.ndarray) -> "ResponseGrid":
        origin, x_axis, y_axis = surface.map_to_face(np.array([(0.0, 0.0), (1.0, 0.0), (0.0, 1.0)]))
        from_surface = np.eye(3)
        from_surface[:2] = np.transpose([x_axis - origin, y_axis - origin, origin])
        return cls(surface.grid_shape, np.linalg.solve(from_surface, to_face))


def create_response_maps(responses: Sequence[FilterResponse], grid: ResponseGrid) -> list[ScoreMap]:
    """Return a map for each response, then the one for banding."""
    to_cells = np.linalg.solve(create_scaling(CELL_SIZE, (CELL_SIZE - 1) / 2), grid.transform)
    score_maps = []
    for response in responses:
        transform = to_cells * (response.step, response.step, 1)
        resample = _resample_plane if response.extent is FilterSupport.LOCAL else _resample_profile
        spec = _get_spec(response.name, response.step)
        score_maps.append(ScoreMap(spec, _compute_scores(resample(response, transform, grid.shape))))
    banding = max(
        (np.median(response.values) for response in responses if is_periodic_profile(response)), default=0
    )
    return [*score_maps, ScoreMap(BANDING_MAP, _compute_scores(np.full((1, 1), banding)))]


def create_deviation_maps(deviations: ResponseDeviations, variation: VariationModel) -> Iterator[ScoreMap]:
    """Yield the maps of the whole tile, for a part whose face is known."""
    for spec, value in zip(DEVIATION_MAPS, deviations.standardize(variation), strict=True):
        yield ScoreMap.from_scalar(spec, abs(value))
    yield ScoreMap.from_scalar(UNKNOWN_FACE_MAP, 0)


def create_response_specs(plane_count: int) -> list[ScoreMapSpec]:
    """Return the specs of the responses of any part."""
    bands = [np.zeros((1, 1), np.float32) for _ in get_band_layout(plane_count)]
    return [_get_spec(response.name, response.step) for response in compute_responses(bands, 0.0)]


@cache
def _get_spec(name: str, step: int) -> ScoreMapSpec:
    return ScoreMapSpec(f"print_{name}", is_coarse=step > MAX_LOCAL_STEP, score_offset=0, min_scale=0.08)


def _compute_scores(z: np.ndarray) -> np.ndarray:
    scores = np.square(z, dtype=np.float32)
    scores += np.float32(NOISE_Z**2)
    return np.multiply(np.log(scores, out=scores), np.float32(0.5), out=scores)


def _resample_plane(response: FilterResponse, transform: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if response.step >= CELL_SIZE:
        return cv2.warpAffine(response.values, transform[:2], shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    cells = np.full(shape, MIN_SCATTERED_Z, np.float32)
    _scatter_maxima(response.values, transform, cells)
    return cells


def _resample_profile(response: FilterResponse, transform: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return one row or one column of cells. A slanted stripe is marked where it crosses the middle."""
    source_axis = int(response.extent is FilterSupport.ROW)
    axis = int(abs(transform[1, source_axis]) > abs(transform[0, source_axis]))
    along, across, offset = transform[:2, (source_axis, 1 - source_axis, 2)].T.tolist()
    # The stripe at each position, followed to the middle of the grid.
    drift = across[axis] / across[1 - axis]
    intercept = offset[axis] + drift * ((shape[axis] - 1) / 2 - offset[1 - axis])
    line = np.array([[along[axis] - drift * along[1 - axis], 0, intercept], [0, 0, 0], [0, 0, 1]])
    cells = np.full((1, shape[1 - axis]), MIN_SCATTERED_Z, np.float32)
    _scatter_maxima(response.values.reshape(1, -1), line, cells)
    return cells.T if axis else cells


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _scatter_maxima(values: np.ndarray, transform: np.ndarray, cells: np.ndarray) -> None:
    """Raise each cell to the largest magnitude that `transform` maps into it."""
    limit = np.float32(MIN_SCATTERED_Z)
    for y in range(len(values)):
        row = values[y]
        for start in range(0, len(row), 16):
            count, span = 0, row[start : start + 16]
            for index in range(len(span)):
                count += abs(span[index]) > limit
            for x in range(start, start + len(span) if count else 0):
                if abs(row[x]) > limit:
                    i = int(transform[1, 0] * x + transform[1, 1] * y + transform[1, 2] + 0.5)
                    j = int(transform[0, 0] * x + transform[0, 1] * y + transform[0, 2] + 0.5)
                    i, j = min(max(i, 0), cells.shape[0] - 1), min(max(j, 0), cells.shape[1] - 1)
                    cells[i, j] = max(cells[i, j], abs(row[x]))
