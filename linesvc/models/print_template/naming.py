"""The kind of a defect, from its shape in the residual and its relation to the print."""

from dataclasses import dataclass

import cv2
import numpy as np

from linesvc.models.print_template.affine import create_scaling
from linesvc.models.print_template.kinds import PrintDefectKind
from linesvc.models.print_template.planes import CHROMA_STEP, LUMA_STEP, Planes
from linesvc.models.print_template.responses import FilterResponse, FilterSupport
from linesvc.postprocessing.defect_classifier import DefectKind
from linesvc.postprocessing.region_properties import RegionProperties
from linesvc.postprocessing.regions import Region
from linesvc.postprocessing.score_map import Window
from linesvc.vision.surface import CELL_SIZE

# Sizes at half the contrast, in pixels. They include the blur of the lens and of the planes, about 3 px.
MAX_PINHOLE_AREA = 22
MAX_DROP_LENGTH = 18
MAX_CRACK_WIDTH = 3.1
MAX_LINE_WIDTH = 10
MIN_LINE_ELONGATION = 4  # length / width
MIN_NOZZLE_LINE_FRACTION = 0.7  # of the side of the face
MIN_DETAIL_CHANGE = 0.3  # of the print's own contrast, where it is faded or doubled
MIN_PERIODIC_RATIO = 0.25  # of a profile's median to its maximum
MIN_PERIODIC_Z = 3.0


def is_periodic_profile(response: FilterResponse) -> bool:
    """Whether it is a profile with stripes over most of the tile."""
    if response.extent is FilterSupport.LOCAL:
        return False
    limit = max(MIN_PERIODIC_Z, MIN_PERIODIC_RATIO * response.values.max())
    return bool(2 * np.count_nonzero(response.values > limit) > response.values.size)


def classify_stripe(response: FilterResponse, region: Region, properties: RegionProperties) -> str:
    return DefectKind.BANDING if is_periodic_profile(response) else PrintDefectKind.NOZZLE_LINE


@dataclass(frozen=True)
class ResidualView:
    """The residual and the template, in windows of a part's grid of cells."""

    residual: Planes
    template: Planes
    to_surface: np.ndarray  # from print coordinates
    grid_shape: tuple[int, int]
    is_chroma: bool

    def compute_contrast(self, window: Window) -> np.ndarray:
        return self._select_plane(window)[0]

    def classify_region(self, region: Region, properties: RegionProperties) -> str:
        contrast, plane_index = self._select_plane(region.window)
        inside = cv2.resize(region.mask.view(np.uint8), contrast.shape[::-1], interpolation=cv2.INTER_NEAREST)
        magnitude = np.abs(contrast) * inside
        core = magnitude > 0.5 * np.quantile(magnitude[magnitude >= 0.5 * magnitude.max()], 0.75)
        points = cv2.findNonZero(core.view(np.uint8))
        if points is None:
            return PrintDefectKind.STAIN
        length = max(cv2.minAreaRect(points)[1]) + 1
        contours = cv2.findContours(core.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        width = 2 * len(points) / sum(cv2.arcLength(contour, True) + 3 for contour in contours)  # of a line
        is_line = length > MIN_LINE_ELONGATION * width
        if length <= MAX_DROP_LENGTH and not is_line:
            is_pinhole = len(points) <= MAX_PINHOLE_AREA and not self.is_chroma
            return PrintDefectKind.PINHOLE if is_pinhole else PrintDefectKind.INK_DROP
        _, _, *extents = cv2.boundingRect(points)
        spans = np.divide(extents, CELL_SIZE * np.array(self.grid_shape[::-1]))
        if is_line and spans.max() > MIN_NOZZLE_LINE_FRACTION and min(extents) < 0.1 * max(extents):
            return PrintDefectKind.NOZZLE_LINE
        change = self._measure_detail_change(contrast, plane_index, region.window, core)
        is_darker = not self.is_chroma and contrast[core].mean() < 0
        if change < -MIN_DETAIL_CHANGE and not is_darker:
            return PrintDefectKind.FADED_PRINT
        if is_line and width <= MAX_LINE_WIDTH:
            return PrintDefectKind.CRACK if width <= MAX_CRACK_WIDTH else PrintDefectKind.EXTRA_PRINT
        return PrintDefectKind.EXTRA_PRINT if change > MIN_DETAIL_CHANGE else PrintDefectKind.STAIN

    def _select_plane(self, window: Window) -> tuple[np.ndarray, int]:
        """Return the window of the luma residual, or of the stronger chroma residual, and its plane index."""
        indices = (1, 2) if self.is_chroma else (0,)
        windows = [(self._warp_window(self.residual, index, window), index) for index in indices]
        return max(windows, key=lambda pair: float(np.abs(pair[0]).max()))

    def _warp_window(self, planes: Planes, index: int, window: Window) -> np.ndarray:
        rows, columns = (range(count)[span] for count, span in zip(self.grid_shape, window, strict=True))
        to_window = create_scaling(1, -CELL_SIZE * np.array([columns.start, rows.start]))
        transform = to_window @ self.to_surface @ create_scaling(CHROMA_STEP if index else LUMA_STEP)
        size = CELL_SIZE * len(columns), CELL_SIZE * len(rows)
        return cv2.warpAffine(planes[index], transform[:2], size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)

    def _measure_detail_change(
        self, contrast: np.ndarray, plane_index: int, window: Window, core: np.ndarray
    ) -> float:
        """Return the slope of the residual's detail on the print's: -1 where the print is missing."""
        template = self._warp_window(self.template, plane_index, window)
        interior = cv2.erode(core.view(np.uint8), np.ones((11, 11), np.uint8)).view(bool)
        core = interior if 4 * interior.sum() > core.sum() else core
        detail, change = ((plane - cv2.blur(plane, (7, 7)))[core] for plane in (template, contrast))
        # The prior keeps the edge of a defect on a plain print from counting as a change of detail.
        return float(detail @ change / (detail @ detail + 0.1 * change @ change + 1e-12))
