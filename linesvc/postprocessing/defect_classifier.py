"""Classification of a defect: by the nearest labelled defects, otherwise by its score map or its shape."""

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

import numpy as np

from linesvc.postprocessing.region_properties import RegionProperties
from linesvc.postprocessing.regions import Region
from linesvc.vision.feature_descriptors import Feature, FeatureMeasure
from linesvc.vision.patch_features import PatchFeatures


class DefectKind(StrEnum):
    """Kinds that a score map implies, in order of precedence."""

    BROKEN_CORNER = "broken corner"
    CHIP = "chip"
    WRONG_SIZE = "wrong size"
    WRONG_SHAPE = "wrong shape"
    BLANK_FACE = "blank face"
    BANDING = "banding"
    STRIPE = "stripe"
    WRONG_COLOUR = "wrong colour"
    WRONG_PATTERN = "wrong pattern"
    SEAM = "seam"


DEFECT_KIND_PRECEDENCE: dict[str, int] = {kind: index for index, kind in enumerate(DefectKind)}
MAX_NEIGHBOUR_DISTANCE = 4
NEIGHBOUR_COUNT = 5
_APPEARANCE_FEATURES = [
    Feature(measure, scale)
    for measure in (FeatureMeasure.DARK_LINE, FeatureMeasure.DARK_SPOT, FeatureMeasure.BRIGHT_LINE)
    for scale in (1, 4)
]


def classify_shape(properties: RegionProperties) -> str:
    if properties.length > 24 and properties.length**2 > 8 * properties.area:
        return "line"
    return "spot" if properties.length <= 48 else "patch"


def compute_descriptor(region: Region, properties: RegionProperties, features: PatchFeatures) -> np.ndarray:
    """Each dimension is scaled so that two defects of one kind differ by about 1."""
    appearance = features.get_window(_APPEARANCE_FEATURES, region.window)[:, region.mask].max(axis=1).tolist()
    area, length = math.log(properties.area), math.log(max(properties.length, 1))
    shape = [0.7 * area, 1.5 * (2 * length - area), 1.5 * math.asinh(2 * properties.contrast)]
    position = [3.8 * (properties.zone != "face"), 1.5 * (properties.zone == "corner")]
    return np.array([*shape, *position, *appearance], np.float32)


@dataclass(frozen=True)
class KnnDefectClassifier:
    type_key: ClassVar[str] = "knn_defect_classifier"
    schema_version: ClassVar[int] = 1

    descriptors: np.ndarray
    kinds: list[str]

    def predict_kinds(self, descriptors: np.ndarray) -> list[str | None]:
        """Return the distance-weighted vote of the nearest labelled defects, or None where none is near."""
        distances = np.sqrt(np.square(descriptors[:, None] - self.descriptors).sum(axis=2))
        neighbours = np.argsort(distances, axis=1)[:, :NEIGHBOUR_COUNT]
        kinds: list[str | None] = []
        for indices, nearest in zip(
            neighbours.tolist(), np.take_along_axis(distances, neighbours, 1).tolist(), strict=True
        ):
            votes = defaultdict[str, float](float)
            for index, distance in zip(indices, nearest, strict=True):
                votes[self.kinds[index]] += 1 / (distance**2 + 0.1)
            kinds.append(max(votes, key=votes.__getitem__) if nearest[0] <= MAX_NEIGHBOUR_DISTANCE else None)
        return kinds
