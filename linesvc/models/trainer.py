"""The interface of a scorer's trainer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from linesvc.models.base import AnomalyScorer
from linesvc.models.dinov2.backbone import Backbone
from linesvc.parallel import Progress
from linesvc.postprocessing.score_map import ScoreMap
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.preprocessing.part_image import PartImage
from linesvc.samples import Sample


@dataclass(frozen=True)
class TrainingPart:
    sample: Sample
    localizer: PartLocalizer
    index: int  # in `TrainingSet.parts`
    group: int  # shared by near-duplicates, and by tiles of one printed face
    fold: int
    pixel_count: int  # of the face

    @property
    def has_good_surface(self) -> bool:
        sample = self.sample
        return sample.is_good or (sample.is_fully_annotated and sample.is_localized)

    def load_part(self) -> PartImage:
        return self.localizer.localize_part(self.sample.load_image())

    def load_face_mask(self, part: PartImage) -> np.ndarray | None:
        """Return the annotated defects in face coordinates."""
        mask = self.sample.load_mask() if self.sample.is_defective else None
        if mask is None:
            return None
        if part.rectifier:  # an annotation in the border margin must reach the face
            size = 2 * int(part.rectifier.border_margin) + 1
            mask = cv2.dilate(mask.view(np.uint8), np.ones((size, size), np.uint8))
        return part.rectify_layer(mask.view(np.uint8)).view(bool)


@dataclass(frozen=True)
class TrainingSet:
    parts: Sequence[TrainingPart]
    backbone: Backbone | None = None
    # For what a trainer computes from a sample alone. It survives the refit without the outliers.
    cache: dict[Any, Any] = field(default_factory=dict)


class FittedScorer(NamedTuple):
    scorer: AnomalyScorer
    # The maps of a training part, from a fit that did not see it. Calibration uses only these.
    compute_out_of_fold_maps: Callable[[TrainingPart, PartImage], Sequence[ScoreMap]]
    notes: Sequence[str] = ()  # for the user
    # It models each face of the product, so its maps take most of the false-reject allowance.
    is_dominant: bool = False


class ScorerTrainer(Protocol):
    def __call__(
        self, training_set: TrainingSet, hyperparameters: Any, progress: Progress
    ) -> FittedScorer | None:
        """Return None if the scorer does not apply to this product."""
