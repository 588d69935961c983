"""The faces of a printed product: listing, adding, and the faults that recur on them."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field

from linesvc.errors import LinesvcError, NotFoundError
from linesvc.reasons import ReasonCode
from linesvc.services import labels, retraining
from linesvc.services.captures import CaptureDetails, join_label
from linesvc.services.context import UserContext
from linesvc.services.model_cache import load_model, model_lock
from linesvc.services.recipes import require_recipe
from linesvc.services.retraining import RetrainingJob
from linesvc.storage import capture_index, reports
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.reports import ReportFilter

if TYPE_CHECKING:
    from linesvc.models.print_template.scorer import PrintTemplateScorer

MIN_FACE_SAMPLE_COUNT = 2
MAX_UNKNOWN_PART_COUNT = 60
MAX_SEARCHED_REJECT_COUNT = 2000
MAX_EXAMPLE_COUNT = 12


class Face(Struct, kw_only=True):
    number: int
    sample_count: int = field(name="samples")


class FaceList(Struct, kw_only=True):
    faces: list[Face]  # empty unless the product is printed
    min_sample_count: int = field(name="min_samples")
    unknown_parts: list[CaptureDetails] = field(name="unknown")  # the latest unlabelled ones


class RecurringFault(Struct, kw_only=True):
    pattern: Literal["spot", "column"]
    recipe: int | None
    face: int | None  # None if it occurs on several faces
    kind: str
    position: tuple[float, float]
    part_count: int = field(name="parts")
    example_keys: list[str] = field(name="keys")


def list_faces(data_directory: DataDirectory, recipe_number: int) -> FaceList:
    """Return the active model's faces, and the parts whose face it did not know."""
    face_list = FaceList(faces=[], min_sample_count=MIN_FACE_SAMPLE_COUNT, unknown_parts=[])
    if scorer := _load_print_scorer(data_directory, recipe_number):
        face_list.faces = [Face(number=face.number, sample_count=face.sample_count) for face in scorer.faces]
        version_number = require_recipe(data_directory, recipe_number).active_number
        with data_directory.database.open_connection() as connection:
            captures = capture_index.list_unreviewed_by_reason(
                connection, recipe_number, version_number, ReasonCode.UNKNOWN_FACE, MAX_UNKNOWN_PART_COUNT
            )
        all_details = (join_label(data_directory, capture) for capture in captures)
        face_list.unknown_parts = [details for details in all_details if not details.is_undoable]
    return face_list


def render_face(data_directory: DataDirectory, recipe_number: int, face_number: int) -> bytes:
    """Return a JPEG thumbnail of the face's template."""
    version_number = require_recipe(data_directory, recipe_number).active_number
    with model_lock:  # the page requests all thumbnails at once
        if thumbnail := _render_thumbnails(data_directory, recipe_number, version_number).get(face_number):
            return thumbnail
    raise NotFoundError(f"recipe {recipe_number} has no face {face_number}")


def add_faces(context: UserContext, recipe_number: int, keys: Sequence[str]) -> RetrainingJob:
    """Add good parts of new faces to the training set, and start a retraining."""
    context.require_role("operator")
    if len(set(keys)) < MIN_FACE_SAMPLE_COUNT:
        raise LinesvcError(
            f"a face needs at least {MIN_FACE_SAMPLE_COUNT} parts, got {len(set(keys))}", code="too_few_parts"
        )
    labels.add_training_images(context, recipe_number, keys)
    return retraining.start_retraining(context, recipe_number, purpose="faces")


def find_recurring_faults(data_directory: DataDirectory, report_filter: ReportFilter) -> list[RecurringFault]:
    """Search the latest selected rejects of each recipe. Return the faults, the most frequent first."""
    from linesvc.models.print_template import recurrence  # Importing SciPy would delay startup.

    with data_directory.database.open_connection() as connection:
        captures = reports.list_latest_rejects(connection, report_filter, MAX_SEARCHED_REJECT_COUNT)
    captures.sort(key=lambda capture: capture.verdict.recipe or 0)
    faults = [
        RecurringFault(
            pattern=fault.pattern,
            recipe=recipe_number,
            face=fault.face,
            kind=fault.kind,
            position=fault.position,
            part_count=len(fault.keys),
            example_keys=fault.keys[:MAX_EXAMPLE_COUNT],
        )
        for recipe_number, group in groupby(captures, lambda capture: capture.verdict.recipe)
        for fault in recurrence.find_recurring_faults(
            (capture.key, capture.verdict.face, capture.verdict.defects) for capture in group
        )
    ]
    return sorted(faults, key=lambda fault: -fault.part_count)


@lru_cache(1)
def _render_thumbnails(
    data_directory: DataDirectory, recipe_number: int, version_number: int | None
) -> dict[int, bytes]:
    """Return the active model's thumbnails by face. `version_number` only keys the cache."""
    from linesvc.models.print_template import faces
    from linesvc.storage.thumbnails import encode_thumbnail

    scorer = _load_print_scorer(data_directory, recipe_number)
    summaries = faces.list_faces(scorer) if scorer else []
    return {face.number: encode_thumbnail(face.thumbnail, faces.MAX_THUMBNAIL_SIZE) for face in summaries}


def _load_print_scorer(data_directory: DataDirectory, recipe_number: int) -> "PrintTemplateScorer | None":
    from linesvc.models.print_template.faces import find_print_scorer  # Importing Numba would delay startup.

    recipe = require_recipe(data_directory, recipe_number)
    return find_print_scorer(load_model(data_directory, recipe).detector) if recipe.active_version else None
