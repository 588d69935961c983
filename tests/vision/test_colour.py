import numpy as np
import pytest
from skimage import color

from benchmarks import plain_marble
from linesvc.vision.ciede2000 import ciede2000
from linesvc.vision.colour import LAB_FIXED_POINT_SCALE, colour_counts, lab_planes, sample_lab_colours


def test_lab_matches_known_values():
    white_black_red = np.array([[[255, 255, 255], [0, 0, 0], [0, 0, 255]]], np.uint8)
    expected = np.array([[100, 0, 0], [0, 0, 0], [53.24, 80.09, 67.20]])
    assert pytest.approx(expected, abs=0.01) == sample_lab_colours(white_black_red).T


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_lab_matches_scikit_image(dtype):
    image = (np.iinfo(dtype).max * np.random.default_rng(7).random((90, 111, 3)) ** 2).astype(dtype)
    expected = color.rgb2lab(image[..., ::-1]).transpose(2, 0, 1)
    assert np.abs(lab_planes(image) / LAB_FIXED_POINT_SCALE - expected).max() < 0.015
    grey = image[..., 0]
    expected_lightness = color.rgb2lab(color.gray2rgb(grey))[..., 0]
    assert np.abs(lab_planes(grey)[0] / LAB_FIXED_POINT_SCALE - expected_lightness).max() < 0.01


@pytest.mark.parametrize("period", [2, 3, 8, 17, 34, 100, 144])
def test_lab_sampling_does_not_alias_with_periodic_patterns(period):
    rows, columns = np.indices((1024, 1440)) % period < period / 2
    for pattern in rows, columns, rows ^ columns:
        image = np.where(pattern, 200, 150).astype(np.uint8)
        expected = lab_planes(image).mean() / LAB_FIXED_POINT_SCALE
        assert sample_lab_colours(image)[0].mean() == pytest.approx(expected, abs=0.2)


def test_colour_counts_match_known_values():
    image = np.array([[[0, 4, 255], [3, 7, 255], [8, 8, 8]]], np.uint8)
    counts = colour_counts(image, np.array([[True, True, False]]))
    assert np.argwhere(counts).tolist() == [[0, 0, 2], [0, 1, 2], [0, 2, 2], [1, 0, 0], [1, 1, 1], [1, 2, 63]]
    assert counts[counts > 0].tolist() == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_colour_counts_match_numpy_and_opencv(dtype):
    rng, level_count = np.random.default_rng(8), np.iinfo(dtype).max + 1
    image, foreground = rng.integers(level_count, size=(40, 51, 3), dtype=dtype), rng.random((40, 51)) < 0.2
    for counts, mask in zip(colour_counts(image, foreground), (~foreground, foreground), strict=True):
        expected = [np.histogram(channel, 64, (0, level_count))[0] for channel in image[mask].T]
        assert np.array_equal(counts, expected)
        assert counts.ravel() / mask.sum() == pytest.approx(
            plain_marble.compute_colour_histograms(image, mask)
        )


def test_ciede2000_matches_known_values():
    # For greys with a mean L of 50, the difference is the lightness difference.
    assert ciede2000((48, 0, 0), (52, 0, 0)) == pytest.approx(4)
    assert ciede2000((60, 10, -20), (60, 10, -20)) == 0


def test_ciede2000_matches_scikit_image():
    rng = np.random.default_rng(9)
    first_colours = rng.uniform((0, -80, -80), (100, 80, 80), (600, 3))
    first_colours[:50, 1:] = 0  # undefined hue
    second_colours = np.r_[first_colours[:300] + rng.normal(0, 3, (300, 3)), first_colours[:300]]
    actual = [ciede2000(*pair) for pair in zip(first_colours, second_colours, strict=True)]
    assert actual == pytest.approx(color.deltaE_ciede2000(first_colours, second_colours))
