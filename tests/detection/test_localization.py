"""Localisation and frame validation."""

import cv2
import numpy as np
import pytest

from linesvc.config.rules import Rules
from linesvc.inspection.inspector import Inspector
from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.training.localization import fit_localizer
from tests.detection.scenes import write_samples


def transform_image(image, dx=0, dy=0, angle=0, scale=1):
    transform = cv2.getRotationMatrix2D((image.shape[1] / 2, image.shape[0] / 2), angle, scale)
    transform[:, 2] += dx, dy
    return cv2.warpAffine(image, transform, image.shape[1::-1], borderValue=(24, 24, 24))


def apply_barrel_distortion(image):
    """The sides bulge by about 5 pixels."""
    rows, columns = image.shape[:2]
    x, y = np.meshgrid(np.arange(columns) - columns / 2, np.arange(rows) - rows / 2)
    stretch = 1 + 0.07 * ((x * x + y * y) / (columns / 2) ** 2 - 0.8)
    maps = (x * stretch + columns / 2).astype(np.float32), (y * stretch + rows / 2).astype(np.float32)
    return cv2.remap(image, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def fit_localizer_on_images(images, directory):
    return fit_localizer(write_samples(images, directory))


@pytest.mark.parametrize("defect", [None, "corner", "chip"])
def test_pose_is_unaffected_by_chips(belt_product, inspect_image, defect):
    for number in range(100, 104):
        tile = belt_product.generate_tile(number, defect)
        pose, expected = inspect_image(tile.image).pose, tile.pose
        assert (pose.x, pose.y) == pytest.approx((expected.x, expected.y), abs=0.6)
        assert (pose.width, pose.height) == pytest.approx((expected.width, expected.height), abs=1.5)
        assert pose.angle == pytest.approx(expected.angle, abs=0.15)


def test_lens_distortion_is_not_a_chip(belt_product, belt_training_result):
    def measure_max_chip_depth(defect):
        part = belt_training_result.inspector.localizer.localize_part(
            apply_barrel_distortion(belt_product.generate_tile(100, defect, size=24).image)
        )
        assert part.grey.min() > 50 or defect  # no belt in the face
        return max(part.rectifier.outline.compute_chip_depths(side).max() for side in range(4))

    assert measure_max_chip_depth(None) < 1.5
    assert measure_max_chip_depth("chip") > 6


def test_adjacent_rail_is_not_an_edge(belt_product, belt_training_result):
    tile = belt_product.generate_tile(100)
    image, bottom = tile.image.copy(), round(tile.pose.y + tile.pose.height / 2)
    rail = np.arange(400) % 50 < 28
    image[bottom + 9 : bottom + 13, rail] = 85
    assert belt_training_result.inspector.localizer.localize_part(image).pose.height == pytest.approx(
        tile.pose.height, abs=1.5
    )


FRAME_CORRUPTIONS = {
    "no part in the frame": lambda tile, empty: empty,
    "more than one part": lambda tile, empty: np.maximum(
        transform_image(tile, -95, scale=0.45), transform_image(tile, 95, scale=0.45)
    ),
    "cut off": lambda tile, empty: transform_image(tile, 70),
    "other camera geometry": lambda tile, empty: tile[::2, ::2].copy(),
    "trained in colour": lambda tile, empty: cv2.cvtColor(tile, cv2.COLOR_BGR2GRAY),
    "one channel is dark": lambda tile, empty: tile * np.uint8([1, 1, 0]),
    "too dark": lambda tile, empty: tile // 8,
    "blown out": lambda tile, empty: cv2.convertScaleAbs(tile, alpha=2),
}


@pytest.mark.parametrize("reason", FRAME_CORRUPTIONS)
def test_invalid_frame_is_uninspected(belt_product, inspect_image, reason):
    result = inspect_image(
        FRAME_CORRUPTIONS[reason](belt_product.generate_tile(100).image, belt_product.generate_empty_frame())
    )
    assert result.verdict == "uninspected"
    assert reason in result.reason


@pytest.mark.parametrize(("level", "reason"), [(0, "too dark"), (255, "blown out")])
def test_black_and_white_frames_are_uninspected(model_path, inspect_image, level, reason):
    assert reason in Inspector.load(model_path).inspect(np.full((240, 320), level, np.uint8), Rules()).reason
    assert reason in inspect_image(np.full((320, 400, 3), level, np.uint8)).reason


def test_unprinted_face_is_rejected(belt_product, inspect_image):
    image = belt_product.generate_tile(100).image.copy()
    part = image.min(axis=2) > 50
    image[part] = image[part].mean(axis=0) + np.random.default_rng(0).normal(0, 2, image[part].shape)
    result = inspect_image(image)
    assert result.verdict == "reject"
    assert "blank face" in result.reason


def test_truncated_tile_is_rejected(belt_product, inspect_image):
    image = belt_product.generate_tile(100).image.copy()
    image[:, 330:] = belt_product.generate_empty_frame()[:, 330:]
    assert "wrong size" in inspect_image(image).reason


def test_random_polygons_never_pass_or_raise(belt_product, inspect_image):
    rng = np.random.default_rng(0)
    for _ in range(60):
        image = belt_product.generate_empty_frame().copy()
        points = rng.integers(-60, 420, (rng.integers(3, 8), 2), np.int32)
        cv2.fillPoly(image, [points], rng.integers(60, 250, 3).tolist())
        assert inspect_image(image).verdict != "pass"


def test_dark_part_is_localised_on_bright_background(belt_product, tmp_path):
    tiles = [belt_product.generate_tile(number) for number in range(4)]
    pose = (
        fit_localizer_on_images([255 - tile.image for tile in tiles], tmp_path)
        .localize_part(255 - tiles[0].image)
        .pose
    )
    assert pose.width == pytest.approx(tiles[0].pose.width, abs=1.5)


def test_cut_off_parts_are_accepted_if_trained_on(belt_product, tmp_path):
    images = [belt_product.generate_tile(number).image[:, 60:] for number in range(5)]
    localizer = fit_localizer_on_images(images[:4], tmp_path)
    assert localizer.localize_part(images[4]).grey.min() > 50
    with pytest.raises(InvalidFrameError, match="no part"):
        localizer.localize_part(belt_product.generate_empty_frame()[:, 60:])


def test_frame_without_background_is_the_face(product, model_path):
    image = product.generate_tile(100).image
    part = Inspector.load(model_path).localizer.localize_part(image)
    assert part.face is image
    assert part.pose is None
