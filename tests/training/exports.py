"""Writes one set of annotated parts in the layout of each annotation tool."""

import hashlib
import json
from functools import partial
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np
from pycocotools import mask as coco_mask

CLASS_NAMES = ("crack", "斑点")


class Part(NamedTuple):
    name: str
    image: np.ndarray
    label: str
    boxes: list[tuple[int, int, int, int]]
    split: str

    @property
    def mask(self):
        mask = np.zeros(self.image.shape[:2], np.uint8)
        for x0, y0, x1, y1 in self.boxes:
            mask[y0:y1, x0:x1] = 255
        return mask

    @property
    def polygons(self):
        return [[x0, y0, x1, y0, x1, y1, x0, y1] for x0, y0, x1, y1 in self.boxes]

    @property
    def description(self):
        return describe_image(self.image, self.label, self.mask > 0 if self.boxes else None)


def describe_image(image, label, mask):
    digest = hashlib.sha256(image.tobytes()).hexdigest()[:8]
    return digest, label, "" if mask is None else hashlib.sha256(mask.tobytes()).hexdigest()[:8]


def describe_samples(samples):
    return sorted(describe_image(sample.load_image(), sample.label, sample.load_mask()) for sample in samples)


def create_parts():
    rng = np.random.default_rng(0)
    annotations = [
        *[("good", [], split) for split in ("train", "train", "valid", "test")],
        ("crack", [(3, 5, 30, 9), (40, 20, 41, 37)], "train"),
        ("斑点", [(0, 0, 4, 3)], "train"),
        ("斑点", [(49, 31, 53, 37)], "valid"),
        ("crack", [(11, 7, 19, 30)], "test"),
    ]
    return [
        Part(f"tile {number}.rf", rng.integers(50, 200, (37, 53, 3), np.uint8), *annotation)
        for number, annotation in enumerate(annotations)
    ]


