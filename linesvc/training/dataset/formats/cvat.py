"""CVAT for images: CVAT's own XML, one file for all images."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from linesvc.image_io.shapes import Polygon, RunLengths, Shape
from linesvc.training.dataset.file_index import DatasetFile, FileIndex
from linesvc.training.dataset.formats.record import ImageRecord, ShapeAnnotation, parse_image_shape
from linesvc.training.dataset.names import parse_split_name


def parse_document(root: Element, source: DatasetFile, index: FileIndex) -> Iterator[ImageRecord]:
    if root.find("track") is not None:
        raise ValueError("it has video tracks; export the task as 'CVAT for images' or COCO")
    for image in root.iterfind("image"):
        name, subset = image.attrib["name"], image.get("subset", "")
        split = parse_split_name(subset)
        yield ImageRecord(
            "cvat",
            source.path,
            name,
            index.find_referenced_image(source, f"{subset}/{name}" if subset else name),
            [ShapeAnnotation(element.attrib["label"], _parse_shapes(element)) for element in image],
            parse_image_shape(image.get("height"), image.get("width")),
            split,
        )


def _parse_shapes(element: Element) -> tuple[Shape, ...]:
    attributes, rotation = element.attrib, float(element.get("rotation", 0))
    match element.tag:
        case "tag":
            return ()
        case "box":
            x0, y0, x1, y1 = (float(attributes[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
            return (Polygon.from_box(x0, y0, x1, y1).rotate(rotation),)
        case "ellipse":
            ellipse = Polygon.from_ellipse(*(float(attributes[key]) for key in ("cx", "cy", "rx", "ry")))
            return (ellipse.rotate(rotation),)
        case "polygon" | "polyline" | "points":
            texts = attributes["points"].split(";") if element.tag == "points" else [attributes["points"]]
            is_closed = element.tag == "polygon"
            return tuple(Polygon(tuple(map(float, re.split("[,;]", text))), is_closed) for text in texts)
        case "mask":
            height, width, x, y = (int(attributes[key]) for key in ("height", "width", "left", "top"))
            return (RunLengths(tuple(map(int, attributes["rle"].split(","))), (height, width), (x, y)),)
    raise ValueError(f"the shape <{element.tag}> is not supported")
