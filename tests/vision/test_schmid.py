import numpy as np
import pytest
from scipy.signal import convolve2d

from benchmarks import plain_marble
from linesvc.vision.schmid import create_schmid_filters, schmid_features


def test_filters_match_published_definition():
    filters = create_schmid_filters()
    assert filters.shape == (13, 49, 49)
    assert filters.sum(axis=(1, 2)) == pytest.approx(0, abs=1e-12)
    assert np.abs(filters).sum(axis=(1, 2)) == pytest.approx(1)
    # For sigma 2 and tau 1, the cosine is 1, 0 and -1 at radii 0, 1 and 2.
    profile = filters[0, 24, 24:27]
    assert (profile[2] - profile[1]) / (profile[0] - profile[1]) == pytest.approx(-np.exp(-0.5))


def test_impulse_response_equals_filter_norm():
    image = np.zeros((300, 300), np.uint8)
    image[207, 208] = 90  # at the corner of four FFT tiles
    assert schmid_features(image) == pytest.approx(np.full(13, 90 / image.size), rel=1e-3)


def test_masked_features_match_direct_convolution():
    rng = np.random.default_rng(5)
    image, foreground = rng.integers(256, size=(30, 41), dtype=np.uint8), rng.random((30, 41)) < 0.3
    padded = np.pad(image, 24, "reflect")
    responses = [convolve2d(padded, kernel, "valid") for kernel in create_schmid_filters()]
    expected = np.abs(responses * foreground).mean(axis=(1, 2))
    assert schmid_features(image, foreground) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((208, 208), np.uint8), ((209, 417), np.uint8), ((60, 430), np.uint16)]
)
def test_features_match_opencv(shape, dtype):
    rng = np.random.default_rng(6)
    image, foreground = rng.integers(np.iinfo(dtype).max, size=shape, dtype=dtype), rng.random(shape) < 0.1
    for mask in None, foreground:
        expected = plain_marble.compute_schmid_features(image, mask)
        assert schmid_features(image, mask) == pytest.approx(expected, rel=1e-4)
