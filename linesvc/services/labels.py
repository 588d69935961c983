"""Labelling of recorded parts."""

import time
from collections.abc import Sequence

from linesvc.errors import ConflictError, LinesvcError, NotFoundError
from linesvc.samples import GOOD_LABEL, Box
from linesvc.services.captures import CaptureDetails, load_image, require_capture
from linesvc.services.context import UserContext
from linesvc.services.recipes import list_defect_kinds, list_grades, require_recipe
from linesvc.services.review_queue import get_review_queue
from linesvc.services.validation import contains_text, validate_box, validate_text
from linesvc.storage import capture_index
from linesvc.storage.accounts import normalize_username
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.holdout import HoldoutSplitter
from linesvc.storage.labels import Annotation, Label, compute_digest

__all__ = ["add_training_images", "get_review_queue", "list_labels", "set_label", "undo_label"]


def list_labels(
    data_directory: DataDirectory,
    recipe_number: int,
    limit: int,
    offset: int = 0,
    search_text: str = "",
    include_excluded: bool = False,
) -> list[CaptureDetails]:
    """Return the recipe's labelled parts, most recently labelled first."""
    matches = [
        label
        for label in data_directory.labels.list_all_labels(recipe_number)
        if (annotation := label.latest_annotation if include_excluded else label.annotation)
        and contains_text(
            search_text, label.key, label.lot, annotation.kind, annotation.grade, annotation.author
        )
    ]
    matches.sort(key=lambda label: (label.annotations[-1].time, label.key), reverse=True)
    return [CaptureDetails.from_label(label) for label in matches[offset : offset + limit]]


def set_label(
    context: UserContext,
    key: str,
    kind: str | None,
    grade: str | None = None,
    boxes: Sequence[Box] = (),
    is_fully_annotated: bool = False,
    *,
    expected_revision: int | None = None,
    is_training_set: bool = False,
) -> Label:
    """Annotate a part. With neither `kind` nor `grade`, the part is excluded from training.

    Repeating one's own current label changes nothing. With `is_training_set`, a part that has had no class
    yet joins the initial training set.
    """
    context.require_role("operator")
    data_directory = context.data_directory
    recipe_number = _get_recipe_number(data_directory, key)
    labels = data_directory.labels.list_all_labels(recipe_number)
    if kind is not None:
        kind = _match_existing_name(kind, "the defect kind", [GOOD_LABEL, *list_defect_kinds(labels)])
    if grade is not None:
        grades = list_grades(require_recipe(data_directory, recipe_number), labels)
        grade = _match_existing_name(grade, "the grade", grades)
    annotation = Annotation(
        kind=kind,
        grade=grade,
        boxes=_validate_boxes(data_directory, key, boxes),
        is_complete=is_fully_annotated and bool(boxes),
        author=context.username,
    )
    if annotation.boxes and not annotation.is_defective:
        raise LinesvcError(
            "boxes require a defect kind: set the kind, or remove the boxes", code="boxes_require_kind"
        )
    with data_directory.labels.lock_labels():
        label = data_directory.labels.get_label(key)
        if label and (latest := label.latest_annotation) and latest.has_same_content(annotation):
            return label
        _check_revision(key, label, expected_revision)
        return _append_annotation(context, key, label, annotation, is_training_set)


def undo_label(context: UserContext, key: str, expected_revision: int | None = None) -> Label:
    """Cancel the user's own latest annotation, which restores the one before. The history keeps both."""
    context.require_role("operator")
    store = context.data_directory.labels
    with store.lock_labels():
        if label := store.get_label(key):
            is_retry = expected_revision == label.revision - 1 and label.annotations[-1].is_undo
            if is_retry and label.annotations[-1].author == context.username:
                return label
            _check_revision(key, label, expected_revision)
        if not label or not (latest := label.latest_annotation):
            raise NotFoundError(f"{key} has no label to undo", code="nothing_to_undo")
        if normalize_username(latest.author) != normalize_username(context.username):
            raise ConflictError(
                f"{latest.author} labelled {key}; only they can undo it. Set another label instead",
                code="label_not_own",
                by=latest.author,
            )
        with context.audit_change("label", f"Undid the label of {key}: {latest}", label.recipe):
            label.annotations.append(label.create_undo(context.username))
            store.save_label(label, {})
    capture_index.mark_reviewed(context.data_directory.database, [key], label.latest_annotation is not None)
    return label


