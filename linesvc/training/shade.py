"""Fitting of the reference colour and of the product's range of colours."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from linesvc.config.shade import Lab
from linesvc.inspection.colour_range import ColourRange
from linesvc.inspection.shade import ShadeClassifier
from linesvc.inspection.white_reference import TrainingScene
from linesvc.models.feature_extraction import extract_features
from linesvc.parallel import Progress
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.preprocessing.part_colour import compute_mean_colour, round_colour
from linesvc.preprocessing.part_image import PartImage
from linesvc.samples import Sample
from linesvc.vision.contour_fit import downsample_frame

MAX_REFERENCE_PART_COUNT = 200


def fit_shade(samples: Sequence[Sample], localizer: PartLocalizer, progress: Progress) -> ShadeClassifier:
    good = [sample for sample in samples if not sample.is_defective] or list(samples)
    good = good[:: -(-len(good) // MAX_REFERENCE_PART_COUNT)]
    stride = localizer.background.stride if localizer.background else None
    good, features = extract_features(
        partial(_measure_part, stride), good, localizer, "Measuring shade", progress
    )
    colours = np.array([colour for colour, _ in features])
    is_graded = any(sample.grade for sample in good)
    return ShadeClassifier(
        round_colour(np.median(colours, axis=0)),
        ColourRange.from_colours(colours, keeps_outliers=is_graded),
        _fit_scene([thumbnail for _, thumbnail in features if thumbnail is not None], stride)
        if stride
        else None,
    )


def _measure_part(stride: int | None, part: PartImage) -> tuple[Lab, np.ndarray | None]:
    return compute_mean_colour(part), downsample_frame(part.image, stride)[0] if stride else None


def _fit_scene(thumbnails: list[np.ndarray], stride: int) -> TrainingScene:
    """Frames that differ in size are cropped to their common area."""
    rows, columns = np.min([thumbnail.shape[:2] for thumbnail in thumbnails], axis=0)
    stack = np.stack([thumbnail[:rows, :columns] for thumbnail in thumbnails], axis=-1)
    return TrainingScene(np.sort(stack, kind="stable")[..., len(thumbnails) // 2].copy(), stride)
