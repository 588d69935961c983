"""COCO: boxes, polygons and RLE masks."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from linesvc.image_io.shapes import Polygon, RunLengths, Shape
from linesvc.training.dataset.file_index import DatasetFile, FileIndex, get_named_split
from linesvc.training.dataset.formats.record import ImageRecord, ShapeAnnotation, parse_image_shape

Identifier = int | str


class CocoImage(Struct):
    id: Identifier
    file_name: str
    width: float | None = None
    height: float | None = None


class CocoCategory(Struct):
    id: Identifier
    name: str | int


class CocoRunLengths(Struct):
    counts: tuple[int, ...] | str
    size: tuple[int, int]


class CocoAttributes(Struct, omit_defaults=True):
    rotation: float = 0  # CVAT's, of `bbox`
    # Written by `captures export`.
    localized: bool = True  # False: `bbox` is the whole image, since the defect's location is unknown
    complete: bool = True  # False: the image may have other defects


class CocoAnnotation(Struct, kw_only=True):
    id: Identifier | None = None
    image_id: Identifier
    category_id: Identifier
    bbox: list[float] | None = None
    segmentation: list[list[float] | float] | CocoRunLengths | None = None
    area: float | None = None
    iscrowd: int | bool | None = 0
    attributes: CocoAttributes | list[Any] | None = None


class CocoDocument(Struct):
    images: list[CocoImage]
    annotations: list[CocoAnnotation] = []
    categories: list[CocoCategory] = []


def parse_document(raw: Any, source: DatasetFile, index: FileIndex) -> Iterable[ImageRecord]:
    document = msgspec.convert(raw, CocoDocument, strict=False)
    labels = {str(category.id): str(category.name) for category in document.categories}
    records: dict[str, ImageRecord] = {}
    for image in document.images:
        if str(image.id) in records:
            raise ValueError(f"image id {image.id} is used twice")
        records[str(image.id)] = ImageRecord(
            "coco",
            source.path,
            image.file_name,
            index.find_referenced_image(source, image.file_name),
            image_shape=parse_image_shape(image.height, image.width),
            split=get_named_split(source),
        )
    for annotation in document.annotations:
        if (record := records.get(str(annotation.image_id))) is None:
            raise ValueError(f"image_id {annotation.image_id} is not in `images`")
        if (label := labels.get(str(annotation.category_id))) is None:
            raise ValueError(f"category_id {annotation.category_id} is not in `categories`")
        attributes = annotation.attributes
        attributes = attributes if isinstance(attributes, CocoAttributes) else CocoAttributes()
        record.marks.append(ShapeAnnotation(label, _parse_shapes(annotation, attributes)))
        record.is_complete &= attributes.complete and attributes.localized
    return records.values()


def _parse_shapes(annotation: CocoAnnotation, attributes: CocoAttributes) -> tuple[Shape, ...]:
    """Prefer the segmentation to the box around it."""
    segmentation = annotation.segmentation or []
    if isinstance(segmentation, CocoRunLengths):
        return (RunLengths(segmentation.counts, segmentation.size),)
    rings = [item for item in segmentation if isinstance(item, list)]
    rings.append([item for item in segmentation if not isinstance(item, list)])  # an unnested polygon
    if polygons := tuple(Polygon(tuple(ring)) for ring in rings if ring):
        return polygons
    if not annotation.bbox or not attributes.localized:
        return ()
    if len(annotation.bbox) != 4:
        raise ValueError(f"bbox is {annotation.bbox}; expected [x, y, width, height]")
    x, y, width, height = annotation.bbox
    return (Polygon.from_box(x, y, x + width, y + height).rotate(attributes.rotation),)