def add_training_images(context: UserContext, recipe_number: int, keys: Sequence[str]) -> None:
    """Label the unlabelled parts among `keys` as an unbiased sample of good parts, never held out."""
    context.require_role("operator")
    data_directory = context.data_directory
    for key in keys:
        if _get_recipe_number(data_directory, key) != recipe_number:
            raise LinesvcError(f"{key} was not inspected with recipe {recipe_number}", code="wrong_recipe")
    for key in keys:
        with data_directory.labels.lock_labels():
            if not ((label := data_directory.labels.get_label(key)) and label.latest_annotation):
                annotation = Annotation(kind=GOOD_LABEL, author=context.username)
                _append_annotation(context, key, label, annotation, is_training_set=True)


def _check_revision(key: str, label: Label | None, expected_revision: int | None) -> None:
    if expected_revision not in (None, revision := label.revision if label else 0):
        author = label.annotations[-1].author if label else ""
        text = str((label and label.latest_annotation) or "no label")
        raise ConflictError(
            f"{key} is at revision {revision}, expected {expected_revision}; {author} set it to {text}",
            code="label_conflict",
            by=author,
            label=text,
        )


def _append_annotation(
    context: UserContext, key: str, label: Label | None, annotation: Annotation, is_training_set: bool
) -> Label:
    """The caller holds the lock on the labels."""
    data_directory = context.data_directory
    label, files = (label, {}) if label else _create_label(data_directory, key)
    if not any(previous.kind or previous.grade for previous in label.annotations):
        if is_training_set:
            label.source, label.is_holdout = "teaching", False
        elif label.source != "teaching" and (annotation.kind or annotation.grade):
            splitter = HoldoutSplitter(data_directory.labels.list_labels(label.recipe))
            label.is_holdout = splitter.assign_holdout(label.digest, annotation)
    annotation.time = time.time()
    label.annotations.append(annotation)
    with context.audit_change("label", f"Labelled {key}: {annotation}", label.recipe):
        data_directory.labels.save_label(label, files)
    capture_index.mark_reviewed(data_directory.database, [key], True)
    return label


def _create_label(data_directory: DataDirectory, key: str) -> tuple[Label, dict[str, bytes]]:
    """Return the record and the files, by name, for a part's first annotation."""
    from linesvc.image_io import encode_png  # Importing OpenCV would delay startup.

    capture = require_capture(data_directory, key)
    png = encode_png(load_image(data_directory, key))
    label = Label(
        key=key,
        recipe=capture.verdict.recipe or 0,
        image_file=f"{key}.png",
        digest=compute_digest(png),
        source="sample" if capture.retention_reason == "sample" else "review",
        verdict=capture.verdict,
        lot=capture.lot,
    )
    return label, {label.image_file: png}


def _get_recipe_number(data_directory: DataDirectory, key: str) -> int:
    if label := data_directory.labels.get_label(key):
        return label.recipe
    verdict = require_capture(data_directory, key).verdict
    if verdict.views:
        view_keys = ", ".join(view.key for view in verdict.views)
        raise LinesvcError(f"{key} has several views; label each of {view_keys}", code="no_image")
    if not verdict.recipe:
        raise LinesvcError(
            f"{key} was recorded without a recipe, so it cannot be used for training", code="wrong_recipe"
        )
    return verdict.recipe


def _validate_boxes(data_directory: DataDirectory, key: str, boxes: Sequence[Box]) -> list[Box]:
    if boxes:
        shape = load_image(data_directory, key).shape
        for box in boxes:
            validate_box(box, shape)
    return list(boxes)


def _match_existing_name(text: str, field_name: str, existing_names: Sequence[str]) -> str:
    """Return the existing spelling of `text`, if any, so that `Crack` and `crack` are one class."""
    text = validate_text(text, field_name)
    if text in existing_names:
        return text
    return next((name for name in existing_names if name.casefold() == text.casefold()), text)
