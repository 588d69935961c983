"""Parsers of annotation files, one module a format. A file's content, not its name, gives its format."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from linesvc.training.dataset.file_index import DatasetFile, FileIndex
from linesvc.training.dataset.formats import coco, cvat, labelme, voc, yolo
from linesvc.training.dataset.formats.record import ImageRecord, convert_parse_errors
from linesvc.training.dataset.options import DatasetFormat

# `captures export` writes these beside the images, and `captures import` reads them itself.
LABEL_SIDECAR_SUFFIX = ".label.json"
PARSERS: dict[DatasetFormat, Callable[[Any, DatasetFile, FileIndex], Iterable[ImageRecord]]] = {
    "coco": coco.parse_document,
    "labelme": labelme.parse_document,
    "voc": voc.parse_document,
    "cvat": cvat.parse_document,
}


def read_records(index: FileIndex, selected_format: DatasetFormat | None) -> Iterator[ImageRecord]:
    """Parse the annotation files of `selected_format`, or of every format."""
    for file in index.list_unread_files(".json", ".xml"):
        if file.name.endswith(LABEL_SIDECAR_SUFFIX):
            index.mark_read(file)
        elif selected_format in (None, *(("coco", "labelme") if file.suffix == ".json" else ("voc", "cvat"))):
            with convert_parse_errors(file.path):
                content = file.path.read_bytes()
                document = json.loads(content) if file.suffix == ".json" else ElementTree.fromstring(content)
                if (file_format := _detect_format(document)) and selected_format in (None, file_format):
                    index.mark_read(file)
                    yield from PARSERS[file_format](document, file, index)
    if selected_format in (None, "yolo"):
        yield from yolo.read_records(index)


def _detect_format(document: object) -> DatasetFormat | None:
    match document:
        case {"images": _, "annotations": _} | {"images": _, "categories": _}:
            return "coco"
        case {"shapes": _}:
            return "labelme"
        case ElementTree.Element(tag="annotation"):
            return "voc"
        case ElementTree.Element(tag="annotations"):
            return "cvat"
        case [{"data": _, "annotations": _}, *_]:
            raise ValueError("it is Label Studio's own JSON; export the project as COCO, YOLO or Pascal VOC")
    return None
