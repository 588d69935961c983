"""The feature extractor of each baseline method. Shared intermediate results are cached on the part."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import cv2
import numpy as np

from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.colour import colour_counts
from linesvc.vision.cooccurrence import cooccurrence_features, first_order_features
from linesvc.vision.lbp import lbp_histogram, plain_lbp_histogram
from linesvc.vision.otsu import global_otsu, local_otsu
from linesvc.vision.saliency import salient
from linesvc.vision.schmid import schmid_features
from linesvc.vision.shape import shape_features

FeatureFunction = Callable[[PartImage], np.ndarray]

TILE_METHODS: dict[str, FeatureFunction] = {
    "tile-paper:STAT_r1": lambda part: first_order_features(part.grey),
    "tile-paper:STAT_r2d1": lambda part: cooccurrence_features(part.grey, 1).ravel(),
    "tile-paper:STAT_r2d2": lambda part: cooccurrence_features(part.grey, 2).ravel(),
    "tile-paper:LBP": lambda part: plain_lbp_histogram(part.grey),
    "tile-paper:LBP_riu81": lambda part: lbp_histogram(part.grey, 8, 1),
    "tile-paper:LBP_riu162": lambda part: lbp_histogram(part.grey, 16, 2),
    "tile-paper:LBP_riu243": lambda part: lbp_histogram(part.grey, 24, 3),
}


def _apply_opening(mask: np.ndarray) -> np.ndarray:
    """Apply a 3 x 3 morphological opening, which removes isolated pixels."""
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).view(bool)


def compute_saliency_mask(part: PartImage) -> np.ndarray:
    return _apply_opening(salient(part.face))


def compute_global_otsu_mask(part: PartImage) -> np.ndarray:
    return _apply_opening(global_otsu(part.grey))


def compute_local_otsu_mask(part: PartImage) -> np.ndarray:
    return _apply_opening(local_otsu(part.grey))


def compute_combined_mask(part: PartImage) -> np.ndarray:
    return compute_saliency_mask(part) | compute_local_otsu_mask(part)


FeatureGroup = Literal[
    "colour-whole",
    "colour-foreground",
    "colour-background",
    "texture-whole",
    "texture-foreground",
    "structure",
]


@dataclass(frozen=True)
class MarbleFeatureExtractor:
    """Concatenates the marble paper's feature `groups`, on the mask from `compute_foreground`."""

    groups: tuple[FeatureGroup, ...]
    compute_foreground: Callable[[PartImage], np.ndarray] = compute_combined_mask

    def __call__(self, part: PartImage) -> np.ndarray:
        return np.concatenate([self._extract_group(group, part) for group in self.groups])

    def _extract_group(self, group: FeatureGroup, part: PartImage) -> np.ndarray:
        match group:
            case "colour-whole":
                return _normalize_histograms(colour_counts(part.face, np.zeros(part.face.shape[:2], bool))[0])
            case "colour-background":
                return _normalize_histograms(part.get_cached(self._count_colours)[0])
            case "colour-foreground":
                return _normalize_histograms(part.get_cached(self._count_colours)[1])
            case "texture-whole":
                return schmid_features(part.grey)
            case "texture-foreground":
                return schmid_features(part.grey, part.get_cached(self.compute_foreground))
            case "structure":
                return shape_features(part.get_cached(self.compute_foreground))

    def _count_colours(self, part: PartImage) -> np.ndarray:
        return colour_counts(part.face, part.get_cached(self.compute_foreground))


def _normalize_histograms(counts: np.ndarray) -> np.ndarray:
    return counts.ravel() / max(counts[0].sum(), 1)


CONFIGURATION_2_GROUPS: tuple[FeatureGroup, ...] = (
    "colour-foreground",
    "colour-background",
    "texture-foreground",
    "structure",
)

MARBLE_METHODS: dict[str, FeatureFunction] = {
    # The paper's Table 1
    "marble-paper:global-otsu": MarbleFeatureExtractor(CONFIGURATION_2_GROUPS, compute_global_otsu_mask),
    "marble-paper:local-otsu": MarbleFeatureExtractor(CONFIGURATION_2_GROUPS, compute_local_otsu_mask),
    "marble-paper:saliency": MarbleFeatureExtractor(CONFIGURATION_2_GROUPS, compute_saliency_mask),
    # Table 2
    **{f"marble-paper:{group}": MarbleFeatureExtractor((group,)) for group in get_args(FeatureGroup)},
    # Table 3
    "marble-paper:configuration-1": MarbleFeatureExtractor(("colour-background", "texture-foreground")),
    "marble-paper": MarbleFeatureExtractor(CONFIGURATION_2_GROUPS),
}

FEATURE_EXTRACTORS = TILE_METHODS | MARBLE_METHODS
