"""Import of a dataset into a recipe's labels. Importing an image again corrects its label."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace as replace_options
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from linesvc.errors import ImageError, StorageError
from linesvc.image_io import encode_png
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import Progress, ignore_progress
from linesvc.samples import GOOD_LABEL, Sample
from linesvc.services.label_import_export.conversion import (
    convert_to_sample,
    encode_mask,
    get_directory_names,
)
from linesvc.storage.audit_log import CONFIG_AUTHOR
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.documents import NewerSchemaError, read_document
from linesvc.storage.holdout import HoldoutSplitter
from linesvc.storage.labels import Annotation, Label, compute_digest
from linesvc.training.dataset import (
    DEFAULT_OPTIONS,
    Dataset,
    DatasetOptions,
    Purpose,
    Task,
    TaskMismatchError,
    load_dataset,
)
from linesvc.training.dataset.formats import LABEL_SIDECAR_SUFFIX
from linesvc.training.dataset.verification import measure_samples, resolve_annotations

Outcome = Literal["imported", "corrected", "kept", "unchanged"]
# An image that was converted on import has the key of its file, plus this much of its own digest.
CONVERSION_DIGEST_LENGTH = 8


class ImportCounts(NamedTuple):
    imported_count: int
    total_count: int
    corrected_count: int = 0
    kept_count: int = 0  # labels that differ from the dataset's, but are newer


class ImportedAnnotation(NamedTuple):
    annotation: Annotation
    mask: np.ndarray | None  # including the boxes
    sidecar: Label | None


def import_training_set(
    data_directory: DataDirectory, recipe_number: int, progress: Progress = ignore_progress
) -> None:
    """Import the recipe's `teaching` directory from the config. It may be deleted after the first import."""
    source_directory = getattr(data_directory.config.get_recipe_settings(recipe_number), "teaching", None)
    if source_directory and (
        source_directory.exists() or not _has_training_set(data_directory, recipe_number)
    ):
        import_labels(
            data_directory,
            recipe_number,
            source_directory,
            CONFIG_AUTHOR,
            is_training_set=True,
            progress=progress,
        )


def import_labels(
    data_directory: DataDirectory,
    recipe_number: int,
    source_directory: Path,
    username: str,
    *,
    is_training_set: bool = False,
    task: Task | None = None,
    options: DatasetOptions = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
    on_finding: Callable[[str], object] = lambda finding: None,
) -> ImportCounts:
    """Add the images that the recipe does not have yet, and correct the labels of the others.

    With `is_training_set`, new images are used for training and calibration. Otherwise a fifth is held out.
    """
    purpose: Purpose = "train" if is_training_set else "all"
    dataset = _load_source(data_directory, recipe_number, source_directory, task, options, purpose)
    for finding in dataset.findings:
        on_finding(finding)
    samples: dict[str, Sample] = {}
    for sample in dataset.samples:  # a file that is also filed as defective counts as such
        digest = compute_digest(sample.path.read_bytes())
        if digest not in samples or (sample.is_defective and not samples[digest].is_defective):
            samples[digest] = sample

    importer = _Importer(data_directory, recipe_number, username, is_training_set)
    # An undecodable image would fail every later retraining.
    new_samples = [
        sample for digest, sample in samples.items() if sample.encoding or not importer.find_labels(digest)
    ]
    for finding in resolve_annotations(measure_samples(new_samples, progress))[1]:
        on_finding(finding)
    outcomes: Counter[Outcome] = Counter()
    try:
        for sample_number, (digest, sample) in enumerate(samples.items(), 1):
            progress("Importing", sample_number, len(samples))
            outcomes[importer.import_sample(sample, digest)] += 1
            if sample.mask_path:  # release 0.1.0 imported a directory of masks as parts
                mask_labels = importer.find_labels(compute_digest(sample.mask_path.read_bytes()))
                outcomes["corrected"] += importer.exclude_labels(mask_labels)
    finally:
        if outcomes["imported"] or outcomes["corrected"]:
            image_type = "training" if is_training_set else "labelled"
            text = f"Imported {outcomes['imported']} {image_type} images from {source_directory}"
            text += f", and corrected {outcomes['corrected']} labels" * bool(outcomes["corrected"])
            data_directory.audit_log.add_entry(username, "import", text, recipe_number)
    return ImportCounts(outcomes["imported"], len(dataset.samples), outcomes["corrected"], outcomes["kept"])


