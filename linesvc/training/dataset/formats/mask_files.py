"""Mask images, and the class maps that CVAT and Roboflow export with them."""

import csv

import numpy as np

from linesvc.errors import DatasetError
from linesvc.image_io.decoding import decode_file
from linesvc.image_io.masks import find_foreground
from linesvc.training.dataset.file_index import DatasetFile, FileIndex
from linesvc.training.dataset.formats.record import ShapeAnnotation, convert_parse_errors, read_lines
from linesvc.training.dataset.names import fold_name, format_list

DEFAULT_DEFECT_LABEL = "defect"
Colour = tuple[int, ...]  # blue, green, red


def pair_masks(index: FileIndex) -> tuple[dict[DatasetFile, DatasetFile], list[DatasetFile]]:
    """Return the mask of each image that has one, and the masks that have no image."""
    masks: dict[DatasetFile, DatasetFile] = {}
    orphans = []
    for mask in index.masks:
        if "segmentationobject" in map(fold_name, mask.location.parts):  # repeats `SegmentationClass`
            continue
        if (image := index.find_paired_image(mask)) is None:
            orphans.append(mask)
        elif (first_mask := masks.setdefault(image, mask)) is not mask:
            raise DatasetError(f"{image.path} has two masks; remove {first_mask.path} or {mask.path}")
    if any(mask.location.holds_masks for mask in orphans) and not masks:
        raise DatasetError(
            "no mask matches an image. Name each mask as its image, or as its image with `_mask`. If these "
            f"are parts, rename their directory:{format_list(mask.path for mask in orphans)}"
        )
    return masks, orphans


def read_class_map(index: FileIndex) -> dict[Colour, str]:
    """Return the classes of the masks' colours, from `labelmap.txt` or `_classes.csv`."""
    class_map: dict[Colour, str] = {}
    for file in index.list_unread_files(".txt", ".csv"):
        if file.name not in ("labelmap.txt", "_classes.csv"):
            continue
        lines = [line for line in read_lines(file.path) if line and not line.startswith("#")]
        with convert_parse_errors(file.path):
            if file.suffix == ".txt":  # label:r,g,b:parts:actions
                rows = [line.rsplit(":", 3) for line in lines if ":" in line]
                class_map |= {tuple(map(int, row[1].split(",")))[::-1]: row[0] for row in rows if row[1]}
            else:  # Pixel Value, Class
                class_map |= {(int(row[0]),) * 3: row[1] for row in csv.reader(lines) if row[0].isdecimal()}
        index.mark_read(file)
    return class_map


def read_mask_marks(mask: DatasetFile, class_map: dict[Colour, str]) -> list[ShapeAnnotation]:
    """Return a mark for each class in `mask`, and so none if it is empty."""
    decoded = decode_file(mask.path)
    foreground = find_foreground(decoded)
    if not foreground.any() or not class_map:
        return [ShapeAnnotation(DEFAULT_DEFECT_LABEL)] * int(foreground.any())
    colours = np.unique(np.atleast_3d(decoded.pixels)[foreground], axis=0)
    labels = {class_map.get(tuple(np.resize(colour, 3).tolist())) for colour in colours} - {None}
    return [ShapeAnnotation(str(label)) for label in labels or [DEFAULT_DEFECT_LABEL]]
