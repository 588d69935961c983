"""Reading a dataset in any supported layout, with an account of what was inferred and what was skipped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from linesvc.errors import DatasetError
from linesvc.samples import GOOD_LABEL, Sample
from linesvc.training.dataset.annotations import Annotations
from linesvc.training.dataset.file_index import DatasetFile, FileIndex
from linesvc.training.dataset.labelling import SampleLabeller
from linesvc.training.dataset.names import format_list, parse_split_name
from linesvc.training.dataset.options import DEFAULT_OPTIONS, DatasetOptions, Task, check_choice

Purpose = Literal["train", "test", "all"]

FORMAT_TITLES = {
    "coco": "COCO",
    "yolo": "YOLO",
    "voc": "Pascal VOC",
    "labelme": "LabelMe",
    "cvat": "CVAT XML",
}
SPLIT_PREFERENCES = {"train": ("train", "val", "test"), "test": ("test", "val", "train")}


class TaskMismatchError(DatasetError):
    """The dataset lacks the directories that the task needs."""


@dataclass(frozen=True)
class Dataset:
    samples: list[Sample]  # in name order
    findings: list[str]  # for the user
    split_names: set[str]  # including those that were not selected


def read_dataset(directory: Path, task: Task | None = None) -> list[Sample]:
    """Return the training samples of `directory`."""
    return load_dataset(directory, task).samples


def load_dataset(
    directory: Path,
    task: Task | None = None,
    options: DatasetOptions = DEFAULT_OPTIONS,
    purpose: Purpose = "train",
) -> Dataset:
    """Read the split of `directory` that `options` names, or else the one for `purpose`.

    Task `defects`: good parts and defect classes. `grade`: one subdirectory per grade. `both`: as `defects`,
    with one subdirectory per grade inside the good class.
    """
    check_choice("task", task, get_args(Task))
    if not directory.is_dir():
        raise DatasetError(f"{directory}: no such directory")
    index = FileIndex(directory.absolute())
    if not index.images:
        raise DatasetError(f"{index.directory}: contains no images")
    annotations = Annotations.create_empty() if task == "grade" else Annotations.read(index, options.format)
    if options.format not in (None, "directories", *annotations.formats):
        raise DatasetError(f"--format {options.format}: {index.directory} has no annotations in this format")
    labeller = SampleLabeller(index, annotations, task, options)

    # Images outside the splits of an export are extra training data.
    splits = {image: labeller.get_split(image) for image in index.images}
    split_counts = (
        Counter(split or "train" for split in splits.values()) if any(splits.values()) else Counter()
    )
    selected_splits = _select_splits(index.directory, split_counts, options.split, purpose)
    images = [image for image, split in splits.items() if (split or "train") in selected_splits]
    sample_by_image = {image: labeller.create_sample(image) for image in images}
    samples = [sample for sample in sample_by_image.values() if sample]
    unlabelled_paths = [image.path for image, sample in sample_by_image.items() if not sample]
    if unlabelled_paths and (options.unannotated != "skip" or not samples):
        raise DatasetError(
            f"{unlabelled_paths[0]} has no label: put each image in a subdirectory named after its label, "
            f"such as {index.directory / GOOD_LABEL}, or annotate it. For all {len(unlabelled_paths)} such "
            f"images, add --unannotated good or --unannotated skip:{format_list(unlabelled_paths)}"
        )
    if labeller.conflicts:
        raise DatasetError(
            "these images are in the good class, but have defects marked. Move them, or remove the marks:"
            + format_list(image.path for image in labeller.conflicts)
        )
    _check_task(index.directory, samples, task, purpose, labeller.is_export)

    findings = [f"Format: {_describe_format(annotations, labeller, split_counts)}"]
    if split_counts:
        descriptions = (
            f"{name} {count} ({'used' if name in selected_splits else 'not used; see --split'})"
            for name, count in split_counts.items()
        )
        findings.append(f"Splits: {', '.join(descriptions)}")
    if task != "grade":
        findings.append(f"Good class: {_describe_good_class(samples, labeller)}")
    counts = ", ".join(f"{count} {name}" for name, count in count_classes(samples).items())
    findings.append(f"Images: {counts}")
    if task != "grade":
        findings.append(f"Annotations used: {_describe_annotations(samples)}")
    findings += [
        f"{len(images)} images {remark}, such as {images[0].path}"
        for remark, images in labeller.remarks.items()
    ]
    skipped_files = [*index.unread_files, *(index.masks if task == "grade" else ())]
    findings += _describe_skipped_files(skipped_files, annotations.orphans, unlabelled_paths)
    return Dataset(samples, findings, set(split_counts))


def count_classes(samples: Sequence[Sample]) -> dict[str, int]:
    """Count the samples by label, or by "grade NAME"."""
    return dict(Counter(f"grade {sample.grade}" if sample.grade else str(sample.label) for sample in samples))


def _select_splits(
    directory: Path, counts: Counter[str], requested: str | None, purpose: Purpose
) -> set[str]:
    if requested == "all" or (not requested and (purpose == "all" or not counts)):
        return {"train", *counts}
    if not requested:
        return {next(name for name in SPLIT_PREFERENCES[purpose] if name in counts)}
    names = {parse_split_name(name) or name for name in requested.split(",")}
    if unknown_names := names - set(counts):
        raise DatasetError(
            f"--split {min(unknown_names)}: the splits of {directory} are {', '.join(counts) or 'none'}"
        )
    return names


def _check_task(
    directory: Path, samples: list[Sample], task: Task | None, purpose: Purpose, is_export: bool
) -> None:
    if task == "both" and not any(sample.grade for sample in samples):
        raise TaskMismatchError(
            f"--task both needs a subdirectory for each grade inside {directory / GOOD_LABEL}"
        )
    if task == "grade" or is_export or any(sample.is_good for sample in samples):
        return
    totals = Counter(str(sample.label) for sample in samples)
    localized_counts = Counter(sample.label for sample in samples if sample.is_localized)
    if task is None and not localized_counts:
        raise TaskMismatchError(
            f"{directory} has no subdirectory 'good' and no masks. If one of {', '.join(map(repr, totals))} "
            "holds the good parts, add --good NAME; if they are grades, add --task grade; "
            "if all are defect classes, add --task defects"
        )
    unclear_labels = [label for label, total in totals.items() if 2 * localized_counts[label] < total]
    if localized_counts and unclear_labels and (task is None or purpose == "train"):
        raise DatasetError(
            f"{directory} has no subdirectory 'good', and most images of {unclear_labels} "
            "have no mask. If they are good parts, add --good NAME; if not, add their masks or good parts"
        )


def _describe_format(annotations: Annotations, labeller: SampleLabeller, split_counts: Counter[str]) -> str:
    titles = [FORMAT_TITLES[name] for name in annotations.formats]
    if not labeller.is_export:
        has_ground_truth = any("ground_truth" in mask.location.parts for mask in annotations.masks.values())
        titles.append("MVTec AD" if split_counts and has_ground_truth else "a directory per class")
    return ", ".join([*titles, *["masks"] * bool(annotations.masks)])


def _describe_good_class(samples: list[Sample], labeller: SampleLabeller) -> str:
    if not any(sample.is_good for sample in samples):
        return "none, so every image counts as defective. If a class is good, add --good NAME"
    names = [*map(repr, labeller.good_names), *["images without marked defects"] * labeller.is_export]
    return ", and ".join(names) or "images without marked defects"


def _describe_annotations(samples: list[Sample]) -> str:
    defective = [sample for sample in samples if sample.is_defective]
    if not (localized_count := sum(sample.is_localized for sample in defective)):
        return "none"
    counts = {
        "masks": sum(sample.mask_path is not None for sample in defective),
        "boxes or shapes": sum(len(drawing.shapes) for sample in defective for drawing in sample.drawings),
    }
    totals = " and ".join(f"{count} {name}" for name, count in counts.items() if count)
    return f"{totals}, on {localized_count} of {len(defective)} defective images"


def _describe_skipped_files(
    unread_files: list[DatasetFile], orphans: list[str], unlabelled_paths: list[Path]
) -> Iterator[str]:
    groups: dict[str, Sequence[object]] = {
        "files that are neither parts nor annotations in use": [file.path for file in unread_files],
        "annotations or masks without an image": orphans,
        "images without a label": unlabelled_paths,
    }
    if not any(groups.values()):
        yield "Skipped: nothing"
    for description, items in groups.items():
        if items:
            yield f"Skipped {len(items)} {description}:{format_list(items)}"
