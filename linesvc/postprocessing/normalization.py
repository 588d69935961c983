"""One scale for all score maps: the distance beyond the good parts' scores, in standard deviations."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from linesvc.postprocessing.score_fusion import fuse_scores
from linesvc.postprocessing.score_map import ScoreMap


@dataclass(frozen=True)
class ScoreNormalizer:
    type_key: ClassVar[str] = "score_normalizer"
    schema_version: ClassVar[int] = 1

    map_names: list[str]
    fusion_groups: list[str]
    offset: np.ndarray
    scale: np.ndarray

    def normalize(self, image_scores: np.ndarray) -> np.ndarray:
        """The last axis of `image_scores` follows `map_names`."""
        return (image_scores - self.offset) / self.scale

    def compute_score(self, image_scores: np.ndarray) -> np.ndarray:
        return fuse_scores(self.normalize(image_scores), self.fusion_groups)

    def score_part(self, score_maps: Iterable[ScoreMap]) -> "PartScores":
        """Maps that were not calibrated are ignored, so a scorer can gain maps and keep stored models."""
        maps_by_name = {score_map.spec.name: score_map for score_map in score_maps}
        ordered_maps = [maps_by_name[name] for name in self.map_names]
        map_scores = self.normalize(np.array([score_map.compute_image_score() for score_map in ordered_maps]))
        return PartScores(self, ordered_maps, map_scores, float(fuse_scores(map_scores, self.fusion_groups)))


class PartScores(NamedTuple):
    normalizer: ScoreNormalizer
    raw_maps: list[ScoreMap]
    map_scores: np.ndarray  # normalised, one per map
    score: float  # fused

    def normalize_maps(self, min_score: float = -np.inf) -> list[ScoreMap]:
        """Return the maps that exceed `min_score`, shifted so that their maximum is the part's score."""
        shift = self.score - self.map_scores.max()
        offset, scale = self.normalizer.offset, self.normalizer.scale
        return [
            self.raw_maps[index].normalize(offset[index] - shift * scale[index], scale[index])
            for index in np.flatnonzero(self.map_scores + shift > min_score)
        ]
