import base64
import json
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from linesvc.errors import DatasetError, ImageError, LinesvcError
from linesvc.image_io import encode_png
from linesvc.parallel import ignore_progress
from linesvc.training.dataset import DatasetOptions, load_dataset, read_dataset
from linesvc.training.dataset.verification import verify_samples
from tests.training.exports import (
    EXPORTERS,
    create_coco,
    create_parts,
    describe_samples,
    write_file,
    write_flat_masks,
)

PARTS = create_parts()
EXPECTED = sorted(part.description for part in PARTS)
IMAGE = PARTS[0].image


def read_all(directory, **options):
    return load_dataset(directory, options=DatasetOptions(**options), purpose="all")


@pytest.mark.parametrize("name", EXPORTERS)
def test_every_layout_returns_the_same_labels_and_masks(tmp_path, name):
    EXPORTERS[name](tmp_path, PARTS)
    assert describe_samples(read_all(tmp_path).samples) == EXPECTED
    for path in tmp_path.rglob("*.*"):  # as saved on Windows
        if path.suffix not in (".png", ".bmp"):
            path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert describe_samples(read_all(tmp_path).samples) == EXPECTED


@pytest.mark.parametrize("name", ["coco-cvat", "yolo-darknet", "voc-cvat", "cvat-xml"])
def test_export_may_be_unpacked_into_a_subdirectory(tmp_path, name):
    EXPORTERS[name](tmp_path / "task_12", PARTS)
    assert describe_samples(read_all(tmp_path).samples) == EXPECTED


@pytest.mark.parametrize(
    "name",
    [
        "masks-roboflow",
        "coco-cvat",
        "coco-roboflow",
        "yolo-roboflow",
        "yolo-ultralytics",
        "yolo-darknet",
        "voc-cvat",
        "voc-roboflow",
        "cvat-xml",
    ],
)
def test_splits_are_selected_by_purpose_or_option(tmp_path, name):
    EXPORTERS[name](tmp_path, PARTS)
    for purpose, option, splits in (
        ("train", None, ["train"]),
        ("test", None, ["test"]),
        ("train", "train,valid", ["train", "valid"]),
    ):
        dataset = load_dataset(tmp_path, options=DatasetOptions(split=option), purpose=purpose)
        assert describe_samples(dataset.samples) == sorted(
            part.description for part in PARTS if part.split in splits
        )
    assert "test 2 (not used" in dataset.findings[1]


def test_one_split_of_a_yolo_export_finds_its_class_names(tmp_path):
    EXPORTERS["yolo-roboflow"](tmp_path, PARTS)
    assert {sample.label for sample in read_dataset(tmp_path / "test")} == {"good", "crack"}


def test_empty_mask_means_good_without_class_directories(tmp_path):
    write_flat_masks(tmp_path, PARTS)
    expected_parts = [part._replace(label="defect") if part.boxes else part for part in PARTS]
    assert describe_samples(read_dataset(tmp_path)) == sorted(part.description for part in expected_parts)


def test_findings_list_all_skipped_inputs(tmp_path):
    EXPORTERS["coco-label-studio"](tmp_path, PARTS)
    (tmp_path / "images/tile 0.rf.png").rename(tmp_path / "images/extra.png")
    write_file(tmp_path / "labels.xlsx", "")
    with pytest.raises(DatasetError, match=r"extra\.png has no label.*--unannotated"):
        read_all(tmp_path)
    findings = "\n".join(read_all(tmp_path, unannotated="skip").findings)
    for text in (
        "Format: COCO",
        "3 good, 2 crack, 2 斑点",
        "5 boxes",
        "labels.xlsx",
        "tile 0.rf.png",
        "extra.png",
    ):
        assert text in findings
    assert describe_samples(read_all(tmp_path, unannotated="good").samples) == EXPECTED


def test_renamed_yolo_image_does_not_become_good(tmp_path):
    EXPORTERS["yolo-label-studio"](tmp_path, PARTS)
    (tmp_path / "images/tile 7.rf.png").rename(tmp_path / "images/renamed.png")
    with pytest.raises(DatasetError, match=r"renamed\.png has no label"):
        read_all(tmp_path)