class _Importer:
    def __init__(
        self, data_directory: DataDirectory, recipe_number: int, username: str, is_training_set: bool
    ) -> None:
        self._store, self._recipe_number = data_directory.labels, recipe_number
        self._username, self._is_training_set = username, is_training_set
        self._key_prefix = f"file{recipe_number}-"
        labels = self._store.list_all_labels(recipe_number)
        self._splitter = HoldoutSplitter(labels)
        self._labels_by_digest: dict[str, list[Label]] = defaultdict(list)
        for label in labels:
            self._labels_by_digest[label.digest].append(label)
            if label.key.endswith(label.digest[:CONVERSION_DIGEST_LENGTH]) and label.key.startswith(
                self._key_prefix
            ):
                source_digest = label.key.removeprefix(self._key_prefix)[:-CONVERSION_DIGEST_LENGTH]
                self._labels_by_digest[source_digest].append(label)

    def find_labels(self, digest: str) -> list[Label]:
        """Return the labels of the file with `digest`, in any conversion."""
        return self._labels_by_digest.get(digest, [])

    def import_sample(self, sample: Sample, source_digest: str) -> Outcome:
        labels, imported = self.find_labels(source_digest), self._read_annotation(sample)
        key, suffix, content = self._key_prefix + source_digest, sample.path.suffix.lower(), None
        if sample.encoding:  # stored as the line would store it
            content, suffix = encode_png(sample.load_image()), ".png"
            digest = compute_digest(content)
            key += digest[:CONVERSION_DIGEST_LENGTH]
            self.exclude_labels([label for label in labels if label.digest != digest])
            labels = [label for label in labels if label.digest == digest]
        if labels:
            current_labels = [label for label in labels if label.annotation] or labels[:1]
            return min(
                [self._correct_label(label, imported) for label in current_labels]
            )  # "corrected" first

        content = content or sample.path.read_bytes()
        self._discard_corrupt_label(key)
        label = Label(
            key=key,
            recipe=self._recipe_number,
            image_file=key + suffix,
            digest=compute_digest(content),
            source="teaching" if self._is_training_set else "review",
        )
        if not self._is_training_set:
            if imported.sidecar:
                label.source, label.is_holdout = imported.sidecar.source, imported.sidecar.is_holdout
            else:
                label.is_holdout = self._splitter.assign_holdout(label.digest, imported.annotation)
        self._add_annotation(label, imported, {label.image_file: content})
        return "imported"

    def exclude_labels(self, labels: list[Label]) -> int:
        """Exclude wrongly imported images from training, and return their count."""
        excluded_labels = [
            label for label in labels if label.annotation and label.key.startswith(self._key_prefix)
        ]
        for label in excluded_labels:
            annotation = Annotation(kind=None, author=self._username, time=time.time(), is_imported=True)
            self._add_annotation(label, ImportedAnnotation(annotation, None, None), {})
        return len(excluded_labels)

    def _read_annotation(self, sample: Sample) -> ImportedAnnotation:
        mask = sample.load_mask()
        sidecar = read_document(sample.path.with_name(sample.path.stem + LABEL_SIDECAR_SUFFIX), Label)
        if sidecar and (exported := sidecar.annotation) and _is_in_exported_directory(sample, exported):
            box_mask = Sample(sample.path, None, boxes=tuple(exported.boxes)).load_mask()
            if mask is None or (box_mask is not None and np.array_equal(mask, box_mask)):
                return ImportedAnnotation(replace(exported, mask_file=None), box_mask, sidecar)
            return ImportedAnnotation(replace(exported, boxes=[], is_complete=True), mask, sidecar)
        annotation = Annotation(
            kind=sample.label,
            grade=sample.grade,
            is_complete=mask is not None and sample.is_fully_annotated,
            author=self._username,
            time=time.time(),
            is_imported=True,
        )
        return ImportedAnnotation(annotation, mask, sidecar)

    def _correct_label(self, label: Label, imported: ImportedAnnotation) -> Outcome:
        """Apply what has changed in the dataset since it was last imported, or since it was exported."""
        latest = label.latest_annotation
        if latest and self._agrees_with(label, latest, imported):
            return "unchanged"
        imports = [item for item in label.annotations if self._is_imported(label, item) and not item.is_undo]
        if self._username == CONFIG_AUTHOR:  # it imports at every start, and must not undo a user's import
            imports = [annotation for annotation in imports if annotation.author == CONFIG_AUTHOR]
            if not imports:
                return "kept"
        exports = [
            annotation for annotation in label.annotations if annotation.time == imported.annotation.time
        ]
        is_excluded_by_review = latest and label.is_excluded and not latest.is_imported
        if is_excluded_by_review or any(
            self._agrees_with(label, item, imported) for item in imports[-1:] + exports
        ):
            return "kept"
        annotation = replace(imported.annotation, author=self._username, time=time.time(), is_imported=True)
        self._add_annotation(label, imported._replace(annotation=annotation), {})
        return "corrected"

    def _is_imported(self, label: Label, annotation: Annotation) -> bool:
        """Release 0.1.0 did not flag the annotation with which it imported a file."""
        is_first = annotation is label.annotations[0]
        return annotation.is_imported or (is_first and label.key.startswith(self._key_prefix))

    def _agrees_with(self, label: Label, stored: Annotation, imported: ImportedAnnotation) -> bool:
        """A dataset that merely lacks the grade or the boxes of a reviewed part does not contradict them."""
        annotation, is_reviewed = imported.annotation, not self._is_imported(label, stored)
        if stored.kind != annotation.kind or (
            stored.grade != annotation.grade and (annotation.grade or not is_reviewed)
        ):
            return False
        if imported.mask is None:
            return is_reviewed or not stored.mask_file
        with suppress(ImageError):  # the import replaces a corrupt mask
            stored_mask = convert_to_sample(self._store.directory, label, stored).load_mask()
            return stored_mask is not None and np.array_equal(stored_mask, imported.mask)
        return False

    def _add_annotation(self, label: Label, imported: ImportedAnnotation, files: dict[str, bytes]) -> None:
        annotation = imported.annotation
        if imported.mask is not None and not annotation.boxes:
            content = encode_mask(imported.mask)
            version = (
                f".{compute_digest(content)}" if label.annotations else ""
            )  # masks are never overwritten
            mask_file = f"{label.key}{version}.mask.png"
            annotation, files = replace(annotation, mask_file=mask_file), files | {mask_file: content}
        label.annotations = self._store.add_annotation(
            label.key, annotation, lambda: (label, {}), files
        ).annotations

    def _discard_corrupt_label(self, key: str) -> None:
        """The import recreates it."""
        try:
            self._store.get_label(key)
        except NewerSchemaError:
            raise
        except StorageError:
            (self._store.directory / f"{key}.json").unlink()


