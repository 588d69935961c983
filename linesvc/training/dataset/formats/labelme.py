"""LabelMe's JSON: a file per image."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from linesvc.image_io.shapes import Bitmap, Polygon, Shape
from linesvc.training.dataset.file_index import DatasetFile, FileIndex
from linesvc.training.dataset.formats.record import ImageRecord, ShapeAnnotation, parse_image_shape


class LabelMeShape(Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: bytes | None = None  # a PNG of the rectangle `points`


class LabelMeDocument(Struct, rename="camel"):
    shapes: list[LabelMeShape]
    flags: dict[str, bool] | None = None
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def parse_document(raw: Any, source: DatasetFile, index: FileIndex) -> Iterator[ImageRecord]:
    document = msgspec.convert(raw, LabelMeDocument, strict=False)
    reference = document.image_path or source.path.stem
    marks = [ShapeAnnotation(str(shape.label), (_parse_shape(shape),)) for shape in document.shapes]
    yield ImageRecord(
        "labelme",
        source.path,
        reference,
        index.find_paired_image(source) or index.find_referenced_image(source, reference),
        marks or [ShapeAnnotation(name) for name, is_set in (document.flags or {}).items() if is_set],
        parse_image_shape(document.image_height, document.image_width),
    )


def _parse_shape(shape: LabelMeShape) -> Shape:
    coordinates = tuple(value for point in shape.points for value in point)
    match shape.shape_type, shape.points:
        case "rectangle", [(x0, y0), (x1, y1)]:
            return Polygon.from_box(x0, y0, x1, y1)
        case "circle", [centre, rim]:
            return Polygon.from_ellipse(*centre, math.dist(centre, rim), math.dist(centre, rim))
        case "mask", [(x, y), _] if shape.mask:
            return Bitmap(shape.mask, (int(x), int(y)))
        case (("polygon" | "rectangle" | "oriented_rectangle" | "rotation" | None), _):
            return Polygon(coordinates)
        case (("line" | "linestrip" | "point"), _):
            return Polygon(coordinates, is_closed=False)
    raise ValueError(f"shape_type {shape.shape_type!r} with {len(shape.points)} points is not supported")