def test_mask_of_a_deleted_image_does_not_go_to_its_same_name(tmp_path):
    EXPORTERS["mvtec"](tmp_path, PARTS)
    (tmp_path / "test/crack/001.png").unlink()
    dataset = read_all(tmp_path)
    assert describe_samples(dataset.samples) == sorted(part.description for part in PARTS[:-1])
    assert "crack/001_mask.png" in dataset.findings[-1]


def test_two_formats_for_one_image_need_the_format_option(tmp_path):
    EXPORTERS["coco-label-studio"](tmp_path, PARTS)
    EXPORTERS["yolo-label-studio"](tmp_path, PARTS)
    with pytest.raises(DatasetError, match="--format coco or --format yolo"):
        read_all(tmp_path)
    assert describe_samples(read_all(tmp_path, format="yolo").samples) == EXPECTED


def test_class_that_outlines_the_part_requires_the_good_option(tmp_path):
    EXPORTERS["yolo-label-studio"](tmp_path, PARTS)
    write_file(tmp_path / "classes.txt", "crack\n斑点\ntile")
    for path in (tmp_path / "labels").iterdir():
        write_file(path, path.read_text() + "2 0.5 0.5 0.8 0.8\n")
    with pytest.raises(DatasetError, match="outlines the part itself"):
        verify_samples(read_all(tmp_path).samples, ignore_progress)
    assert describe_samples(read_all(tmp_path, good="Tile").samples) == EXPECTED


@pytest.mark.parametrize(
    ("name", "file_name", "old_text", "new_text", "expected_message"),
    [
        ("coco-label-studio", "result.json", '"category_id": 3', '"category_id": 9', "category_id 9"),
        ("coco-label-studio", "result.json", '"image_id": 4', '"image_id": 99', "image_id 99"),
        ("coco-label-studio", "result.json", '"id": 1', '"id": 2', "id 2 is used twice"),
        ("coco-label-studio", "result.json", "tile ", "other ", "no annotation matches"),
        (
            "coco-label-studio",
            "result.json",
            '"width": 53',
            '"width": 106',
            "106 x 37, but its image is 53 x 37",
        ),
        ("coco-label-studio", "result.json", "]\n}", "", r"result\.json: cannot read"),
        ("coco-windows", "result.json", '"counts": "', '"counts": "11", "rest": "', "RLE"),
        ("yolo-label-studio", "classes.txt", "斑点", "", r"line 1: .*class 1 is not in"),
        ("yolo-label-studio", "labels/tile 7.rf.txt", " 0.", " 9", "from 0 to 1"),
        ("yolo-label-studio", "labels/tile 7.rf.txt", ".", ",", r"tile 7\.rf\.txt, line 1"),
        ("voc-cvat", "Annotations/tile 7.rf.xml", "xmax", "right", "has no <xmax>"),
        ("voc-cvat", "Annotations/tile 7.rf.xml", "11.0", "nan", "finite"),
        ("labelme", "crack/tile 7.rf.json", "rectangle", "cuboid", "'cuboid'"),
    ],
)
def test_invalid_annotation_is_rejected(tmp_path, name, file_name, old_text, new_text, expected_message):
    EXPORTERS[name](tmp_path, PARTS)
    write_file(tmp_path / file_name, (tmp_path / file_name).read_text().replace(old_text, new_text))
    with pytest.raises(DatasetError, match=expected_message):
        verify_samples(read_all(tmp_path).samples, ignore_progress)


def test_annotated_image_in_the_good_directory_is_rejected(tmp_path):
    EXPORTERS["labelme"](tmp_path, PARTS)
    for path in (tmp_path / "crack").glob("tile 7.*"):
        shutil.move(path, tmp_path / "good")
    with pytest.raises(DatasetError, match=r"(?s)in the good class.*tile 7\.rf\.png"):
        read_all(tmp_path)


def load_labelme_mask(directory, **shape):
    write_file(directory / "x.png", IMAGE)
    write_file(directory / "x.json", {"shapes": [{"label": "spot", **shape}]})
    return read_dataset(directory)[0].load_mask()