def _has_training_set(data_directory: DataDirectory, recipe_number: int) -> bool:
    return any(label.source == "teaching" for label in data_directory.labels.list_labels(recipe_number))


def _load_source(
    data_directory: DataDirectory,
    recipe_number: int,
    source_directory: Path,
    task: Task | None,
    options: DatasetOptions,
    purpose: Purpose,
) -> Dataset:
    """Without `task`, use the most informative task that fits both the directories and the recipe."""
    recipe = data_directory.recipes.get_recipe(recipe_number)
    if sidecar_path := next(source_directory.glob(f"*/*{LABEL_SIDECAR_SUFFIX}"), None):
        options = replace_options(options, good=options.good or GOOD_LABEL)  # `ok` may be a defect kind there
        purpose = "all"
    label = read_document(sidecar_path, Label) if sidecar_path else None
    has_only_grades = not label.annotations[-1].kind if label else recipe.task == "grades"
    if task or has_only_grades:
        return load_dataset(source_directory, task or "grade", options, purpose)
    with suppress(TaskMismatchError):
        return load_dataset(source_directory, "both", options, purpose)
    try:
        return load_dataset(source_directory, "defects" if label else None, options, purpose)
    except TaskMismatchError:
        version = recipe.active_version
        if recipe.task == "defects" or (
            not recipe.task
            and version
            and not Inspector.load(data_directory.recipes.get_model_path(recipe_number, version)).grades
        ):
            raise
    return load_dataset(source_directory, "grade", options, purpose)


def _is_in_exported_directory(sample: Sample, annotation: Annotation) -> bool:
    """Return False if the image was moved to another class directory after the export."""
    return (sample.label or GOOD_LABEL, sample.grade) == get_directory_names(annotation)
