"""The process that groups a new product's parts by printed face. It prints a JSON line after each batch."""

import os
import sys
import time
from contextlib import suppress

import msgspec

from linesvc.child_process import read_spec
from linesvc.errors import LinesvcError
from linesvc.models.print_template.faces import FaceCounter
from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.services.capture_samples import create_good_samples
from linesvc.services.face_coverage import FaceCoverage, FaceCoverageSpec
from linesvc.services.teaching import list_training_keys
from linesvc.storage.data_directory import DataDirectory
from linesvc.training.localization import MIN_SURVEY_GOOD_COUNT, SURVEY_FRAME_COUNT, fit_localizer

POLL_INTERVAL_S = 0.5
IDLE_TIMEOUT_S = 300.0
BATCH_PART_COUNT = 20
NICE_INCREMENT = 10


class CoverageTracker:
    def __init__(self, data_directory: DataDirectory) -> None:
        self._data_directory = data_directory
        self._localizer: PartLocalizer | None = None
        self._counter, self._counted_keys = FaceCounter(), set[str]()

    def update(self, keys: list[str]) -> FaceCoverage | None:
        """Count a batch of the new parts among `keys`, oldest first. Return None if nothing has changed."""
        if not self._counted_keys <= set(keys):  # a part was left out
            self._localizer, self._counter, self._counted_keys = None, FaceCounter(), set()
        elif len(keys) == len(self._counted_keys):
            return None
        if not self._localizer and len(keys) >= MIN_SURVEY_GOOD_COUNT:
            with suppress(LinesvcError):  # the training reports unsuitable images
                self._localizer = fit_localizer(
                    create_good_samples(self._data_directory, keys[:SURVEY_FRAME_COUNT])
                )
            self._counter, self._counted_keys = FaceCounter(), set()
        new_keys = [key for key in reversed(keys) if key not in self._counted_keys]
        if self._localizer:
            new_keys = new_keys[:BATCH_PART_COUNT]
            for sample in create_good_samples(self._data_directory, new_keys):
                with suppress(InvalidFrameError, LinesvcError):
                    self._counter.add_part(self._localizer.localize_part(sample.load_image()))
        self._counted_keys.update(new_keys)
        coverage = self._counter.coverage
        return FaceCoverage(
            part_count=len(self._counted_keys),
            face_count=coverage.face_count,
            sample_counts=coverage.sample_counts,
            singleton_count=coverage.singleton_count,
            unseen_fraction=coverage.unseen_fraction,
            is_repeating=coverage.is_repeating,
            is_complete=coverage.is_complete,
        )


def main() -> None:
    spec = read_spec(FaceCoverageSpec)
    os.nice(NICE_INCREMENT)
    data_directory = DataDirectory(spec.config)
    tracker, deadline = CoverageTracker(data_directory), time.monotonic() + IDLE_TIMEOUT_S
    active_number = data_directory.recipes.get_recipe(spec.recipe_number).active_number
    # A promotion ends the teaching, after which the parts keep coming.
    while (
        time.monotonic() < deadline
        and data_directory.recipes.get_recipe(spec.recipe_number).active_number == active_number
    ):
        if coverage := tracker.update(list_training_keys(data_directory, spec.recipe_number)):
            sys.stdout.buffer.write(msgspec.json.encode(coverage) + b"\n")
            sys.stdout.buffer.flush()
            deadline = time.monotonic() + IDLE_TIMEOUT_S
        else:
            time.sleep(POLL_INTERVAL_S)


if __name__ == "__main__":
    main()
