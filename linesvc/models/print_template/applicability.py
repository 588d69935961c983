"""The decision whether a training set shows printed faces that production will repeat."""

from collections.abc import Sequence

import numpy as np

from linesvc.models.print_template.face_counter import MAX_FACE_COUNT, MAX_SIZE_SPREAD, FaceCounter
from linesvc.models.trainer import TrainingPart
from linesvc.parallel import Progress

STAGE = "Looking for printed faces"
# The search ends without a match once a product with repeating faces would have had this many, on average.
MAX_EXPECTED_MATCH_COUNT = 12
MIN_CHECKED_COUNT, MAX_CHECKED_COUNT = 4, 20  # of the defective parts
MIN_KNOWN_FRACTION = 0.25


def find_repeating_faces(parts: Sequence[TrainingPart], progress: Progress) -> FaceCounter | None:
    """Return the good parts' faces, or None if templates do not apply. `parts` are in random order."""
    good_parts = [part for part in parts if part.sample.is_good]
    log_areas = np.log([part.pixel_count for part in good_parts])
    if len(good_parts) < 2 or np.median(np.abs(log_areas - np.median(log_areas))) > 2 * MAX_SIZE_SPREAD:
        return None
    counter = FaceCounter(good_parts[np.argsort(log_areas, kind="stable")[len(good_parts) // 2]].load_part())
    min_match_probability = 1 / min(len(good_parts), 2 * MAX_FACE_COUNT)  # of two parts
    for count, part in enumerate(good_parts, 1):
        counter.add_part(part.load_part())
        is_unlikely = count * (count - 1) / 2 * min_match_probability > MAX_EXPECTED_MATCH_COUNT
        if counter.is_overflowing or (is_unlikely and len(counter.clusters) == count):
            progress(STAGE, len(good_parts), len(good_parts))
            return None
        progress(STAGE, count, len(good_parts))
    if not counter.coverage.is_repeating or _are_defective_parts_new(parts, counter):
        return None
    return counter


def _are_defective_parts_new(parts: Sequence[TrainingPart], counter: FaceCounter) -> bool:
    """Detect several photographs of each natural piece: the defective pieces then match no good one.

    One kind without annotations proves nothing, since it may be tiles of another product.
    """
    defective = [part for part in parts if part.sample.is_defective]
    if len({part.sample.label for part in defective}) < 2:
        defective = [part for part in defective if part.sample.mask_path or part.sample.boxes]
    known_by_kind: dict[str | None, list[bool]] = {}
    for part in defective[:MAX_CHECKED_COUNT] if len(defective) >= MIN_CHECKED_COUNT else ():
        known_by_kind.setdefault(part.sample.label, []).append(counter.is_known(part.load_part()))
    return max((sum(known) / len(known) for known in known_by_kind.values()), default=1) < MIN_KNOWN_FRACTION
