"""The output of a scorer. Its spec holds all that normalisation, fusion and segmentation know about it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

if TYPE_CHECKING:
    from linesvc.postprocessing.region_properties import RegionProperties
    from linesvc.postprocessing.regions import Region

PRIMARY_FUSION_GROUP = "primary"
Window = tuple[slice, slice]  # rows and columns of cells


@dataclass(frozen=True)
class ScoreMapSpec:
    name: str  # unique over all scorers, and stored in model files
    defect_kind: str | None = None  # None: a defect is named after its shape
    border_cells: int = 0  # excluded along the border, where a bevel or a shadow would dominate
    min_score: float = -np.inf  # the visibility limit, so that a flawless glaze does not amplify noise
    is_coarse: bool = False  # too coarse to outline a defect
    fusion_group: str = PRIMARY_FUSION_GROUP

    # Read by calibration only. Offsets are in standard deviations of the good parts' scores.
    score_offset: float | None = None  # None: the default, which allows for the number of maps
    anisotropic_score_offset: float | None = None  # replaces it on a directional texture
    extra_score_offset: float = 0.0  # added to either
    min_scale: float = 0.06  # lower bound of the standard deviation
    is_range_limit: bool = False  # fires beyond the range of the good parts, whatever their variance
    screens_outliers: bool = False  # has a light tail on good parts, so that a heavy one reveals defects
    is_supervised_logit: bool = False  # can find unannotated defects on annotated parts
    is_shared_by_crops: bool = False  # set by calibration, for a score of the whole part
    has_ceiling: bool = False  # always fires at the level of those unannotated defects


class ScoreMap(NamedTuple):
    """Anomaly scores per cell, per row or column of cells, or for the whole part. Higher is worse."""

    spec: ScoreMapSpec
    values: np.ndarray  # float32; broadcasts to the surface's grid
    # The log contrast of a window's pixels, aligned with `Surface.luma`, in which a defect is traced.
    # None: the surface itself.
    contrast: Callable[[Window], np.ndarray] | None = None
    # Names a defect that this map explains, or returns None to leave that to the other maps and the shape.
    classify: "Callable[[Region, RegionProperties], str | None] | None" = None

    @classmethod
    def from_scalar(cls, spec: ScoreMapSpec, value: float) -> "ScoreMap":
        return cls(spec, np.full((1, 1), value, np.float32))

    @property
    def is_local(self) -> bool:
        """Whether it is fine enough to outline a defect."""
        return min(self.values.shape) > 1 and not self.spec.is_coarse

    def compute_image_score(self) -> float:
        values = self.values
        maximum = values.item() if values.size == 1 else cv2.minMaxLoc(self._crop_border(values))[1]
        return max(maximum, self.spec.min_score)

    def normalize(self, offset: float = 0, scale: float = 1) -> "ScoreMap":
        """Return `(values - offset) / scale`, with minus infinity on the excluded border."""
        values = np.full(self.values.shape, -np.inf, np.float32)
        self._crop_border(values)[:] = (self._crop_border(self.values) - np.float32(offset)) / np.float32(
            scale
        )
        return self._replace(values=values)

    def _crop_border(self, values: np.ndarray) -> np.ndarray:
        if not (border := self.spec.border_cells):
            return values
        rows, columns = values.shape
        top, left = min(border, (rows - 1) // 2), min(border, (columns - 1) // 2)
        return values[top : rows - top, left : columns - left]


def compute_maximum_map(score_maps: list[ScoreMap], grid_shape: tuple[int, int]) -> np.ndarray:
    scores = np.full(grid_shape, -np.inf, np.float32)
    for score_map in score_maps:
        np.maximum(scores, score_map.values, out=scores)
    return scores
