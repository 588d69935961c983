"""Saliency, Otsu thresholding, and the shape features of the resulting masks."""

import numpy as np
import pytest
from skimage import color, filters, measure

from benchmarks import plain_marble
from linesvc.simulation.tiles import Product
from linesvc.vision.otsu import global_otsu, local_otsu
from linesvc.vision.saliency import saliency, salient
from linesvc.vision.shape import shape_features


@pytest.fixture(scope="module", params=[np.uint8, np.uint16])
def tile_image(request):
    image = Product(163, 131, colour=True).generate_tile(1).image
    if request.param is np.uint8:
        return image
    return image * np.uint16(256) + np.random.default_rng(4).integers(256, size=image.shape, dtype=np.uint16)


def compute_reference_otsu_mask(patch):
    def compute_within_class_variance(threshold):
        classes = patch[patch <= threshold], patch[patch > threshold]
        return sum(pixels.var() * pixels.size for pixels in classes)

    is_dark = patch <= min(np.unique(patch)[:-1], key=compute_within_class_variance)
    return is_dark if is_dark.mean() <= 0.5 else ~is_dark


def test_saliency_matches_known_values():
    image = np.array([[255, 255], [255, 0]], np.uint8)  # L is 100 or 0, and its mean is 75
    assert saliency(image).tolist() == [[25, 25], [25, 75]]
    assert not salient(image).any()  # 75 does not exceed twice the mean saliency
    assert salient(np.array([[255, 255, 0, 255, 255]], np.uint8)).tolist() == [[0, 0, 1, 0, 0]]


def test_saliency_matches_scikit_image_and_opencv(tile_image):
    lab = color.rgb2lab(tile_image[..., ::-1])
    expected = np.abs(lab - lab.mean(axis=(0, 1))).sum(axis=2)
    assert saliency(tile_image) == pytest.approx(expected, abs=0.03)
    is_unambiguous = np.abs(expected - 2 * expected.mean()) > 0.03
    expected_mask = expected > 2 * expected.mean()
    assert np.array_equal(salient(tile_image)[is_unambiguous], expected_mask[is_unambiguous])
    assert np.mean(salient(tile_image) != plain_marble.compute_saliency_mask(tile_image)) < 0.005


def test_maximum_saliency_does_not_overflow():
    image = np.tile(np.array([0, 255, 0], np.uint8), (200, 200, 1))
    image[0, 0] = 255, 0, 0
    green, blue = color.rgb2lab([[0, 1.0, 0], [0, 0, 1.0]])
    assert saliency(image)[0, 0] == pytest.approx(np.abs(green - blue).sum(), abs=0.05)


def test_otsu_selects_minority_class_and_ignores_constant_patches():
    image = np.full((25, 75), 100, np.uint8)
    image[3, 2:9], image[10:12, 30:40] = 60, 180
    assert np.array_equal(local_otsu(image), image != 100)
    assert np.array_equal(global_otsu(image), image == 180)
    assert global_otsu(np.array([[1, 1, 9, 9]], np.uint8)).tolist() == [[1, 1, 0, 0]]


def test_otsu_uses_full_16_bit_precision():
    image = np.full((25, 25), 30_000, np.uint16)
    image[5:8] += 3
    assert np.array_equal(local_otsu(image), image > 30_000)
    assert np.array_equal(global_otsu(image), image > 30_000)


def test_otsu_matches_reference_implementation_and_libraries(tile_image):
    grey = tile_image[..., 1].copy()
    is_light = grey > filters.threshold_otsu(grey)
    assert np.array_equal(global_otsu(grey), is_light if is_light.mean() < 0.5 else ~is_light)
    binning_tolerance = 0 if grey.dtype == np.uint8 else 0.01
    assert np.mean(local_otsu(grey) != plain_marble.compute_local_otsu_mask(grey)) <= binning_tolerance
    for patch in np.s_[:25, :25], np.s_[50:75, 150:], np.s_[125:, 150:]:
        assert (
            np.mean(local_otsu(grey)[patch] != compute_reference_otsu_mask(grey[patch])) <= binning_tolerance
        )


def test_shape_features_match_known_values():
    mask = np.zeros((20, 30), bool)
    mask[1:4, 2:7] = True  # 5 x 3; the ellipse's axes are 4 / sqrt(12) times these sides
    assert shape_features(mask) == pytest.approx([15, 0.8, 16 * 25 / 12 / 15, 0, 0, 0])


def test_shape_features_match_scikit_image_and_numpy(tile_image):
    mask = plain_marble.apply_opening(local_otsu(tile_image))
    regions = measure.regionprops(measure.label(mask))
    rows = []
    for region in regions:
        major_axis, minor_axis = 4 * np.sqrt(np.add(region.inertia_tensor_eigvals, 1 / 12))
        eccentricity = np.sqrt(1 - (minor_axis / major_axis) ** 2)
        elongatedness = (major_axis * (2 - region.extent)) ** 2 / region.area
        rows.append((major_axis * minor_axis, region.area, eccentricity, elongatedness))
    properties = np.array(sorted(rows)[-10:])[:, 1:]
    assert len(regions) > 10
    assert shape_features(mask) == pytest.approx(np.r_[properties.mean(axis=0), properties.var(axis=0)])
    assert shape_features(mask) == pytest.approx(plain_marble.compute_shape_features(mask))