@pytest.mark.parametrize(
    ("shape", "expected_box", "expected_area"),
    [
        ({"shape_type": "polygon", "points": [[10, 10], [30, 10], [10, 30]]}, (10, 10, 20, 20), 200),
        ({"shape_type": "circle", "points": [[20, 20], [26, 28]]}, (10, 10, 20, 20), 314),
        ({"shape_type": "linestrip", "points": [[5, 9], [25, 9], [45, 9]]}, (4, 8, 43, 3), 125),
        ({"shape_type": "point", "points": [[7, 9]]}, (6, 8, 3, 3), 5),
        ({"shape_type": "polygon", "points": [[5, 9.1], [45, 9.1], [20, 9.2]]}, (5, 9, 41, 1), 41),
        ({"shape_type": "rectangle", "points": [[-9, -9], [1e9, 4]]}, (0, 0, 53, 4), 212),
        (
            {
                "shape_type": "mask",
                "points": [[4, 6], [11, 13]],
                "mask": base64.b64encode(encode_png(np.eye(8, dtype=np.uint8))).decode(),
            },
            (4, 6, 8, 8),
            8,
        ),
    ],
)
def test_shapes_are_rasterized(tmp_path, shape, expected_box, expected_area):
    mask = load_labelme_mask(tmp_path, **shape)
    assert cv2.boundingRect(mask.view(np.uint8)) == pytest.approx(expected_box, abs=1)
    assert mask.sum() == pytest.approx(expected_area, rel=0.06)


def test_shape_outside_the_image_is_rejected(tmp_path):
    with pytest.raises(ImageError, match="outside the image"):
        load_labelme_mask(tmp_path, shape_type="rectangle", points=[[100, 100], [120, 120]])


def test_rotated_box_turns_clockwise(tmp_path):
    document = create_coco([PARTS[0]._replace(label="crack", boxes=[(10, 17, 40, 19)])], "x.png")
    document["annotations"][0]["attributes"]["rotation"] = 45
    write_file(tmp_path / "x.png", IMAGE)
    write_file(tmp_path / "coco.json", document)
    mask = read_dataset(tmp_path)[0].load_mask()
    assert mask[25, 32] and mask[10, 17] and not mask[10, 32]


@pytest.mark.parametrize("is_drawn_as_displayed", [True, False])
def test_annotation_follows_exif_orientation(tmp_path, is_drawn_as_displayed):
    part = PARTS[-1]
    expected_mask = np.rot90(part.mask, -1)
    if is_drawn_as_displayed:
        x, y, width, height = cv2.boundingRect(expected_mask.copy())
        part = part._replace(image=np.rot90(part.image, -1), boxes=[(x, y, x + width, y + height)])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(IMAGE).save(tmp_path / "x.jpg", exif=exif)
    write_file(tmp_path / "coco.json", create_coco([part], "x.jpg"))
    assert np.array_equal(read_dataset(tmp_path)[0].load_mask(), expected_mask > 0)


def test_label_studio_json_is_rejected_with_an_export_hint(tmp_path):
    write_file(tmp_path / "good/x.png", IMAGE)
    write_file(tmp_path / "project.json", json.dumps([{"data": {"image": "x.png"}, "annotations": []}]))
    with pytest.raises(DatasetError, match="export the project as COCO"):
        read_all(tmp_path)
    assert len(read_all(tmp_path, format="directories").samples) == 1


@pytest.mark.parametrize("name", ["coco-windows", "yolo-ultralytics", "voc-cvat", "labelme", "cvat-xml"])
def test_mutated_annotation_file_is_read_or_refused(tmp_path, name):
    EXPORTERS[name](tmp_path, PARTS)
    paths = sorted(path for path in tmp_path.rglob("*.*") if path.suffix != ".png")
    insertions = st.sampled_from(
        [b"", b"-", b"9" * 30, b"1e999", b"null", b"[", b"\xff", b"\0", b"\n", b'"', b"<"]
    )

    @settings(max_examples=40, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from(paths), st.randoms(use_true_random=False), insertions)
    def check_mutation(path, random, insertion):
        content = path.read_bytes()
        start = random.randrange(len(content))
        path.write_bytes(content[:start] + insertion + content[start + random.randrange(3) :])
        try:
            assert len(describe_samples(read_all(tmp_path).samples)) == len(PARTS)
        except LinesvcError as error:
            assert str(tmp_path) in str(error)
        finally:
            path.write_bytes(content)

    check_mutation()