def write_file(path, content):
    """Write an image, text, or a JSON document."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        path.write_bytes(cv2.imencode(path.suffix, content)[1].tobytes())
    else:
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, indent=1)
        path.write_text(text, "utf-8")


def write_directories(directory, parts, mask_pattern="{label}/{name}_mask.png"):
    for part in parts:
        write_file(directory / part.label / f"{part.name}.png", part.image)
        if part.boxes:
            write_file(directory / mask_pattern.format(label=part.label, name=part.name), part.mask)


def write_mvtec(directory, parts):
    """Files are numbered from 000 in each directory."""
    for part in parts:
        split = "train" if part.label == "good" and part.split == "train" else "test"
        number = len(list((directory / split / part.label).glob("*")))
        write_file(directory / split / part.label / f"{number:03}.png", part.image)
        if part.boxes:
            write_file(directory / "ground_truth" / part.label / f"{number:03}_mask.png", part.mask)
    write_file(directory / "license.txt", "A licence.\n")


def write_flat_masks(directory, parts):
    for part in parts:
        write_file(directory / "photos" / f"{part.name}.png", part.image)
        write_file(directory / "masks" / f"{part.name}.png", part.mask)


def write_roboflow_masks(directory, parts):
    for part in parts:
        value = CLASS_NAMES.index(part.label) + 1 if part.boxes else 0
        write_file(directory / part.split / f"{part.name}.png", part.image)
        write_file(directory / part.split / f"{part.name}_mask.png", part.mask // 255 * np.uint8(value))
        write_file(
            directory / part.split / "_classes.csv", "Pixel Value, Class\n0, background\n1, crack\n2, 斑点"
        )


def count_runs(values):
    return [0] * bool(values[0]) + [len(list(run)) for _, run in groupby(values)]


def create_coco(parts, name_pattern, get_segmentation=lambda part, index: []):
    return {
        "info": {"year": ""},
        "categories": [
            {"id": 0, "name": "defects", "supercategory": "none"},
            *({"id": 3 + i, "name": name, "supercategory": "defects"} for i, name in enumerate(CLASS_NAMES)),
        ],
        "images": [
            {
                "id": i,
                "file_name": name_pattern.format(part.name),
                "height": len(part.image),
                "width": len(part.image[0]),
            }
            for i, part in enumerate(parts)
        ],
        "annotations": [
            {
                "image_id": image_id,
                "category_id": 3 + CLASS_NAMES.index(part.label),
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "segmentation": get_segmentation(part, index),
                "attributes": {"occluded": False, "rotation": 0.0},
            }
            for image_id, part in enumerate(parts)
            for index, (x0, y0, x1, y1) in enumerate(part.boxes)
        ],
    }


def group_by_split(parts):
    splits = dict.fromkeys(part.split for part in parts)
    return [(split, [part for part in parts if part.split == split]) for split in splits]


def write_coco_cvat(directory, parts):
    def encode_runs(part, _):
        return {"counts": count_runs(part.mask.ravel("F")), "size": part.mask.shape}

    for split, members in group_by_split(parts):
        members = [part._replace(name=f"frame_{number:06}") for number, part in enumerate(members)]
        write_file(
            directory / f"annotations/instances_{split.title()}.json",
            create_coco(members, "{}.png", encode_runs),
        )
        for part in members:
            write_file(directory / f"images/{split.title()}/{part.name}.png", part.image)


def write_coco_roboflow(directory, parts):
    for split, members in group_by_split(parts):
        document = create_coco(members, "{}.png", lambda part, index: [part.polygons[index]])
        write_file(directory / split / "_annotations.coco.json", document)
        for part in members:
            write_file(directory / split / f"{part.name}.png", part.image)
    write_file(directory / "README.roboflow.txt", "Exported.\n")


def write_coco_flat(directory, parts, name_pattern, **keywords):
    write_file(directory / "result.json", create_coco(parts, name_pattern, **keywords))
    for part in parts:
        write_file(directory / f"images/{part.name}.png", part.image)


def compress_runs(part, _):
    encoded = coco_mask.encode(np.asfortranarray(part.mask // 255))
    return encoded | {"counts": encoded["counts"].decode()}


def format_yolo_rows(part, as_polygons=False):
    boxes = [[(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0] for x0, y0, x1, y1 in part.boxes]
    rows = (
        np.reshape(row, (-1, 2)) / part.image.shape[1::-1]
        for row in (part.polygons if as_polygons else boxes)
    )
    return "".join(
        f"{CLASS_NAMES.index(part.label)} {' '.join(f'{x:.6f}' for x in row.flat)}\n" for row in rows
    )


def write_yolo_roboflow(directory, parts):
    for part in parts:
        write_file(directory / part.split / f"images/{part.name}.png", part.image)
        write_file(
            directory / part.split / f"labels/{part.name}.txt", format_yolo_rows(part, as_polygons=True)
        )
    splits = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write_file(
        directory / "data.yaml", f"{splits}nc: 2\nnames: {list(CLASS_NAMES)}\nroboflow:\n  version: 1\n"
    )


def write_yolo_ultralytics(directory, parts):
    """Only `data.yaml` names the splits, and a good image has no label file."""
    names = {"train": "week1", "valid": "week2", "test": "week3"}
    for part in parts:
        write_file(directory / f"images/{names[part.split]}/{part.name}.png", part.image)
        if part.boxes:
            write_file(directory / f"labels/{names[part.split]}/{part.name}.txt", format_yolo_rows(part))
    splits = "path: C:\\tiles\ntrain: images\\week1\nval: [images/week2]\ntest: C:\\tiles\\images\\week3\n"
    write_file(directory / "tiles.yaml", f"{splits}names:\n  0: crack\n  1: 斑点\n")


def write_yolo_darknet(directory, parts):
    for split, members in group_by_split(parts):
        for part in members:
            write_file(directory / f"obj_{split}_data/{part.name}.png", part.image)
            write_file(directory / f"obj_{split}_data/{part.name}.txt", format_yolo_rows(part))
        write_file(
            directory / f"{split}.txt",
            "".join(f"data/obj_{split}_data/{part.name}.png\n" for part in members),
        )
    write_file(directory / "obj.names", "\n".join(CLASS_NAMES))
    write_file(directory / "obj.data", "classes = 2\nnames = data/obj.names\n")


def write_yolo_label_studio(directory, parts):
    for part in parts:
        write_file(directory / f"images/{part.name}.png", part.image)
        write_file(directory / f"labels/{part.name}.txt", format_yolo_rows(part))
    write_file(directory / "classes.txt", "\n".join(CLASS_NAMES) + "\n")
    write_file(directory / "notes.json", {"categories": [{"id": 0, "name": "crack"}], "info": {}})


def format_voc(part, shapes):
    height, width = part.image.shape[:2]
    objects = "".join(f"<object><name>{part.label}</name>{shape}</object>\n" for shape in shapes)
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation>\n<filename>{part.name}.png</filename>{size}\n{objects}</annotation>\n"


def format_voc_boxes(part):
    pattern = "<bndbox><xmin>{}.0</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    return format_voc(part, [pattern.format(*box) for box in part.boxes])


def write_voc_cvat(directory, parts):
    """CVAT writes a polygon only to the mask. Here the spots are polygons."""
    for split, members in group_by_split(parts):
        for part in members:
            write_file(directory / f"JPEGImages/{part.name}.png", part.image)
            is_polygon = part.label == "斑点"
            if part.boxes:
                boxed_part = part._replace(boxes=[]) if is_polygon else part
                write_file(directory / f"Annotations/{part.name}.xml", format_voc_boxes(boxed_part))
            for name in ("SegmentationClass", "SegmentationObject") if is_polygon else ():
                write_file(
                    directory / name / f"{part.name}.png",
                    (part.mask[..., None] > 0) * np.uint8([83, 50, 250]),
                )
        write_file(directory / f"ImageSets/Main/{split}.txt", "\n".join(part.name for part in members))
    colours = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncrack:1,2,3::\n斑点:250,50,83::\n"
    write_file(directory / "labelmap.txt", colours)


def write_voc_polygons(directory, parts, point_pattern):
    for part in parts:
        points = (np.reshape(polygon, (-1, 2)) for polygon in part.polygons)
        shapes = [
            "".join(point_pattern.format(i, *point) for i, point in enumerate(row, 1)) for row in points
        ]
        write_file(directory / part.split / f"{part.name}.png", part.image)
        write_file(
            directory / part.split / f"{part.name}.xml",
            format_voc(part, [f"<polygon>{s}</polygon>" for s in shapes]),
        )


def write_labelme(directory, parts):
    for part in parts:
        write_file(directory / part.label / f"{part.name}.png", part.image)
        if part.boxes:  # dragged from the bottom right, and renamed after annotation
            shapes = [
                {"label": part.label, "shape_type": "rectangle", "points": [box[2:], box[:2]]}
                for box in part.boxes
            ]
            document = {"shapes": shapes, "imagePath": "..\\camera\\old.png", "imageData": None, "flags": {}}
            write_file(directory / part.label / f"{part.name}.json", document)


def write_cvat_xml(directory, parts):
    elements = []
    for part in parts:
        write_file(directory / f"images/{part.split}/{part.name}.png", part.image)
        height, width = part.image.shape[:2]
        runs = ", ".join(map(str, count_runs(part.mask.ravel())))
        shapes = [
            f'<box label="crack" xtl="{x0}" ytl="{y0}" xbr="{x1}" ybr="{y1}"/>'
            for x0, y0, x1, y1 in part.boxes
        ]
        size = f'width="{width}" height="{height}"'
        if part.label == "斑点":
            shapes = [f'<mask label="斑点" rle="{runs}" left="0" top="0" {size}/>']
        elements.append(
            f'<image name="{part.name}.png" subset="{part.split}" {size}>{"".join(shapes)}</image>\n'
        )
    write_file(
        directory / "annotations.xml",
        f"<annotations><version>1.1</version>\n{''.join(elements)}</annotations>",
    )


EXPORTERS = {
    "directories": write_directories,
    "mask-directory": partial(write_directories, mask_pattern="mask/{label}/{name}.png"),
    "mask-subdirectory": partial(write_directories, mask_pattern="{label}/Masks/{name}.png"),
    "flat-mask-directory": partial(write_directories, mask_pattern="masks/{name}_gt.bmp"),
    "ground-truth-directory": partial(write_directories, mask_pattern="ground_truth/{label}/{name}_mask.png"),
    "mvtec": write_mvtec,
    "masks-roboflow": write_roboflow_masks,
    "coco-cvat": write_coco_cvat,
    "coco-roboflow": write_coco_roboflow,
    "coco-label-studio": partial(
        write_coco_flat, name_pattern="../../label-studio/data/media/upload/1/{}.png"
    ),
    "coco-windows": partial(
        write_coco_flat, name_pattern="D:\\Tiles\\{}.PNG", get_segmentation=compress_runs
    ),
    "yolo-roboflow": write_yolo_roboflow,
    "yolo-ultralytics": write_yolo_ultralytics,
    "yolo-darknet": write_yolo_darknet,
    "yolo-label-studio": write_yolo_label_studio,
    "voc-cvat": write_voc_cvat,
    "voc-roboflow": partial(write_voc_polygons, point_pattern="<x{0}>{1}</x{0}><y{0}>{2}</y{0}>"),
    "labelme-xml": partial(write_voc_polygons, point_pattern="<pt><x>{1}</x><y>{2}</y></pt>"),
    "labelme": write_labelme,
    "cvat-xml": write_cvat_xml,
}
