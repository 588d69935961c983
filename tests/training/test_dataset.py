import unicodedata

import numpy as np
import pytest

from linesvc.errors import DatasetError
from linesvc.image_io import encode_png
from linesvc.samples import Sample, cache_images
from linesvc.training.dataset import DatasetOptions, load_dataset, read_dataset


def write_images(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(encode_png(np.zeros((8, 10), np.uint8)))
    return directory


def test_subdirectory_names_are_labels(tmp_path):
    nfd_name = unicodedata.normalize("NFD", "Rißé")
    write_images(tmp_path, "Good/monday/a.PNG", f"{nfd_name}/B.JPG", f"{nfd_name}/b_Mask.png", "Good/._a.PNG")
    assert [
        (sample.label, sample.path.name, sample.mask_path and sample.mask_path.name)
        for sample in read_dataset(tmp_path)
    ] == [("good", "a.PNG", None), ("Rißé", "B.JPG", "b_Mask.png")]


def test_grades_are_read_for_tasks_both_and_grade(tmp_path):
    write_images(tmp_path, "good/A/1.png", "good/B/2.png", "spot/old/3.png")
    samples = read_dataset(tmp_path, "both")
    assert [(sample.label, sample.grade) for sample in samples] == [
        ("good", "A"),
        ("good", "B"),
        ("spot", None),
    ]
    samples = read_dataset(tmp_path / "good", "grade")
    assert [(sample.label, sample.grade) for sample in samples] == [(None, "A"), (None, "B")]


def test_masks_imply_defects_task(tmp_path):
    assert read_dataset(write_images(tmp_path, "hole/1.png", "hole/1_mask.png"))[0].is_defective


@pytest.mark.parametrize(
    ("names", "task", "expected_message"),
    [
        (["A/1.png", "B/2.png"], None, "--task grade"),
        (["good/1.png", "2.png"], None, "2.png has no label"),
        (["good/notes.txt"], None, "no images"),
        (["good/1.png"], "both", "a subdirectory for each grade"),
        (["good/1.png", "OK/2.png"], None, "--good NAME for each"),
        (["sane/1.png", "crack/2.png", "crack/2_mask.png"], None, "'sane'.* have no mask"),
        (["sane/1.png", "crack/2.png", "crack/2_mask.png"], "defects", "'sane'.* have no mask"),
        (["wood/train/good/1.png", "tile/train/good/1.png"], None, "directory of one product"),
        (["good/1.png", "test/good/1.png"], None, "test/good seems to hold good parts"),
        (["good/1.png", "crack/2.png", "masks/3.png"], None, "no mask matches"),
        (["good/1.png", "crack/2.png", "spot/2.png", "masks/2.png"], None, "matches several images"),
        (["good/1.png", "crack/2.png", "crack/2_mask.png", "masks/2.png"], None, "two masks"),
        (["good/1.png"], "grades", "unknown task 'grades'"),
    ],
)
def test_ambiguous_dataset_raises_error(tmp_path, names, task, expected_message):
    with pytest.raises(DatasetError, match=expected_message):
        read_dataset(write_images(tmp_path, *names), task)


def test_load_mask_rasterizes_boxes_and_ignores_empty_mask(tmp_path):
    write_images(tmp_path, "x.png", "x_mask.png")
    assert Sample(tmp_path / "x.png", "spot", tmp_path / "x_mask.png").load_mask() is None
    mask = Sample(tmp_path / "x.png", "spot", boxes=((-3, 1, 2, 3),)).load_mask()
    assert mask.shape == (8, 10)
    assert np.argwhere(mask).tolist() == [[1, 0], [1, 1], [2, 0], [2, 1]]


@pytest.mark.parametrize("name", ["OK", "Normal", "defect_free", "i.O.", "良品"])
def test_usual_name_of_the_good_class_is_recognised(tmp_path, name):
    samples = read_dataset(write_images(tmp_path, f"{name}/1.png", "NG/2.png"))
    assert {sample.path.name: sample.label for sample in samples} == {"1.png": "good", "2.png": "NG"}


def test_good_option_names_any_other_directories(tmp_path):
    write_images(tmp_path, "1a/1.png", "Sane/2.png", "ok/3.png")
    samples = load_dataset(tmp_path, options=DatasetOptions(good=["1a", "sane"])).samples
    assert [sample.label for sample in samples] == ["good", "good", "ok"]
    with pytest.raises(DatasetError, match="no such class"):
        load_dataset(tmp_path, options=DatasetOptions(good="fine"))


def test_split_name_is_a_class_beside_other_classes(tmp_path):
    write_images(tmp_path, "good/train/1.png", "good/test/2.png", "check/3.png")
    assert [sample.label for sample in read_dataset(tmp_path)] == ["check", "good", "good"]


def test_grades_have_splits_too(tmp_path):
    write_images(tmp_path, "train/A/1.png", "train/B/2.png", "val/A/3.png")
    assert [sample.grade for sample in read_dataset(tmp_path, "grade")] == ["A", "B"]
    assert [sample.path.name for sample in load_dataset(tmp_path, "grade", purpose="test").samples] == [
        "3.png"
    ]


def test_cache_retains_the_first_images_that_fit_until_its_context_ends(tmp_path):
    first, second = read_dataset(write_images(tmp_path, "good/1.png", "good/2.png"))
    with cache_images(max_bytes=100):
        assert first.load_image() is first.load_image()
        assert second.load_image() is not second.load_image()
    assert first.load_image() is not first.load_image()
