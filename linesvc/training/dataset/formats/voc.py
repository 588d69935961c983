"""Pascal VOC: an XML file per image, with the polygons that Roboflow and LabelMe's XML add to it."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from linesvc.image_io.shapes import Polygon, Shape
from linesvc.training.dataset.file_index import DatasetFile, FileIndex
from linesvc.training.dataset.formats.record import ImageRecord, ShapeAnnotation, parse_image_shape

BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


def parse_document(root: Element, source: DatasetFile, index: FileIndex) -> Iterator[ImageRecord]:
    reference = root.findtext("filename") or source.path.stem
    yield ImageRecord(
        "voc",
        source.path,
        reference,
        index.find_paired_image(source) or index.find_referenced_image(source, reference),
        [
            ShapeAnnotation(_get_text(element, "name"), _parse_shapes(element))
            for element in root.iterfind("object")
            if element.findtext("deleted") != "1"
        ],
        parse_image_shape(root.findtext("size/height"), root.findtext("size/width")),
    )


def _parse_shapes(element: Element) -> tuple[Shape, ...]:
    if (polygon := element.find("polygon")) is not None:  # <x1>, <y1>, ..., or <pt><x>, <y></pt>, ...
        values = [
            child.text or "" for child in polygon.iter() if child.tag.rstrip("0123456789") in ("x", "y")
        ]
        coordinates = tuple(map(float, values))
        if len(coordinates) == 4:
            return (Polygon.from_box(coordinates[0], coordinates[1], coordinates[2], coordinates[3]),)
        if coordinates:
            return (Polygon(coordinates),)
    box = element.find("bndbox")
    if box is None and (box := element.find("segm/box")) is None:
        return ()
    x0, y0, x1, y1 = (float(_get_text(box, tag)) for tag in BOX_TAGS)
    rotation = element.findtext("attributes/attribute[name='rotation']/value")  # CVAT's
    return (Polygon.from_box(x0, y0, x1, y1).rotate(float(rotation or 0)),)


def _get_text(element: Element, tag: str) -> str:
    if not (text := element.findtext(tag)):
        raise ValueError(f"<{element.tag}> has no <{tag}>")
    return text
