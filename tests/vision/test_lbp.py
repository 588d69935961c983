import math

import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from skimage.feature import local_binary_pattern

from linesvc.vision import lbp_histogram
from linesvc.vision.lbp import lbp_codes, plain_lbp_histogram

POINTS_AND_RADII = [(8, 1), (16, 2), (24, 3), (5, 1.5), (40, 4.2)]


def generate_noise(shape, dtype=np.uint8):
    return np.random.default_rng(1).integers(np.iinfo(dtype).max, size=shape, dtype=dtype, endpoint=True)


def compute_reference_codes(image, points, radius):
    """Return the codes, and each pixel's minimum absolute difference from an interpolated neighbour."""
    margin = math.ceil(radius)
    rows, columns = np.mgrid[margin : image.shape[0] - margin, margin : image.shape[1] - margin]
    angles = 2 * np.pi * np.arange(points) / points
    offsets = np.round([-radius * np.sin(angles), radius * np.cos(angles)], 9).T
    neighbours = [map_coordinates(image * 1.0, [rows + dy, columns + dx], order=1) for dy, dx in offsets]
    differences = np.array(neighbours) - image[rows, columns]
    bits = differences >= 0
    transition_counts = (bits != np.roll(bits, 1, axis=0)).sum(axis=0)
    is_interpolated = (offsets % 1).any(axis=1)
    codes = np.where(transition_counts <= 2, bits.sum(axis=0), points + 1)
    return codes, np.abs(differences[is_interpolated]).min(axis=0)


@pytest.mark.parametrize(
    ("neighbourhood", "expected_code"),
    [
        ([[9, 9, 9], [9, 5, 9], [9, 9, 9]], 8),  # a dark spot
        ([[1, 1, 1], [1, 5, 1], [1, 1, 1]], 0),  # a light spot
        ([[9, 9, 9], [5, 5, 5], [1, 1, 1]], 5),  # an edge; an equal neighbour counts as brighter
        ([[1, 9, 1], [1, 5, 1], [1, 9, 1]], 9),  # two arcs
        ([[7, 6, 5], [6, 5, 4], [5, 4, 3]], 5),  # a ramp, with ties at two interpolated neighbours
    ],
)
@pytest.mark.parametrize(("dtype", "gain"), [(np.uint8, 1), (np.uint16, 257)])
def test_histogram_matches_known_values(neighbourhood, expected_code, dtype, gain):
    image = np.array(neighbourhood, dtype) * gain
    assert lbp_histogram(image, 8, 1).tolist() == np.eye(10)[expected_code].tolist()


@pytest.mark.parametrize(("points", "radius"), POINTS_AND_RADII)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_codes_match_reference_and_scikit_image_except_at_ties(points, radius, dtype):
    image, margin = generate_noise((61, 83), dtype), math.ceil(radius)
    expected, min_differences = compute_reference_codes(image, points, radius)
    is_unambiguous = min_differences > 2e-5 * np.iinfo(dtype).max
    codes = lbp_codes(image, points, radius)
    skimage_codes = local_binary_pattern(image, points, radius, "uniform")[margin:-margin, margin:-margin]
    assert is_unambiguous.mean() > 0.99
    assert np.array_equal(codes[is_unambiguous], expected[is_unambiguous])
    assert np.array_equal(codes[is_unambiguous], skimage_codes[is_unambiguous])


def test_histogram_counts_codes_of_large_image():
    image = generate_noise((300, 401)) // 64
    codes = lbp_codes(image, 16, 2)
    assert np.array_equal(lbp_histogram(image, 16, 2), np.bincount(codes.ravel(), minlength=18) / codes.size)


def test_histogram_is_invariant_to_rotation_flip_and_offset_despite_ties():
    image = generate_noise((40, 50)) // 64
    for transformed in np.rot90(image), image[::-1], image + np.uint8(100):
        assert np.array_equal(lbp_histogram(transformed, 24, 3), lbp_histogram(image, 24, 3))


@pytest.mark.parametrize("width", [7, 21, 22, 23, 38, 39])
def test_codes_are_independent_of_image_width(width):
    image = generate_noise((9, 64))
    assert np.array_equal(lbp_codes(image[:, :width], 24, 3), lbp_codes(image, 24, 3)[:, : width - 6])


def test_plain_histogram_matches_paper_example_and_reference():
    paper_example = np.array([[7, 9, 6], [8, 6, 1], [2, 3, 6]], np.uint8)
    assert plain_lbp_histogram(paper_example)[1 + 2 + 4 + 8 + 128] == 1

    image, counts = generate_noise((20, 70), np.uint16) // 8192, np.zeros(256)
    for window in np.lib.stride_tricks.sliding_window_view(image, (3, 3)).reshape(-1, 9):
        counts[(np.delete(window, 4) >= window[4]) @ 2 ** np.arange(8)] += 1
    assert np.array_equal(plain_lbp_histogram(image), counts / counts.sum())


@pytest.mark.parametrize(
    ("image", "points", "radius", "expected_message"),
    [
        (np.zeros((9, 9)), 8, 1, "float64"),
        (np.zeros((9, 9, 4), np.uint8), 8, 1, "H x W"),
        (np.zeros((0, 9), np.uint8), 8, 1, "empty"),
        (np.zeros((9, 9), np.uint8), 0, 1, "points"),
        (np.zeros((9, 9), np.uint8), 8, -1, "radius"),
        (np.zeros((9, 9), np.uint8), 8, math.nan, "radius"),
    ],
)
def test_invalid_argument_is_reported_in_error(image, points, radius, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        lbp_histogram(image, points, radius)
