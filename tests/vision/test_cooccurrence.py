import mahotas
import numpy as np
import pytest
from scipy import stats
from skimage.feature import graycomatrix, graycoprops

from linesvc.vision.cooccurrence import cooccurrence_features, first_order_features

HARALICK_EXAMPLE = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]], np.uint8)


def generate_texture(shape):
    return (np.random.default_rng(2).gamma(2, 6, shape).cumsum(axis=1) % 256).astype(np.uint8)


def compute_reference_features(image, row_offset, column_offset):
    matrix = np.zeros((256, 256))
    for (row, column), level in np.ndenumerate(image):
        if 0 <= row + row_offset < image.shape[0] and 0 <= column + column_offset < image.shape[1]:
            matrix[level, image[row + row_offset, column + column_offset]] += 1
    p = (matrix + matrix.T) / (2 * matrix.sum())
    i, j = np.indices(p.shape) - np.sum(p * np.arange(256))
    weights = p, -np.log(np.where(p, p, 1)), 1 / (1 + (i - j) ** 2), (i - j) ** 2
    weights += i * j / np.sum(p * i * i), (i + j) ** 3, (i + j) ** 4
    return [np.sum(p * weight) for weight in weights]


def test_first_order_features_match_known_values():
    entropy = -0.75 * np.log(0.75) - 0.25 * np.log(0.25)
    assert first_order_features(np.array([[0, 0], [0, 4]], np.uint8)) == pytest.approx([1, 3, 6, 21, entropy])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_first_order_features_match_scipy_at_full_bit_depth(dtype):
    max_level = np.iinfo(dtype).max
    image = (max_level * np.random.default_rng(3).beta(2, 5, (50, 70))).astype(dtype)
    levels = image.ravel() * (255 / max_level)
    expected = [levels.mean(), *stats.moment(levels, [2, 3, 4]), stats.entropy(np.bincount(image.ravel()))]
    assert first_order_features(image) == pytest.approx(expected)


def test_cooccurrence_features_match_known_values():
    # The horizontal matrix is [[4, 2, 1, 0], [2, 4, 0, 0], [1, 0, 6, 1], [0, 0, 1, 2]] / 24.
    energy, _, homogeneity, inertia, *_ = cooccurrence_features(HARALICK_EXAMPLE)[0]
    assert (energy, homogeneity, inertia) == pytest.approx((84 / 576, (16 + 6 / 2 + 2 / 5) / 24, 14 / 24))


@pytest.mark.parametrize("distance", [1, 2])
@pytest.mark.parametrize("shape", [(30, 47), (9, 3), (3, 4), (3, 5)])
def test_cooccurrence_features_match_reference_implementation(shape, distance):
    image = generate_texture(shape)
    offsets = distance * np.array([(0, 1), (-1, 1), (1, 0), (1, 1)])
    expected = np.array([compute_reference_features(image, *offset) for offset in offsets])
    assert cooccurrence_features(image, distance) == pytest.approx(expected, abs=1e-6)
    assert cooccurrence_features(image * np.uint16(257), distance) == pytest.approx(expected, abs=1e-6)


def test_cooccurrence_features_match_scikit_image_and_mahotas():
    image = generate_texture((64, 80))
    matrices = graycomatrix(image, [1], np.radians([0, 135, 90, 45]), symmetric=True, normed=True)
    property_names = "ASM", "entropy", "homogeneity", "contrast", "correlation"
    skimage_features = np.vstack([graycoprops(matrices, name) for name in property_names]).T
    assert cooccurrence_features(image)[:, :5] == pytest.approx(skimage_features)

    mahotas_features = mahotas.features.haralick(image, distance=2)[[0, 3, 2, 1]][:, [0, 8, 4, 1, 2]]
    assert cooccurrence_features(image, 2)[:, :5] == pytest.approx(mahotas_features * [1, np.log(2), 1, 1, 1])
