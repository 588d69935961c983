"""YOLO, from Darknet or Ultralytics: a text file per image, with boxes, oriented boxes or polygons."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from linesvc.errors import DatasetError
from linesvc.image_io.shapes import Polygon
from linesvc.training.dataset.file_index import PATH_SEPARATOR_PATTERN, FileIndex, count_common_parts
from linesvc.training.dataset.formats.record import (
    ImageRecord,
    ShapeAnnotation,
    convert_parse_errors,
    read_lines,
)
from linesvc.training.dataset.names import fold_name, parse_split_name

CLASS_FILE_PATTERN = re.compile(r".*\.(names|labels|ya?ml)|(classes|_classes|labels)\.txt", re.IGNORECASE)
ROW_PATTERN = re.compile(rb"\d+(\s+[01]?\.\d+){4}")
MAX_COORDINATE = 1.5  # a shape may extend beyond the image, but larger values are in pixels


class ClassFile(NamedTuple):
    path: Path
    names: dict[int, str]
    settings: dict[str, Any]  # of `data.yaml`


def read_records(index: FileIndex) -> Iterator[ImageRecord]:
    class_files = _read_class_files(index)
    pairs = [(file, index.find_paired_image(file)) for file in index.list_unread_files(".txt")]
    # Other text files beside the images, such as a camera's settings, do not make a dataset YOLO.
    if not any(
        image and (class_files or file.location.holds_masks or ROW_PATTERN.search(file.path.read_bytes()))
        for file, image in pairs
    ):
        return
    class_file_by_directory: dict[tuple[str, ...], ClassFile | None] = {}
    label_directories = {file.location.parts for file, image in pairs if image}
    for file, image in pairs:
        parts = file.location.parts
        if not image and not (parts in label_directories and ROW_PATTERN.search(file.path.read_bytes())):
            continue
        if parts not in class_file_by_directory:
            class_file_by_directory[parts] = _select_class_file(class_files, file.path)
        class_file = class_file_by_directory[parts]
        index.mark_read(file)
        marks = []
        for line_number, line in enumerate(read_lines(file.path), 1):
            if line and not line.startswith("#"):
                with convert_parse_errors(f"{file.path}, line {line_number}"):
                    marks.append(_parse_row(line, class_file))
        yield ImageRecord("yolo", file.path, file.path.stem, image, marks)


def read_split_entries(index: FileIndex) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each split of `data.yaml` with the folded components of its directory or image list."""
    for class_file in _read_class_files(index):
        for key, value in class_file.settings.items():
            if split := parse_split_name(key):
                for entry in value if isinstance(value, list) else [value]:
                    parts = PATH_SEPARATOR_PATTERN.split(entry) if isinstance(entry, str) else []
                    yield split, tuple(fold_name(part) for part in parts if part.strip("."))


def _read_class_files(index: FileIndex) -> list[ClassFile]:
    """If the dataset is one split of an export, its class file is in a parent directory."""
    files = [file for file in index.other_files if CLASS_FILE_PATTERN.fullmatch(file.name)]
    paths = [file.path for file in files]
    if not paths and parse_split_name(index.directory.name):
        paths = [*index.directory.parent.glob("data.yaml")]
    class_files = [class_file for path in paths if (class_file := _read_class_file(path))]
    for file in files:
        if any(file.path == class_file.path for class_file in class_files):
            index.mark_read(file)
    return class_files


def _read_class_file(path: Path) -> ClassFile | None:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return ClassFile(path, {index: name for index, name in enumerate(read_lines(path)) if name}, {})
    with convert_parse_errors(path):
        settings = yaml.load(path.read_bytes(), yaml.BaseLoader)  # keeps the classes `no` and `01` as text
        if not isinstance(settings, dict) or not isinstance(names := settings.get("names"), list | dict):
            return None
        items = enumerate(names) if isinstance(names, list) else names.items()
        return ClassFile(path, {int(index): name.strip() for index, name in items}, settings)


def _select_class_file(class_files: list[ClassFile], label_path: Path) -> ClassFile | None:
    """Return the class file that is nearest to `label_path` in the directory tree."""
    depths = [count_common_parts(file.path.parts, label_path.parts) for file in class_files]
    nearest = [file for file, depth in zip(class_files, depths, strict=True) if depth == max(depths)]
    for other in nearest[1:]:
        if other.names != nearest[0].names:
            raise DatasetError(f"{nearest[0].path} and {other.path} name different classes; remove one")
    return max(nearest, key=lambda file: len(file.settings), default=None)


def _parse_row(line: str, class_file: ClassFile | None) -> ShapeAnnotation:
    class_value, *values = map(float, line.split())
    if not class_value.is_integer() or (class_file and class_value not in class_file.names):
        raise ValueError(
            f"class {class_value:g} is not in {class_file.path if class_file else 'the integers'}"
        )
    label = class_file.names[int(class_value)] if class_file else f"class {class_value:g}"
    if class_file and "kpt_shape" in class_file.settings:
        values = values[:4]
    values = values[: len(values) // 2 * 2]  # an odd value at the end is a confidence or a track id
    if len(values) < 4 or max(map(abs, values)) > MAX_COORDINATE:
        raise ValueError(f"expected a class and at least 4 coordinates from 0 to 1, not {line[:80]!r}")
    if len(values) > 4:
        return ShapeAnnotation(label, (Polygon(tuple(values), is_normalized=True),))
    x, y, width, height = values
    box = Polygon.from_box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, is_normalized=True)
    return ShapeAnnotation(label, (box,))
