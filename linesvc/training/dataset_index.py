"""The inspectable training parts, grouped so that near-duplicates never cross a fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from linesvc.inspection.presentation import PresentationReference, classify_orientation
from linesvc.models.trainer import TrainingPart
from linesvc.parallel import Progress, parallel_map
from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.reasons import Reason
from linesvc.samples import Sample
from linesvc.training.duplicates import cluster_fingerprints
from linesvc.training.folds import assign_folds
from linesvc.vision.fingerprint import compute_fingerprint
from linesvc.vision.surface import Surface

FOLD_COUNT = 4
MAX_STORED_FINGERPRINTS = 100
MIN_GROUP_COUNT = 5
SAME_IMAGE_SIMILARITY = 0.9995


class SampleSummary(NamedTuple):
    fingerprint: np.ndarray
    pixel_count: int
    orientation: int
    level: float


@dataclass(frozen=True)
class DatasetIndex:
    parts: list[TrainingPart]
    invalid_samples: dict[Sample, Reason]
    summaries: list[SampleSummary]  # by `TrainingPart.index`
    face_ids: np.ndarray  # one per part, shared by those with similar fingerprints

    def exclude_samples(self, samples: Sequence[Sample]) -> "DatasetIndex":
        is_kept = [part.sample not in samples for part in self.parts]
        return replace(self, parts=list(compress(self.parts, is_kept)), face_ids=self.face_ids[is_kept])

    @property
    def presentation(self) -> PresentationReference:
        summaries = [
            self.summaries[part.index] for part in self.parts if part.sample.is_good
        ] or self.summaries
        fingerprints = np.array([summary.fingerprint for summary in summaries])
        _, distinct = np.unique(cluster_fingerprints(fingerprints, any_rotation=False), return_index=True)
        return PresentationReference(
            fingerprints[distinct[:MAX_STORED_FINGERPRINTS]],
            sorted({summary.orientation for summary in summaries}),
            float(np.median([summary.level for summary in summaries])),
        )


def index_dataset(samples: Sequence[Sample], localizer: PartLocalizer, progress: Progress) -> DatasetIndex:
    summarize = partial(_summarize_sample, localizer)
    results = list(
        zip(samples, parallel_map(summarize, samples, "Comparing the parts", progress), strict=True)
    )
    invalid_samples = {sample: result for sample, result in results if isinstance(result, Reason)}
    valid = [(sample, result) for sample, result in results if isinstance(result, SampleSummary)]
    if not valid:
        return DatasetIndex([], invalid_samples, [], np.zeros(0))
    fingerprints = np.array([summary.fingerprint for _, summary in valid])
    is_good = np.array([sample.is_good for sample, _ in valid])
    counted = is_good if is_good.sum() >= MIN_GROUP_COUNT else np.ones_like(is_good)
    groups = face_ids = cluster_fingerprints(fingerprints)
    # A product with one or two faces cannot hold a face out, and need not: no other will appear.
    if len(set(groups[counted])) < MIN_GROUP_COUNT:
        groups = cluster_fingerprints(fingerprints, SAME_IMAGE_SIMILARITY)
    if len(set(groups[counted])) < 2:
        groups = np.arange(len(valid))
    folds = assign_folds((~is_good).astype(int), groups, FOLD_COUNT)
    parts = [
        TrainingPart(sample, localizer, index, int(groups[index]), int(folds[index]), summary.pixel_count)
        for index, (sample, summary) in enumerate(valid)
    ]
    return DatasetIndex(parts, invalid_samples, [summary for _, summary in valid], face_ids)


def _summarize_sample(localizer: PartLocalizer, sample: Sample) -> SampleSummary | Reason:
    try:
        grey = localizer.localize_part(sample.load_image()).grey
    except InvalidFrameError as error:
        return error.reason
    surface = Surface.from_face(grey, grey)
    orientation = classify_orientation(grey, surface.rotation_quarters)
    return SampleSummary(compute_fingerprint(grey), grey.size, orientation, surface.level)
