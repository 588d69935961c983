"""Parallel feature extraction over training samples."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from linesvc.errors import DatasetError
from linesvc.parallel import Progress, parallel_map
from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason
from linesvc.samples import Sample

FeaturesT = TypeVar("FeaturesT")


def extract_features(
    function: Callable[[PartImage], FeaturesT],
    samples: Sequence[Sample],
    localizer: PartLocalizer,
    stage: str,
    progress: Progress,
) -> tuple[list[Sample], list[FeaturesT]]:
    """Return the `samples` whose frames are valid, and `function` of the part in each."""
    results = list(
        parallel_map(partial(_extract_sample_features, function, localizer), samples, stage, progress)
    )
    reasons = [result for result in results if isinstance(result, Reason)]
    if len(reasons) == len(samples):
        raise DatasetError(f"none of the {len(samples)} parts can be inspected: {reasons[0].message}")
    return (
        [sample for sample, result in zip(samples, results, strict=True) if not isinstance(result, Reason)],
        [result for result in results if not isinstance(result, Reason)],
    )


def _extract_sample_features(
    function: Callable[[PartImage], FeaturesT], localizer: PartLocalizer, sample: Sample
) -> FeaturesT | Reason:
    try:
        return function(localizer.localize_part(sample.load_image()))
    except InvalidFrameError as error:
        return error.reason
