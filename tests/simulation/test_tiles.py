from dataclasses import replace

import cv2
import numpy as np
import pytest

from linesvc.simulation.tiles import DEFECT_KINDS, Product
from linesvc.training.dataset import read_dataset

PRODUCT = Product(320, 240, colour=True, on_belt=True, face_count=3, random_rotation=True)


def test_tile_depends_only_on_product_and_number():
    equal_product = replace(PRODUCT)
    expected_image = PRODUCT.generate_tile(5, "crack").image
    assert np.array_equal(equal_product.generate_tile(5, "crack").image, expected_image)
    assert not np.array_equal(PRODUCT.generate_tile(5).image, PRODUCT.generate_tile(6).image)


@pytest.mark.parametrize("kind", DEFECT_KINDS)
def test_mask_matches_changed_pixels(kind):
    for number in range(8):
        good_tile, defective_tile = PRODUCT.generate_tile(number), PRODUCT.generate_tile(number, kind)
        difference_mask = cv2.absdiff(good_tile.image, defective_tile.image).max(axis=2) > 4
        dilated_mask = cv2.dilate(defective_tile.mask.view(np.uint8), np.ones((13, 13))) > 0
        assert good_tile.box is None
        assert defective_tile.label == kind
        assert difference_mask[defective_tile.mask].mean() > 0.3
        assert not difference_mask[~dilated_mask].any()


@pytest.mark.parametrize("diameter", [4, 9, 14])
def test_dot_has_requested_diameter(diameter):
    product = Product(200, 200, face_count=1)
    areas = [product.generate_tile(number, "dot", size=diameter).mask.sum() for number in range(5)]
    assert 2 * np.sqrt(np.mean(areas) / np.pi) == pytest.approx(diameter, abs=1)


def test_pose_matches_tile_region():
    tile = PRODUCT.generate_tile(2, grade="A")
    pose = tile.pose
    corners = cv2.boxPoints(((pose.x, pose.y), (pose.width, pose.height), pose.angle))
    pose_mask = cv2.fillPoly(np.zeros(tile.mask.shape, np.uint8), [corners.round().astype(np.int32)], 1) > 0
    assert np.mean(pose_mask != (tile.image[..., 2] > 70)) < 0.01


def test_written_dataset_round_trips(tmp_path):
    samples = read_dataset(PRODUCT.write_dataset(tmp_path, 2, 1, grades=["A", "C"]), "both")
    expected_labels = [("dot", None), ("good", "A"), ("good", "C")]
    assert [(sample.label, sample.grade) for sample in samples] == expected_labels
    assert np.array_equal(samples[0].load_mask(), PRODUCT.generate_tile(2, "dot").mask)
