"""Export of labels, as a directory per class or as COCO."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import msgspec
import numpy as np
from pycocotools import mask as coco_mask

from linesvc.errors import StorageError
from linesvc.image_io import MASK_STEM_SUFFIX, read_shape
from linesvc.parallel import Progress, ignore_progress
from linesvc.samples import Box, Sample
from linesvc.services.label_import_export.conversion import (
    convert_to_sample,
    encode_mask,
    get_directory_names,
)
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.documents import encode_document
from linesvc.storage.labels import Label
from linesvc.training.dataset.formats import LABEL_SIDECAR_SUFFIX
from linesvc.training.dataset.formats.coco import (
    CocoAnnotation,
    CocoAttributes,
    CocoCategory,
    CocoDocument,
    CocoImage,
    CocoRunLengths,
)


def export_labels(
    data_directory: DataDirectory,
    recipe_number: int,
    output_directory: Path,
    progress: Progress = ignore_progress,
) -> int:
    """Write the recipe's labelled images to `output_directory`, and return their count.

    A mask asserts that all other pixels are good, so boxes become a mask only for a complete annotation.
    Each image's sidecar holds what the layout cannot express, such as boxes and authors.
    """
    labels = _list_labels_to_export(data_directory, recipe_number, output_directory)
    has_only_grades = not any(label.annotations[-1].kind for label in labels)
    for label_number, label in enumerate(labels, 1):
        progress("Exporting", label_number, len(labels))
        annotation = label.annotations[-1]
        sample = convert_to_sample(data_directory.labels.directory, label)
        kind_name, grade_name = get_directory_names(annotation)
        class_directory = output_directory / ("" if has_only_grades else kind_name) / (grade_name or "")
        class_directory.mkdir(parents=True, exist_ok=True)
        (class_directory / label.image_file).write_bytes(sample.path.read_bytes())
        (class_directory / f"{label.key}{LABEL_SIDECAR_SUFFIX}").write_bytes(encode_document(label))
        if annotation.is_complete and (mask := sample.load_mask()) is not None:
            (class_directory / f"{label.key}{MASK_STEM_SUFFIX}.png").write_bytes(encode_mask(mask))
    return len(labels)


def export_coco(
    data_directory: DataDirectory,
    recipe_number: int,
    output_directory: Path,
    progress: Progress = ignore_progress,
) -> int:
    """Write the good and the defective images in CVAT's layout of COCO, and return their count."""
    labels = _list_labels_to_export(data_directory, recipe_number, output_directory)
    samples = [convert_to_sample(data_directory.labels.directory, label) for label in labels]
    if not (samples := [sample for sample in samples if sample.label]) and labels:
        raise StorageError(
            f"recipe {recipe_number} has only grades, which COCO cannot hold; omit --format coco"
        )
    kinds = sorted({str(sample.label) for sample in samples if sample.is_defective})
    document = CocoDocument([], [], [CocoCategory(number, kind) for number, kind in enumerate(kinds, 1)])
    (image_directory := output_directory / "images" / "default").mkdir(parents=True)
    for image_id, sample in enumerate(samples, 1):
        progress("Exporting", image_id, len(samples))
        (image_directory / sample.path.name).write_bytes(sample.path.read_bytes())
        height, width = read_shape(sample.path)
        document.images.append(CocoImage(image_id, sample.path.name, width, height))
        if not sample.is_defective:
            continue
        regions = list(_find_regions(sample))
        attributes = CocoAttributes(localized=bool(regions), complete=sample.is_fully_annotated)
        for (x0, y0, x1, y1), run_lengths, area in regions or [((0, 0, width, height), None, width * height)]:
            document.annotations.append(
                CocoAnnotation(
                    id=len(document.annotations) + 1,
                    image_id=image_id,
                    category_id=kinds.index(str(sample.label)) + 1,
                    bbox=[x0, y0, x1 - x0, y1 - y0],
                    segmentation=run_lengths or [],
                    area=area,
                    iscrowd=int(run_lengths is not None),  # by convention, it selects RLE
                    attributes=attributes,
                )
            )
    (annotation_directory := output_directory / "annotations").mkdir()
    content = msgspec.json.encode({"info": {}, "licenses": [], **msgspec.to_builtins(document)})
    (annotation_directory / "instances_default.json").write_bytes(content)
    return len(samples)


def _list_labels_to_export(
    data_directory: DataDirectory, recipe_number: int, output_directory: Path
) -> list[Label]:
    data_directory.recipes.get_recipe(recipe_number)  # Raises if the recipe does not exist.
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise StorageError(f"{output_directory} is not an empty directory")
    return data_directory.labels.list_labels(recipe_number)


def _find_regions(sample: Sample) -> Iterator[tuple[Box, CocoRunLengths | None, int]]:
    """Yield each defect's box, its pixels unless they fill the box, and its area."""
    for x0, y0, x1, y1 in sample.boxes:
        yield (x0, y0, x1, y1), None, (x1 - x0) * (y1 - y0)
    if sample.mask_path and (mask := sample.load_mask()) is not None:
        _, components, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        for number, (x, y, width, height, area) in enumerate(statistics[1:].tolist(), 1):
            run_lengths = None
            if area < width * height:
                encoded = coco_mask.encode(np.asfortranarray(components == number).view(np.uint8))
                run_lengths = CocoRunLengths(encoded["counts"].decode(), tuple(encoded["size"]))
            yield (x, y, x + width, y + height), run_lengths, area
