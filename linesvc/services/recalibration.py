"""The parts from which a running model's threshold can be recalibrated: the line's random sample."""

from typing import NamedTuple

from msgspec import Struct, field

from linesvc.services.recipes import require_recipe
from linesvc.storage import capture_index
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.recipe_document import Recipe

MIN_PART_COUNT = 50
MAX_PART_COUNT = 500


class RecalibrationOffer(Struct, kw_only=True):
    part_count: int = field(name="parts")
    min_part_count: int = field(name="min_parts")
    is_available: bool = field(name="available")


class CalibrationSample(NamedTuple):
    good_keys: list[str]
    is_truncated: bool  # it has only parts that the model passed


def get_recalibration_offer(data_directory: DataDirectory, recipe_number: int) -> RecalibrationOffer:
    count = len(
        collect_calibration_sample(data_directory, require_recipe(data_directory, recipe_number)).good_keys
    )
    return RecalibrationOffer(
        part_count=count, min_part_count=MIN_PART_COUNT, is_available=count >= MIN_PART_COUNT
    )


def collect_calibration_sample(data_directory: DataDirectory, recipe: Recipe) -> CalibrationSample:
    """Return the latest sampled good parts that the active model scored, and so was not trained on.

    An unlabelled part counts as good if it is under the threshold. The good parts over the threshold are
    included only if every sampled part over it is labelled, since a subset of them would bias the result.
    """
    if not recipe.active_version:
        return CalibrationSample([], True)
    with data_directory.database.open_connection() as connection:
        rows = capture_index.list_sampled_scores(
            connection, recipe.number, recipe.active_version.model_id, MAX_PART_COUNT
        )
    labels = {label.key: label for label in data_directory.labels.list_all_labels(recipe.number)}
    passed_keys, rejected_keys, is_truncated = list[str](), list[str](), False
    for key, is_over_threshold, outcome in rows:
        label = labels.get(key)
        if label and label.latest_annotation:
            if label.annotation and not label.annotation.is_defective and not label.is_holdout:
                (rejected_keys if is_over_threshold else passed_keys).append(key)
        elif is_over_threshold:
            is_truncated = True
        elif outcome == "pass" and data_directory.captures.has_image(key):
            passed_keys.append(key)
    return CalibrationSample(passed_keys + ([] if is_truncated else rejected_keys), is_truncated)
